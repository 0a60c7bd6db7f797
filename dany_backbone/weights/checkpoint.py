"""Our checkpoint: safetensors, with all that is needed to use it as JSON in the header."""

import json
import zlib
from collections.abc import Mapping
from dataclasses import dataclass
from os import PathLike
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from ..errors import DanyError
from ..inference.description import METADATA_KEY, describe, parse, reading_description, settings
from ..inference.preprocessing import Preprocessing
from ..model import Network
from .assembly import assign, check_finite, empty_network, misfit, prefixed
from .foreign import ForeignWeights
from .hub import fetch
from .records import RECORDS, HubFile
from .tensor_files import read_metadata, read_tensors, write_tensors

MAX_INTEGER = 1_000_000


@dataclass(frozen=True)
class Checkpoint:
    """A network with what it needs in use. `source` says in words where its weights came from."""

    network: Network
    preprocessing: Preprocessing
    class_names: tuple[str, ...] | None = None
    source: str = ""


def save_checkpoint(
    path: str | PathLike[str], checkpoint: Checkpoint, *, base: str | None = None, half: bool = False
) -> None:
    """Write a file that `load` opens with no config.

    Args:
        base: The published model whose encoder this network has, unchanged. Only the heads are then stored.
        half: Store float16, at half the size.
    """
    path, network = Path(path), checkpoint.network
    description = describe(network.heads, checkpoint.preprocessing, checkpoint.class_names)
    description["architecture"] = network.architecture
    state = prefixed("heads.", network.heads.state_dict())
    if base is None:
        state |= prefixed("encoder.", network.encoder.state_dict())
    else:
        checksum = _checksum(network.encoder.state_dict())
        if checksum != _checksum(_base_weights(base, None).encoder):
            raise DanyError(f"{path}: the encoder differs from {base}'s, so it cannot be left out. Save without base.")
        description["base"] = {"model": base, "crc32": checksum}

    for name, tensor in state.items():
        dtype = torch.float16 if half and tensor.is_floating_point() else tensor.dtype
        # A head may tie tensors together, which safetensors refuses unless they are copied.
        state[name] = tensor.to("cpu", dtype, copy=name.startswith("heads."))
        check_finite(name, state[name], f"{path} was not written")
    try:
        metadata = {"format": "pt", METADATA_KEY: json.dumps(description)}
    except TypeError as error:
        raise DanyError(f"{path}: cannot be written: {error}") from error
    write_tensors(path, state, metadata)


def is_checkpoint(path: Path) -> bool:
    return not path.is_dir() and METADATA_KEY in read_metadata(path)


def read_checkpoint(path: Path, base_weights: Path | None = None) -> Checkpoint:
    """Open one of our checkpoints. One that holds heads alone takes its encoder from `base_weights`, or the hub."""
    with reading_description(path):
        description = parse(read_metadata(path)[METADATA_KEY])
        _check_sizes(description["architecture"])
        network = empty_network(description["architecture"])
        preprocessing, class_names = settings(description, network.heads)
        base = description.get("base")
        base_name, base_checksum = (str(base["model"]), base["crc32"]) if base else (None, None)

    state, source = read_tensors(path), str(path)
    if base_name:
        published = _base_weights(base_name, base_weights)
        if misfit(network.encoder, published.encoder) or _checksum(published.encoder) != base_checksum:
            raise DanyError(f"{published.path} is not the {base_name} encoder that {path} was trained on.")
        state |= prefixed("encoder.", published.encoder)
        source = f"{path}, on the {base_name} encoder"
    elif base_weights:
        raise DanyError(f"{path} holds all its weights, so {base_weights} would go unused. Give one or the other.")
    if fault := misfit(network, state):
        raise DanyError(f"{path} does not hold the model that it describes (tensors: {fault}).")
    assign(network, state, path)
    return Checkpoint(network, preprocessing, class_names, source)


def _check_sizes(value: Any) -> None:
    if isinstance(value, dict | list):
        for item in value.values() if isinstance(value, dict) else value:
            _check_sizes(item)
    elif isinstance(value, int) and abs(value) > MAX_INTEGER:
        raise DanyError(f"Its architecture has a size of {value}, and the limit is {MAX_INTEGER}.")


def _base_weights(name: str, path: Path | None) -> ForeignWeights:
    if name not in RECORDS or not isinstance(RECORDS[name].source, HubFile):
        raise DanyError(f"The base {name!r} is not a published model. `dany models` lists them.")
    return ForeignWeights(path or fetch(RECORDS[name]))


def _checksum(state: Mapping[str, Tensor]) -> int:
    checksum = 0
    for name in sorted(state):
        checksum = zlib.crc32(state[name].to("cpu", torch.float32).contiguous().numpy().data, checksum)
    return checksum
