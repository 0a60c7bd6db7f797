"""Depth Anything as a backbone, with depth and segmentation heads."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from .errors import DanyError

if TYPE_CHECKING:
    from .encoder import DepthAnythingViT, FeaturePyramid
    from .inference.prediction import Prediction
    from .inference.predictor import Predictor
    from .model import FeatureSpec, Head, Network
    from .weights.loading import load, load_encoder

__version__ = "0.2.0"
__all__ = [
    "DanyError",
    "DepthAnythingViT",
    "FeaturePyramid",
    "FeatureSpec",
    "Head",
    "Network",
    "Prediction",
    "Predictor",
    "load",
    "load_encoder",
]

# Resolved on first use, so that importing the package does not import torch.
_HOMES = {
    "DepthAnythingViT": ".encoder",
    "FeaturePyramid": ".encoder",
    "FeatureSpec": ".model",
    "Head": ".model",
    "Network": ".model",
    "Prediction": ".inference.prediction",
    "Predictor": ".inference.predictor",
    "load": ".weights.loading",
    "load_encoder": ".weights.loading",
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(_HOMES[name], __name__), name)


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
