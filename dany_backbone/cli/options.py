"""Options that several commands share."""

import argparse
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from ..inference.predictor import Predictor


def add_model_options(parser: argparse.ArgumentParser, default: str | None = None) -> None:
    """The arguments of `dany.load`."""
    parser.add_argument(
        "--model", default=default, help="a name from `dany models`, a checkpoint or an export (default: %(default)s)"
    )
    parser.add_argument("--weights", metavar="FILE", help="a local file or folder with the named model's weights")
    parser.add_argument("--device", help="cpu, cuda, cuda:1, mps, ... (default: the fastest present)")
    parser.add_argument("--precision", choices=["fp32", "fp16", "bf16", "int8"], default="fp32")
    add_calibration_option(parser)
    parser.add_argument("--compile", action="store_true", help="use torch.compile; for many images of one size")


def add_calibration_option(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--calibration", nargs="+", default=(), metavar="IMAGE", help="for int8: a few typical images (optional)"
    )


def load_model(args: argparse.Namespace) -> "Predictor":
    from ..weights.loading import load

    return load(args.model, args.weights, args.device, args.precision, args.calibration, args.compile)
