"""Writing a model for other runtimes. A file gets its name only once it has run, and has agreed with the model."""

import json
from collections.abc import Iterator, Sequence
from pathlib import Path

import torch
from torch import Tensor

from ..data.images import ImageLike
from ..data.photos import photo
from ..errors import DanyError
from ..files import atomic_path
from ..inference.description import describe
from ..inference.predictor import Predictor
from ..inference.preprocessing import MEAN, STD, normalise
from ..ops import resize
from . import onnx_files, openvino_files, program_files
from .agreement import Model, check_agreement
from .graph import MIN_SIDE, Graph
from .quantise import quantise
from .runtime import files_of, open_graph

WRITERS = {".onnx": onnx_files.write, ".xml": openvino_files.write, ".pt2": program_files.write}
LIMITS = {"fp32": 0.002, "int8": 0.15}
CALIBRATION_PHOTOS = ("bedroom", "street", "forest", "coffee", "astronaut")


def export(
    model: Predictor, path: Path, precision: str = "fp32", calibration: Sequence[ImageLike] = ()
) -> dict[str, float]:
    """Write a float32 model on the CPU in the format of the path's suffix, and return each output's error."""
    suffix = path.suffix.lower()
    if suffix not in WRITERS:
        raise DanyError(f"{path}: name it .onnx, .xml (OpenVINO) or .pt2 (torch.export), or use --format encoder.")
    if precision not in LIMITS or (precision == "int8" and suffix != ".xml"):
        raise DanyError(f"{path}: exports are fp32 or, for OpenVINO (.xml), int8; not {precision}.")
    check_calibration(precision, calibration)
    if not model.outputs:
        raise DanyError(f"{model.name} has no head to export or quantise. For its encoder, use --format encoder.")
    if taken := [file for file in files_of(path) if file.exists()]:
        raise DanyError(f"{taken[-1]} exists. Remove it, or choose another name.")
    description = describe(model.outputs, model.preprocessing, model.class_names)
    description |= {"precision": precision, "mean": MEAN, "std": STD, "architecture": model.network.architecture}
    network = model.network
    if precision == "int8":
        images = (_input(model, image) for image in (*map(photo, CALIBRATION_PHOTOS), *calibration))
        network = quantise(network, images)
    with atomic_path(path, keep_name=True) as staged:
        graph = Graph(network)
        WRITERS[suffix](graph, json.dumps(description), staged)
        written: Model = program_files.read_trusted(staged, graph.outputs) if suffix == ".pt2" else open_graph(staged)
        try:
            return check_agreement(written, model, _check_inputs(model, calibration[:2]), LIMITS[precision])
        except DanyError as error:
            advice = " Add calibration images of your own, or use fp32." if precision == "int8" else ""
            raise DanyError(f"{model.name} as {precision} was refused: {error}.{advice}") from error


def check_calibration(precision: str, calibration: Sequence[ImageLike]) -> None:
    if calibration and precision != "int8":
        raise DanyError("Calibration images are for int8 precision only.")


def _input(model: Predictor, image: ImageLike) -> Tensor:
    """What the network sees of an image: its first window, if it has several."""
    view = model.prepare(image).views[0]
    (height, width), _, _ = model.preprocessing.windows(*view.shape[1:])
    return normalise(view[None, :, :height, :width])


def _check_inputs(model: Predictor, own: Sequence[ImageLike]) -> Iterator[Tensor]:
    """The user's, then photos that calibration has not seen: one at the model's size, two at an odd upright one."""
    yield from (_input(model, image) for image in own)
    room, site = (_input(model, photo(name)) for name in ("room", "site"))
    height, width = (max(side, MIN_SIDE) for side in room.shape[2:])
    yield resize(room, (height, width))
    odd = max(width * 2 // 3, MIN_SIDE) | 1, max(height * 2 // 3, MIN_SIDE) | 1
    yield torch.cat([resize(image, odd) for image in (room.flip(-1), site)])
