"""Rebuilding the plain data in a pickle from stand-ins: NumPy's own classes let a file choose where memory is read."""

from collections import Counter
from typing import Any

import numpy as np
import torch

from .pickles import Inert, Sealed


class UnsafeValueError(Exception):
    """The value cannot be rebuilt without running what the file names."""


class StandIn(Inert):
    """Keeps what a pickle says of an object, for `build` to make it from afterwards."""

    arguments: tuple[Any, ...] = ()
    state: Any = None

    def __init__(self, *arguments: Any) -> None:
        self.arguments = arguments

    def __setstate__(self, state: Any) -> None:
        self.state = state

    def build(self) -> Any:
        raise NotImplementedError


class _DataType(StandIn):
    def build(self) -> np.dtype:
        dtype = np.dtype(str(self.arguments[0]))
        if dtype.kind not in "biufcSU":
            raise UnsafeValueError
        return dtype.newbyteorder(self.state[1])


class _Array(StandIn):
    def build(self) -> np.ndarray:
        _, shape, dtype, fortran, content = self.state
        dtype = dtype.build()
        return np.frombuffer(content, dtype).reshape(shape, order="F" if fortran else "C").copy()


class _Scalar(StandIn):
    def build(self) -> Any:
        dtype, content = self.arguments
        return np.frombuffer(content, dtype.build())[0]


STAND_INS: dict[str, Any] = {
    "__builtin__.bytes": Sealed(lambda: b""),
    "__builtin__.set": Sealed(set),
    "_codecs.encode": Sealed(lambda text, _: str.encode(text, "latin1")),  # How protocol 2 stores bytes.
    "collections.Counter": Sealed(lambda counts: Counter(dict(counts))),
    "collections.defaultdict": Sealed(lambda *_: {}),
    "numpy.dtype": _DataType,
    **{f"numpy.{core}.multiarray._reconstruct": _Array for core in ("core", "_core")},
    **{f"numpy.{core}.multiarray.scalar": _Scalar for core in ("core", "_core")},
    "torch.Size": Sealed(torch.Size),
}


def rebuild(contents: dict[Any, Any]) -> list[str]:
    """Replace the stand-ins with their values, in place. Entries that hold anything else are removed, and named."""
    removed: list[str] = []
    # A pickle can hold one object in many places, or inside itself. The originals are kept so that no id is reused.
    done: dict[int, tuple[Any, Any]] = {}

    def value_of(item: Any, name: str) -> Any:
        if isinstance(item, torch.Tensor | str | bytes | int | float | torch.Size | None):
            return item
        if id(item) in done:
            return done[id(item)][1]
        if isinstance(item, dict):
            done[id(item)] = item, item
            for key in list(item):
                try:
                    value_of(key, name)
                    item[key] = value_of(item[key], f"{name}.{key!s:.80}")
                except UnsafeValueError:
                    removed.append(f"{name}.{key!s:.80}"[1:])
                    del item[key]
        elif isinstance(item, list | tuple | set):
            done[id(item)] = item, type(item)(value_of(part, name) for part in item)
        elif isinstance(item, StandIn):
            done[id(item)] = item, item.build()
        else:
            raise UnsafeValueError
        return done[id(item)][1]

    value_of(contents, "")
    return removed
