"""Show what a dataset holds, and catch what would ruin a training run.

Exits with 1 if it finds a problem.
"""

import argparse
from pathlib import Path

from ...errors import DanyError
from ..data_options import add_data_options, data_options


def add_arguments(parser: argparse.ArgumentParser) -> None:
    data = parser.add_mutually_exclusive_group(required=True)
    data.add_argument("path", nargs="?", metavar="DATA", help="a folder or a list file")
    data.add_argument("--data", metavar="DATA", help="the same")
    parser.add_argument("--val", metavar="DATA", help="validation data, if it is kept elsewhere")
    parser.add_argument("--limit", type=int, metavar="N", help="read only N samples of each part (default: all)")
    parser.add_argument(
        "--report",
        type=Path,
        default=Path("data-check.html"),
        metavar="FILE",
        help="the page with the contact sheet (default: %(default)s)",
    )
    add_data_options(parser)


def run(args: argparse.Namespace) -> int:
    from ...data.datasets import open_to_inspect
    from ...data.report import DataReport
    from ...inference.colour import colour_depth, colour_disparity, colour_labels, value_range

    if args.report.suffix.lower() not in (".html", ".htm"):
        raise DanyError(f"{args.report}: the report is a web page, so its name must end in .html")
    if args.limit is not None and args.limit < 1:
        raise DanyError(f"--limit is {args.limit}, but it must be at least 1")
    report = DataReport(open_to_inspect(args.path or args.data, val=args.val, **data_options(args)), args.limit)
    print(report.text())
    painters = {
        "depth": lambda values: colour_depth(values, *value_range(values)),
        "disparity": lambda values: colour_disparity(values, *value_range(values)),
        "labels": colour_labels,
    }
    report.write_page(args.report, painters)
    print(f"Contact sheet: {args.report}")
    return 1 if report.findings.problems else 0
