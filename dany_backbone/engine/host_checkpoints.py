"""A checkpoint loader for the MM project that we are built into. MMEngine's own runs any code that a file holds."""

import logging
import os
from pathlib import Path
from typing import Any
from urllib.parse import urlparse

import torch
from filelock import FileLock
from mmengine.logging import HistoryBuffer, print_log
from mmengine.runner.checkpoint import CheckpointLoader

from ..errors import DanyError
from ..weights.pickled_values import STAND_INS, StandIn, rebuild
from ..weights.pickles import Sealed, read_pickle
from ..weights.tensor_files import container_of, reading_weights

TRUST = "DANY_TRUST_CHECKPOINTS"


class _History(StandIn):
    def build(self) -> HistoryBuffer:
        values, counts = (self.state[name].build() for name in ("_log_history", "_count_history"))
        return HistoryBuffer(values, counts, self.state["max_length"])


_STAND_INS = {
    **STAND_INS,
    "mmengine.config.config.ConfigDict": Sealed(dict),
    "mmengine.logging.history_buffer.HistoryBuffer": _History,
}


def guard_host_checkpoints() -> None:
    """A host builds its model before it reads `load_from`, a state to resume or any `init_cfg`."""
    if os.environ.get(TRUST) != "1":
        CheckpointLoader.register_scheme("", load_from_restricted_local, force=True)
        CheckpointLoader.register_scheme(("http://", "https://"), load_from_restricted_http, force=True)


# MMEngine logs these two functions' names, less "load_from_". Tensors stay on the CPU, and are copied from there.


def load_from_restricted_local(filename: str, map_location: Any = None) -> dict[str, Any]:
    path = Path(filename).expanduser()
    if not path.is_file():
        raise FileNotFoundError(f"{path}: there is no such file.")
    advice = f"If you trust the file, set {TRUST}=1."
    with reading_weights(path):
        if (kind := container_of(path)) not in ("zip", "legacy"):
            raise DanyError(f"{path} is no MM checkpoint. Give an encoder's weights as the backbone's `pretrained`.")
        try:
            # Not mapped, since the run may write over the file that it resumed from.
            contents = read_pickle(path, kind == "zip", _STAND_INS, mapped=False)
        except DanyError as error:  # Such as the tar files of early torch, which the host's loader reads.
            raise DanyError(f"{error} {advice}") from error
        if not isinstance(contents, dict):
            raise DanyError(f"{path} holds a pickled object, which is not run. {advice}")
        removed = rebuild(contents)
    if weights := [name for name in removed if name.partition(".")[0] == "state_dict"]:
        raise DanyError(f"{path}: {weights[0]} is a pickled object, which is not run. {advice}")
    if removed:
        names = ", ".join(removed[:10])
        print_log(f"{path}: left out the pickled objects {names}. {advice}", "current", logging.WARNING)
    if isinstance(contents.get("meta"), dict):
        contents["meta"].pop("config", None)  # Resuming would run this as Python, to learn the number of GPUs.
    return contents


def load_from_restricted_http(filename: str, map_location: Any = None) -> dict[str, Any]:
    path = Path(torch.hub.get_dir(), "checkpoints", Path(urlparse(filename).path).name)
    path.parent.mkdir(parents=True, exist_ok=True)
    if not path.exists():
        with FileLock(f"{path}.lock"):  # One rank downloads, and the others wait for it.
            if not path.exists():
                torch.hub.download_url_to_file(filename, str(path))
    return load_from_restricted_local(str(path))
