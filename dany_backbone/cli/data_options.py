"""The options that say how `--data` is read."""

import argparse
from typing import Any


def add_data_options(parser: argparse.ArgumentParser) -> None:
    group = parser.add_argument_group("how the data is read")
    group.add_argument(
        "--dataset", metavar="NAME", help="a public set as downloaded: nyuv2, kitti, diode, cityscapes, ade20k, ..."
    )
    group.add_argument(
        "--split", help="train, val, another that the public set names, or held-out: what `dany train` validates on"
    )
    group.add_argument("--split-file", metavar="FILE", help="a list of the samples to use")
    group.add_argument(
        "--depth-scale", type=float, metavar="N", help="stored units per metre: 1000 for millimetres, 256 for KITTI"
    )
    group.add_argument(
        "--classes", metavar="NAMES", help="class names: a file, or names between commas (default: classes.txt)"
    )


def data_options(args: argparse.Namespace) -> dict[str, Any]:
    """Keyword arguments for `open_dataset` and `train_and_val`."""
    return {
        "layout": args.dataset,
        "split": args.split,
        "split_file": args.split_file,
        "depth_scale": args.depth_scale,
        "classes": args.classes,
    }
