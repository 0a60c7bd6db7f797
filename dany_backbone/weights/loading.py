"""Opening a model by its name or its file."""

import inspect
from collections.abc import Sequence
from difflib import get_close_matches
from os import PathLike
from pathlib import Path
from typing import Any

import torch

from ..data.images import ImageLike
from ..deploy.export import check_calibration
from ..deploy.int8 import load_int8
from ..deploy.runtime import is_graph_file, open_graph
from ..encoder import DepthAnythingViT
from ..errors import DanyError
from ..inference.devices import choose_device
from ..inference.predictor import Predictor
from ..inference.preprocessing import Preprocessing
from .assembly import assign, misfit
from .checkpoint import Checkpoint, is_checkpoint, read_checkpoint
from .foreign import ForeignWeights
from .hub import fetch
from .records import RECORDS, Record

File = str | PathLike[str]


def load(
    model: File | Record = "v2-small",
    weights: File | None = None,
    device: str | torch.device | None = None,
    precision: str = "fp32",
    calibration: Sequence[ImageLike] = (),
    compile: bool = False,
) -> Predictor:
    """A model, ready to predict.

    Args:
        model: A name from `dany models`, or the path of one of our checkpoints or exported files.
        weights: A file or transformers folder that holds the named model's weights, in place of its download.
        device: The fastest present by default.
        precision: "fp32", "fp16", "bf16" or, on the CPU, "int8".
        calibration: For int8, a few images like those that you will predict, to add to the built-in ones.
        compile: Use torch.compile, with CUDA graphs on a GPU. Each new input size then costs a compilation.
    """
    name = model.name if isinstance(model, Record) else str(model)
    exported = is_graph_file(name)
    check_calibration(precision, calibration)
    if exported and (weights or precision != "fp32"):
        raise DanyError(f"{name} is an exported graph: its weights and precision cannot be changed.")
    if (exported or precision == "int8") and (compile or str(device or "cpu") != "cpu"):
        raise DanyError("int8 and exported graphs run on the CPU, without torch.compile. On a GPU, use fp16 or bf16.")
    if exported:
        return open_graph(_existing(name))
    target = choose_device("cpu" if precision == "int8" else device)
    checkpoint = read_model(model, weights)
    parts = checkpoint.network.to(target), checkpoint.preprocessing, checkpoint.class_names, name
    if precision == "int8":
        return load_int8(Predictor(*parts).eval(), calibration)
    predictor = Predictor(*parts, precision).eval()
    if compile:
        predictor.network.compile(mode="reduce-overhead" if target.type == "cuda" else None, dynamic=False)
    return predictor


def read_model(model: File | Record, weights: File | None = None) -> Checkpoint:
    """The network that `load` would use, on the CPU in float32, ready to train."""
    record, found = _open(model, weights)
    if isinstance(found, Checkpoint):
        return found
    if record is None:
        raise DanyError(
            f"{found}, but not how to run it. Name the model and pass this as its weights "
            f"(--model NAME --weights FILE). {found.advice()}"
        )
    source = f"{record.name}, from {found.path if weights else record.source}"
    return Checkpoint(found.network(record), Preprocessing.from_dict(record.preprocessing), record.class_names, source)


def load_encoder(model: File | Record, weights: File | None = None, **options: Any) -> DepthAnythingViT:
    """The encoder of a named model, of one of our checkpoints, or of a DINOv2 or Depth Anything file.

    `options` go to `DepthAnythingViT`. The taps are the model's own unless they are given.
    """
    try:
        inspect.signature(DepthAnythingViT).bind(**options)
    except TypeError as error:
        raise DanyError(f"The encoder {error}.") from error
    options = {name: value for name, value in options.items() if value is not None}
    record, found = _open(model, weights)
    if isinstance(found, Checkpoint):
        encoder = _empty_encoder(found.network.encoder.architecture | options)
        state = found.network.encoder.state_dict()
        if fault := misfit(encoder, state):
            raise DanyError(f"The encoder of {found.source} does not fit {options} (tensors: {fault}).")
        assign(encoder, state, found.source)
    else:
        own = record.architecture["encoder"] if record else found.encoder_architecture(options)
        encoder = _empty_encoder(own | options)
        found.fill_encoder(encoder, record)
    return encoder


def _empty_encoder(options: dict[str, Any]) -> DepthAnythingViT:
    with torch.device("meta"):
        return DepthAnythingViT(**options)


def _open(model: File | Record, weights: File | None) -> tuple[Record | None, Checkpoint | ForeignWeights]:
    """The record that `model` names, if it names one, and the weights to use."""
    record = model if isinstance(model, Record) else RECORDS.get(model.lower()) if isinstance(model, str) else None
    local = None if weights is None else Path(weights).expanduser()
    if record is None or isinstance(record.source, Path):
        path = fetch(record) if record else _existing(str(model))
        if is_checkpoint(path):
            return None, read_checkpoint(path, base_weights=local)
        if local:
            raise DanyError(f"With weights={local}, the model must be a name from `dany models`, not the file {path}.")
        return None, ForeignWeights(path)
    path = local or fetch(record)
    if not is_checkpoint(path):
        return record, ForeignWeights(path)
    checkpoint = read_checkpoint(path)
    if _essentials(checkpoint.network.architecture) != _essentials(record.architecture):
        raise DanyError(
            f"{path} is a dany-backbone checkpoint of another architecture than {record.name}. "
            "It needs no name: give it as the model (--model FILE)."
        )
    return None, checkpoint


def _essentials(architecture: dict[str, Any]) -> tuple[Any, ...]:
    heads = {name: (head["type"], head.get("max_depth")) for name, head in architecture["heads"].items()}
    return architecture["encoder"], heads


def _existing(model: str) -> Path:
    path = Path(model).expanduser()
    if model and path.exists():
        return path
    close = get_close_matches(model.lower(), RECORDS)
    guess = f"Did you mean {' or '.join(close)}? " if close else ""
    raise DanyError(f"{model!r} is neither a model's name nor a file. {guess}`dany models` lists the names.")
