"""A run's folder: its model, and the state from which it resumes. Both are safetensors, so neither can hold code."""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from filelock import FileLock, Timeout
from mmengine.optim import OptimWrapper
from safetensors import SafetensorError, safe_open
from safetensors.torch import load_file

from ..errors import DanyError
from ..files import DISK_FULL, remove_partials
from ..weights.checkpoint import Checkpoint, save_checkpoint
from ..weights.tensor_files import write_tensors

STATE_FORMAT = 1
METADATA_KEY = "dany_backbone.training_state"


@dataclass(frozen=True)
class WorkFolder:
    """
    Attributes:
        recipe: The settings that decide the run's result, by dotted name. They tell a rerun from another run.
    """

    path: Path
    recipe: dict[str, Any]

    @property
    def model(self) -> Path:
        return self.path / "model.safetensors"

    @property
    def state(self) -> Path:
        return self.path / "state.safetensors"

    @contextmanager
    def claimed(self) -> Iterator[None]:
        """Keep other runs out, and clear away what a killed one was writing. Name a disk that fills up meanwhile."""
        try:
            self.path.mkdir(parents=True, exist_ok=True)
            lock = FileLock(self.path / ".lock").acquire(blocking=False)
        except Timeout as error:
            raise DanyError(f"{self.path}: another run is using this folder. Choose another --work-dir.") from error
        except OSError as error:
            raise DanyError(f"{self.path}: cannot be the work folder: {error.strerror}") from error
        with lock:
            remove_partials(self.path)
            try:
                yield
            except OSError as error:  # A log is usually the first to meet it.
                if error.errno not in DISK_FULL:
                    raise
                raise DanyError(
                    f"{self.path}: cannot be written: {error.strerror}. The last save is whole: make room, and the "
                    "same command carries on from it."
                ) from error

    def steps_done(self, allow_changes: bool) -> int:
        """How far an earlier run got. Raises rather than let a different run overwrite it."""
        if not self.state.exists():
            if self.model.exists():
                raise DanyError(f"{self.model} exists, with no state to resume from. Choose another --work-dir.")
            return 0
        metadata = self._metadata()
        before = metadata["recipe"]
        changed = sorted(key for key in before.keys() | self.recipe.keys() if before.get(key) != self.recipe.get(key))
        if changed and not allow_changes:
            key = changed[0]
            raise DanyError(
                f"{self.path} holds a run with other settings ({key} was {before.get(key)}, and is now "
                f"{self.recipe.get(key)}). Choose another --work-dir, or pass --resume to carry it on with these."
            )
        return metadata["step"]

    def save(self, checkpoint: Checkpoint, optimiser: OptimWrapper, step: int) -> None:
        tensors = {f"network.{name}": tensor for name, tensor in checkpoint.network.state_dict().items()}
        for name, parameter in checkpoint.network.named_parameters():
            for key, value in optimiser.optimizer.state.get(parameter, {}).items():
                tensors[f"optimiser.{name}.{key}"] = value
        if not all(tensor.isfinite().all() for tensor in tensors.values()):
            raise DanyError(f"The weights are no longer finite at step {step}, and were not saved. Lower the rate.")
        scaler = getattr(optimiser, "loss_scaler", None)
        metadata = {
            "format": STATE_FORMAT,
            "step": step,
            "recipe": self.recipe,
            "scaler": scaler and scaler.state_dict(),
        }
        # The state goes first, because a model without one is taken for someone else's finished work.
        write_tensors(self.state, tensors, {METADATA_KEY: json.dumps(metadata)})
        save_checkpoint(self.model, checkpoint)

    def restore(self, network: torch.nn.Module, optimiser: OptimWrapper) -> None:
        """Load the weights and the optimiser's moments. Rates come from the config, not from the file."""
        tensors = load_file(self.state)
        weights = {key.removeprefix("network."): x for key, x in tensors.items() if key.startswith("network.")}
        if {k: x.shape for k, x in weights.items()} != {k: x.shape for k, x in network.state_dict().items()}:
            raise DanyError(f"{self.state}: was saved by another architecture. Choose another --work-dir.")
        network.load_state_dict(weights)

        moments: dict[str, dict[str, torch.Tensor]] = {}
        for key, tensor in tensors.items():
            if key.startswith("optimiser."):
                name, _, moment = key.removeprefix("optimiser.").rpartition(".")
                moments.setdefault(name, {})[moment] = tensor
        names = {parameter: name for name, parameter in network.named_parameters()}
        order = [names[parameter] for group in optimiser.optimizer.param_groups for parameter in group["params"]]
        state = {index: moments[name] for index, name in enumerate(order) if name in moments}
        optimiser.optimizer.load_state_dict({**optimiser.optimizer.state_dict(), "state": state})
        if (scaler := getattr(optimiser, "loss_scaler", None)) and (saved := self._metadata()["scaler"]):
            scaler.load_state_dict(saved)

    def _metadata(self) -> dict[str, Any]:
        try:
            with safe_open(self.state, "pt") as file:
                metadata = json.loads((file.metadata() or {})[METADATA_KEY])
        except (SafetensorError, KeyError, ValueError) as error:
            raise DanyError(f"{self.state}: is damaged, or is not a training state: {error}") from error
        if metadata["format"] > STATE_FORMAT:
            raise DanyError(f"{self.state}: was written by a newer dany-backbone (format {metadata['format']}).")
        return metadata
