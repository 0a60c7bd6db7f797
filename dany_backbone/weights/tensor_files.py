"""Reading a weights file of any kind, whatever its name says that it is, and writing safetensors."""

import re
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from os import PathLike
from pathlib import Path
from typing import Any

from safetensors import SafetensorError, safe_open
from safetensors.torch import load_file, save_file
from torch import Tensor

from ..errors import DanyError
from ..files import atomic_path
from .pickles import read_pickle
from .programs import is_program, read_program_metadata, read_program_tensors

WRAPPER_KEYS = ("state_dict", "model", "model_state_dict", "module")
# What DistributedDataParallel and torch.compile put before every name.
WRAPPER_PREFIX = re.compile(r"^(module\.|_orig_mod\.)+")


def read_tensors(path: str | PathLike[str]) -> dict[str, Tensor]:
    """The model's tensors in a safetensors, `torch.save` or .pt2 file, less any wrapper. They may be views of it."""
    path = Path(path)
    with reading_weights(path):
        kind = container_of(path)
        if kind == "program":
            return read_program_tensors(path)
        contents = load_file(path) if kind == "safetensors" else read_pickle(path, zipped=kind == "zip")
        tensors = {
            WRAPPER_PREFIX.sub("", name): tensor
            for name, tensor in _unwrap(contents).items()
            if isinstance(name, str) and isinstance(tensor, Tensor)
        }
    if not tensors:
        raise DanyError(
            f"{path} holds no named tensors, bare or under {', '.join(WRAPPER_KEYS)}. "
            "If it is a whole pickled model, which is never run, save its state_dict() instead."
        )
    return tensors


def read_metadata(path: Path) -> dict[str, str]:
    """The text in a safetensors file's header, or in a .pt2 archive. Other weights files have none."""
    with reading_weights(path):
        if (kind := container_of(path)) != "safetensors":
            return read_program_metadata(path) if kind == "program" else {}
        with safe_open(path, "pt") as file:
            return file.metadata() or {}


def write_tensors(path: Path, tensors: Mapping[str, Tensor], metadata: dict[str, str]) -> None:
    """The file is on the disk before it takes its name."""
    with atomic_path(path, durable=True) as partial:
        # safetensors makes a file that only its owner can read.
        partial.touch()
        ordinary_mode = partial.stat().st_mode
        try:
            save_file({name: tensor.contiguous() for name, tensor in tensors.items()}, partial, metadata)
        except SafetensorError as error:
            raise OSError(str(error)) from error
        partial.chmod(ordinary_mode)


def _unwrap(contents: Any) -> Mapping[Any, Any]:
    for _ in range(2):  # Bounded, since a pickled dictionary can hold itself.
        if isinstance(contents, dict):
            contents = next((contents[k] for k in WRAPPER_KEYS if isinstance(contents.get(k), dict)), contents)
    return contents if isinstance(contents, dict) else {}


def container_of(path: Path) -> str:
    with path.open("rb") as file:
        start = file.read(512)
    if start.startswith(b"PK\x03\x04"):
        return "program" if is_program(path) else "zip"
    if start[7:9] == b"\0{":
        return "safetensors"
    if start.startswith(b"\x80") or start[257:262] == b"ustar":
        return "legacy"
    if not start:
        raise DanyError(f"{path} is empty. Download or copy it again.")
    if start.startswith(b"version https://git-lfs"):
        raise DanyError(f"{path} is a Git LFS pointer, not the weights. Run `git lfs pull`, or download the file.")
    if re.search(rb"<!doctype html|<html", start, re.IGNORECASE):
        raise DanyError(f"{path} is a web page, not the weights. On the hub, download from /resolve/, not /blob/.")
    raise DanyError(f"{path} is not a weights file: neither safetensors nor written by torch.save.")


@contextmanager
def reading_weights(path: Path) -> Iterator[None]:
    try:
        yield
    except DanyError:
        raise
    except OSError as error:
        raise DanyError(f"{path} cannot be read: {error.strerror or error}.") from error
    except Exception as error:  # A damaged pickle can raise anything.
        cause = str(error).partition("\n")[0][:200] or type(error).__name__
        raise DanyError(f"{path} is cut short or damaged ({cause}). Download or copy it again.") from error
