"""Taking the tensors out of a `torch.save` file without running it.

`weights_only=True` will not do: it refuses MM checkpoints, which hold loggers and NumPy objects, and before torch 2.6
it can be made to run code. Here no name in a file is ever imported: a few stand for the functions that rebuild
tensors, and every other for a placeholder.
"""

import pickle
import tarfile
import zipfile
from collections import OrderedDict
from collections.abc import Callable, Mapping
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import torch

from ..errors import DanyError

MAX_EXPANSION = 10
ALWAYS_UNPACKED_BYTES = 100_000_000


class Inert:
    """Stands for any class or function, and ignores all that a pickle can ask of one."""

    __slots__ = ()
    dtype = torch.uint8  # What torch.load asks of a storage type that it does not know.

    def __init__(self, *args: Any, **kwargs: Any) -> None: ...

    def _ignore(*args: Any, **kwargs: Any) -> None: ...

    __call__ = __setstate__ = __setitem__ = append = extend = add = _ignore


class Sealed(Inert):
    """A function that a pickle can call but, unlike the function itself, cannot set attributes on."""

    __slots__ = ("function",)

    def __init__(self, function: Callable[..., Any]) -> None:
        self.function = function

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        return self.function(*args)


def _tensor(storage: Any, offset: int, size: Any, stride: Any, *hooks_and_flags: Any) -> torch.Tensor:
    # Unlike torch's own way, `as_strided` refuses a shape that reaches past the stored values.
    return torch.empty(0, dtype=storage.dtype).set_(storage._untyped_storage).as_strided(size, stride, offset)


# torch.load itself resolves the storage types. Nothing that unpickles again, like `_load_from_bytes`, may be added.
_GLOBALS: dict[str, Any] = {
    "collections.OrderedDict": OrderedDict,
    "torch._utils._rebuild_tensor": Sealed(_tensor),
    "torch._utils._rebuild_tensor_v2": Sealed(_tensor),
    "torch._tensor._rebuild_from_type_v2": Sealed(lambda rebuild, subclass, args, state: rebuild(*args)),
    "torch._utils._rebuild_parameter": Sealed(lambda tensor, *_: tensor),
    "torch._utils._rebuild_parameter_with_state": Sealed(lambda tensor, *_: tensor),
}


def _pickle_module(known: Mapping[str, Any]) -> SimpleNamespace:
    # The one written in C allocates whatever a damaged index asks for.
    class Unpickler(pickle._Unpickler):
        def find_class(self, module: str, name: str) -> Any:
            return known.get(f"{module}.{name}", Inert)

    return SimpleNamespace(
        __name__=__name__, Unpickler=Unpickler, load=lambda file, **options: Unpickler(file, **options).load()
    )


def read_pickle(path: Path, zipped: bool, stand_ins: Mapping[str, Any] | None = None, mapped: bool = True) -> Any:
    """The file's dictionaries, lists, numbers and tensors, with placeholders for all else.

    Args:
        stand_ins: What further dotted names stand for. The file can call these with any arguments.
        mapped: Let tensors be views of the file, so that those which go unused are never read from the disk.
    """
    # torch.load hands TorchScript to a loader that runs it, and unpacks tar archives to the disk.
    mappable = False
    if zipped:
        with zipfile.ZipFile(path) as archive:
            entries = archive.infolist()
        if any("constants.pkl" in entry.orig_filename.lower() for entry in entries):
            raise DanyError(f"{path} is a TorchScript program, which is never run. Save its state_dict() instead.")
        if not any(entry.filename.endswith("/data.pkl") for entry in entries):
            raise DanyError(f"{path} is a zip archive, not a weights file. Unpack it first.")
        if sum(entry.file_size for entry in entries) > max(MAX_EXPANSION * path.stat().st_size, ALWAYS_UNPACKED_BYTES):
            raise DanyError(f"{path} would unpack to over {MAX_EXPANSION} times its size, which weights never do.")
        mappable = all(entry.compress_type == zipfile.ZIP_STORED for entry in entries)
    elif tarfile.is_tarfile(path):
        raise DanyError(f"{path} is a tar archive, not a weights file. Unpack it first.")
    restricted = _pickle_module({**_GLOBALS, **(stand_ins or {})})
    return torch.load(str(path), "cpu", pickle_module=restricted, weights_only=False, mmap=mapped and mappable)
