"""mmengine's Runner, with batches that resume exactly, checkpoints that hold no code, and DDP on the CPU too."""

import math
import os
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, nullcontext
from typing import Any, cast

import torch
from mmengine.config import Config
from mmengine.device import get_device
from mmengine.dist import all_reduce, barrier, get_comm_device, get_dist_info, is_distributed, is_main_process
from mmengine.model import MMDistributedDataParallel
from mmengine.optim import OptimWrapper
from mmengine.runner import Runner
from torch import nn
from torch.utils.data import ConcatDataset, DataLoader

from ..errors import DanyError
from ..registry import DATASETS, MODELS
from ..weights.checkpoint import Checkpoint, save_checkpoint
from . import sharding
from .batches import Batches, split_batch
from .config import datasets_of
from .datasets import Samples
from .feature_cache import CachedFeatures
from .fine_tuner import FineTuner, has_target
from .hardware import choose_precision, default_workers
from .loop import StepLoop, start_worker
from .micro_batches import count_passes, images_that_fit
from .mistakes import RUNNER_ARGUMENTS
from .work_folder import WorkFolder


class Trainer(Runner):
    model: Any
    _val_dataloader: Any

    def __init__(self, config: Config, folder: WorkFolder, first_step: int, cleanup: ExitStack) -> None:
        self.folder, self.cleanup = folder, cleanup
        self.scores: dict[str, float] = {}
        self._first_step = first_step
        if first_step > config.train_cfg["max_iters"]:
            raise DanyError(f"{folder.path} has been trained for {first_step} steps, which is past max_iters.")
        # Kept out of the config, whose saved copy must run again, also on other hardware.
        self._precision = choose_precision(config.precision)
        self.sharded = config.get("fsdp", False) and is_distributed()
        if self.sharded and self._precision == "fp16":
            raise DanyError("fsdp=True trains in bf16 or fp32, not in fp16. Set precision.")
        validates = config.get("val_dataloader") is not None
        super().__init__(
            **{key: config.get(key) for key in RUNNER_ARGUMENTS},
            work_dir=str(folder.path),
            param_scheduler=_in_steps(config.get("param_scheduler") or [], config.train_cfg["max_iters"]),
            val_cfg={} if validates else None,
            val_evaluator=config.get("val_evaluator", {"type": "dany_backbone.Scores"}) if validates else None,
            env_cfg=config.get("env_cfg", {}),
            # mmengine opens with pages about the machine and its hooks.
            log_level="WARNING",
            experiment_name=f"{folder.path.name}_{os.urandom(4).hex()}",
            cfg=config,
        )
        self._show_log()

    @property
    def module(self) -> FineTuner:
        return getattr(self.model, "module", self.model)

    def _log_env(self, env_cfg: dict) -> None:
        """Skip the survey of compilers and libraries, which takes seconds."""

    def _show_log(self, level: str | None = None) -> None:
        if is_main_process():
            for handler in self.logger.handlers:
                handler.setLevel(level or self.cfg.get("log_level", "INFO"))

    def dump_config(self) -> None:
        """Write no config into the work folder, where the user's own may lie. Each log folder has a copy."""

    def build_model(self, model: dict) -> nn.Module:
        self._show_log()
        self._sources = [_build_dataset(settings) for settings in datasets_of(self._train_dataloader)]
        names = {source.class_names for source in self._sources if "labels" in source.outputs}
        if "labels" in model["heads"] and len(names) > 1:
            raise DanyError("The datasets that train the labels head have different classes.")
        for name in model["heads"]:
            if not any(has_target(name, source.outputs) for source in self._sources):
                raise DanyError(f"The model has a {name} head, but the training data has no {name}.")
        tuner = MODELS.build({"class_names": next(iter(names), None), **model, "precision": self._precision})
        loader = self._train_dataloader
        batch_size = loader.get("batch_size") or self._share_of(loader["total_batch_size"])
        self._counts = split_batch(batch_size, [settings.get("share", 1) for settings in datasets_of(loader)])
        self._passes = self._count_passes(tuner, loader.get("micro_batch_size"))
        return tuner

    def _count_passes(self, model: FineTuner, at_once: float | None) -> int:
        if (most := math.gcd(*self._counts)) == 1:
            return 1
        if not at_once:
            # Always the first step's images, so that a resumed run decides as the unbroken one did.
            trial = Batches(self._sources, [count // most for count in self._counts], self.seed)[0]
            if isinstance(trial, DanyError):
                raise trial
            at_once = images_that_fit(model.to(get_device()), trial)
        passes = torch.tensor(count_passes(self._counts, at_once))
        if self.distributed:
            all_reduce(passes := passes.to(get_comm_device()), "max")
        return int(passes)

    def wrap_model(self, model_wrapper_cfg: dict | None, model: nn.Module) -> nn.Module:
        self._show_log("WARNING")
        if self.sharded:
            return sharding.shard(cast(FineTuner, model), get_device())
        if self.distributed and not torch.cuda.is_available():
            return MMDistributedDataParallel(module=model, broadcast_buffers=False)
        return super().wrap_model(model_wrapper_cfg, model)

    def _init_model_weights(self) -> None:
        if not self.sharded:  # It would broadcast the first rank's shards.
            super()._init_model_weights()

    def build_train_loop(self, loop: Any) -> StepLoop:
        if isinstance(loop, StepLoop):
            return loop
        loader = self._train_dataloader
        sources, batch_size = self._sources, sum(self._counts)
        if (views := loader.get("cached_views")) and self._first_step < loop["max_iters"]:
            if not self.module.encoder.is_frozen or not all(isinstance(source, Samples) for source in sources):
                raise DanyError("cached_views needs model.encoder.frozen_blocks=-1, and datasets of type Samples.")
            sources = [CachedFeatures(s, views, self.module.encode, self.folder.path, self.seed) for s in sources]
        self.logger.info(
            f"Training for {loop['max_iters']} steps of {batch_size * self.world_size} images, on "
            f"{self.world_size} x {self.module.encoder.pos_embed.device.type} in {self.module.precision}."
        )
        if self._passes > 1:
            self.logger.info(
                f"To fit in memory, each process takes its {batch_size} images {batch_size // self._passes} at a time. "
                "train_dataloader.micro_batch_size sets that."
            )
        batches = Batches(sources, self._counts, self.seed, self.rank, self.world_size)
        workers = 0 if views else loader.get("num_workers", default_workers())
        return StepLoop(self, batches, workers, self._passes, self._first_step, **loop)

    def build_optim_wrapper(self, optim_wrapper: Any) -> Any:
        if isinstance(optim_wrapper, dict):
            accumulated = optim_wrapper.get("accumulative_counts", 1) * self._passes
            optim_wrapper = {**optim_wrapper, "accumulative_counts": accumulated}
            if self._precision == "fp16":
                optim_wrapper.update(type="AmpOptimWrapper", dtype="float16")
        return super().build_optim_wrapper(optim_wrapper)

    def _share_of(self, total: int) -> int:
        parts = self.world_size * self.cfg.optim_wrapper.get("accumulative_counts", 1)
        if total % parts:
            raise DanyError(f"total_batch_size={total} does not divide among {parts} processes and accumulated steps.")
        return total // parts

    def build_val_loop(self, loop: Any) -> Any:
        if isinstance(loader := self._val_dataloader, dict):
            parts = [_build_dataset(settings) for settings in datasets_of(loader)]
            for part in parts:
                if isinstance(part, Samples):
                    part.choose_protocol(self.module.heads.keys())
            dataset: Any = ConcatDataset(parts)
            dataset.metainfo = parts[0].metainfo
            rank, world_size = get_dist_info()
            # mmengine interleaves the ranks' results and cuts off the end, so the shares are padded to one length.
            share = [index % len(dataset) for index in range(rank, rank + len(dataset), world_size)]
            workers = loader.get("num_workers", default_workers())
            self._val_dataloader = DataLoader(
                dataset, sampler=share, collate_fn=list, num_workers=workers, worker_init_fn=start_worker
            )
            # A protocol that does not fit the data should fail now, not after the training.
            self.module.val_step([part[0] for part in parts])
        return super().build_val_loop(loop)

    def load_or_resume(self) -> None:
        if self._first_step:
            state = self.module.checkpoint().network, self.optim_wrapper
            with sharding.scattering(*state) if self.sharded else nullcontext(state) as whole:
                self.folder.restore(*whole)
            self.optim_wrapper._global_step = self._first_step  # Or the schedulers warn that it has not stepped.
            # Replaying the schedule is exact, needs no saved state, and follows a changed max_iters.
            for _ in range(self._first_step):
                for scheduler in self.param_schedulers:
                    scheduler.step()
            self.logger.info(f"Carrying on from step {self._first_step}, saved in {self.folder.state}")
            if self._first_step == self.max_iters:
                # The run may have been killed between its last two writes.
                checkpoint, _ = self._whole_state()
                if is_main_process():
                    save_checkpoint(self.folder.model, checkpoint)
                barrier()

    def save(self, step: int) -> None:
        """All ranks call this, and the first one writes."""
        checkpoint, optimiser = self._whole_state()
        if is_main_process():
            self.folder.save(checkpoint, optimiser, step)
        barrier()

    def _whole_state(self) -> tuple[Checkpoint, OptimWrapper]:
        state = self.module.checkpoint(), self.optim_wrapper
        return sharding.gathered(*state) if self.sharded else state

    @contextmanager
    def whole_model(self) -> Iterator[None]:
        """Let the model's parts be called outside its `forward`, which is where FSDP gathers their weights."""
        if self.sharded:
            self.model.unshard()
        yield
        if self.sharded:
            self.model.reshard()


def _build_dataset(settings: dict) -> Any:
    return DATASETS.build({key: value for key, value in settings.items() if key != "share"})


def _in_steps(schedulers: list[dict], max_iters: int) -> list[dict]:
    """Read a float `begin` or `end` as a share of the run, so that changing its length keeps the schedule's shape."""
    resolved = []
    for scheduler in schedulers:
        bounds = (scheduler.get("begin", 0), scheduler.get("end", 1.0))
        begin, end = (round(bound * max_iters) if isinstance(bound, float) else bound for bound in bounds)
        if end - begin > 1:
            resolved.append({**scheduler, "by_epoch": False, "begin": begin, "end": end})
    return resolved
