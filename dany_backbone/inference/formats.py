"""Which files a prediction is saved as, and their names."""

import math
import os
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from pathlib import Path
from types import SimpleNamespace
from typing import TYPE_CHECKING

import numpy as np
from PIL import Image

from ..data.images import ImageLike, read_image
from ..errors import DanyError
from ..files import atomic_path
from .camera import Camera
from .ply import write_ply
from .png import write_controlnet, write_depth, write_disparity, write_labels
from .preview import Preview

if TYPE_CHECKING:
    from .prediction import Prediction

FORMATS = ("preview", "npy", "png", "controlnet", "ply")
DEFAULT_FORMATS = ("preview", "npy")
PNG_SCALE = 256.0


@dataclass(frozen=True)
class Formats:
    """Some of `FORMATS`, with the camera for point clouds and the stored units per metre of depth PNGs."""

    names: tuple[str, ...] = DEFAULT_FORMATS
    camera: Camera | None = None
    png_scale: float = PNG_SCALE

    def __post_init__(self) -> None:
        if unknown := [name for name in self.names if name not in FORMATS]:
            raise DanyError(f"Unknown format {unknown[0]!r}. Choose from {', '.join(FORMATS)}.")
        if not 0 < self.png_scale < math.inf:
            raise DanyError(f"The PNG scale, {self.png_scale:g} units per metre, must be above 0.")

    def files(self, outputs: Collection[str]) -> dict[str, tuple[str, str]]:
        """What follows the stem in each file's name, with that file's format and the output that it is made from."""
        if "ply" in self.names and "depth" not in outputs:
            raise DanyError(
                "A point cloud needs metres, which this model does not predict. Use a metric model, or fit disparity "
                "to known depths first (--known-depth, --sparse-depth; in Python, fit_depth)."
            )
        geometry = "disparity" if "disparity" in outputs else "depth"
        if "controlnet" in self.names and geometry not in outputs:
            raise DanyError("A ControlNet image needs disparity or depth, and this model predicts neither.")
        files = {".ply": ("ply", "depth"), ".controlnet.png": ("controlnet", geometry)}
        for name, ending in (("npy", "npy"), ("png", "png"), ("preview", "preview.png")):
            files |= {f".{output}.{ending}": (name, output) for output in outputs}
        return {suffix: file for suffix, file in files.items() if file[0] in self.names}

    def write(
        self,
        prediction: "Prediction",
        stem: Path,
        image: ImageLike | None = None,
        clip_ranges: Mapping[str, tuple[float, float]] | None = None,
    ) -> list[Path]:
        """`clip_ranges` gives each output's usual values in a video, so that all its frames are scaled alike."""
        files = {Path(f"{stem}{suffix}"): file for suffix, file in self.files(prediction.maps).items()}
        if isinstance(image, str | os.PathLike) and Path(image).resolve() in [path.resolve() for path in files]:
            raise DanyError(f"{image}: saving as {stem} would overwrite it. Choose another name.")
        for path, (name, output) in files.items():
            values, span = prediction.maps[output], (clip_ranges or {}).get(output)
            with atomic_path(path) as partial:
                if name == "npy":
                    _write_npy(partial, values)
                elif name == "preview":
                    picture = Preview.of(output, [values], prediction.class_names).draw(values)
                    Image.fromarray(picture).save(partial, compress_level=1)
                elif name == "controlnet":
                    write_controlnet(partial, values, output == "depth", span)
                elif name == "ply":
                    colours = None if image is None else read_image(image)
                    write_ply(partial, values, self.camera or Camera.from_exif(image), colours)
                elif output == "depth":
                    write_depth(partial, values, self.png_scale)
                elif output == "disparity":
                    write_disparity(partial, values, span)
                else:
                    write_labels(partial, values, prediction.class_names)
        return list(files)


def _write_npy(path: Path, values: np.ndarray) -> None:
    with path.open("wb") as file:
        # Given the file itself, NumPy reports a full disk only as a short write.
        np.save(SimpleNamespace(write=file.write), values)
