"""Score a model, or any tool's saved predictions, on a dataset by a named protocol."""

from __future__ import annotations

import argparse
import json
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Any

from ...errors import DanyError
from ...files import atomic_path
from ..data_options import add_data_options, data_options
from ..options import add_model_options, load_model

if TYPE_CHECKING:
    from ...evaluation.protocols import Protocol
    from ...evaluation.result import Result
    from ...evaluation.sources import Source

_PREPROCESSING = ("flip", "scales")
_LABEL_RULES = ("min_depth", "max_depth", "filter_labels")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--data", required=True, metavar="DIR", type=Path, help="the dataset")
    add_model_options(parser)
    parser.add_argument(
        "--predictions",
        metavar="DIR",
        type=Path,
        help="in place of a model: saved <stem>.depth.npy, <stem>.disparity.npy or <stem>.labels.npy",
    )
    parser.add_argument(
        "--protocol",
        help="metric, median or relative; or a benchmark's, such as nyu, kitti or nyu-relative "
        "(default: the usual one for the dataset and the model)",
    )
    parser.add_argument(
        "--zero-shot", action="store_true", help="the papers' table, over the benchmarks that --data holds in folders"
    )
    parser.add_argument("--json", metavar="FILE", type=Path, help="write the settings and every image's scores")
    parser.add_argument("--html", metavar="FILE", type=Path, help="write a report with the worst images' error maps")
    parser.add_argument("--batch-size", metavar="N", type=int, default=1, help="images given to the model at once")
    group = parser.add_argument_group("changes to the model's preprocessing or to the protocol, recorded in the result")
    group.add_argument("--flip", action=argparse.BooleanOptionalAction, help="average with the mirrored image")
    group.add_argument("--scales", metavar="X", type=float, nargs="+", help="average over these multiples of the size")
    group.add_argument("--min-depth", metavar="METRES", type=float, help="score only labels beyond this")
    group.add_argument("--max-depth", metavar="METRES", type=float, help="score only labels nearer than this")
    group.add_argument(
        "--filter-labels",
        action="store_true",
        default=None,
        help="leave out depth labels that most of their neighbours contradict",
    )
    add_data_options(parser)


def run(args: argparse.Namespace) -> None:
    _check(args)
    from ...evaluation.run import torchrun_group

    with torchrun_group() as rank:
        (_zero_shot if args.zero_shot else _one_dataset)(args, is_writer=rank == 0)


def _check(args: argparse.Namespace) -> None:
    if (args.model is None) == (args.predictions is None):
        raise DanyError("Give either --model or --predictions.")
    if args.predictions and _given(args, "weights", *_PREPROCESSING):
        raise DanyError("--weights, --flip and --scales are for a model; saved predictions are scored as they are.")
    if args.zero_shot and (args.protocol or any(value is not None for value in data_options(args).values())):
        raise DanyError("--zero-shot sets each benchmark's protocol and data options. To change them, score it alone.")
    if args.batch_size < 1:
        raise DanyError("--batch-size must be at least 1.")
    for path in _given(args, "json", "html").values():
        if path.is_dir():
            raise DanyError(f"{path}: is a folder; --json and --html each take a file's name.")
    if args.json and args.json == args.html:
        raise DanyError(f"{args.json}: --json and --html need different files.")


def _one_dataset(args: argparse.Namespace, is_writer: bool) -> None:
    from ...data.datasets import open_dataset
    from ...evaluation.protocols import default_protocol, get_protocol
    from ...evaluation.report import report
    from ...evaluation.run import evaluate
    from ...evaluation.saved import SavedSource
    from ...html import write_page

    named = get_protocol(args.protocol) if args.protocol else None
    dataset = open_dataset(args.data, default_depth_scale=named.depth_scale if named else None, **data_options(args))
    source = SavedSource(args.predictions, dataset) if args.predictions else _model(args)
    protocol = named or default_protocol(dataset.layout.name, dataset.outputs, source.outputs)
    result = evaluate(source, dataset, _modified(protocol, args), args.batch_size)
    if is_writer:
        print(result)
        _write_json(args.json, result.to_dict())
        if args.html:
            write_page(args.html, "Evaluation", *report(result))


def _zero_shot(args: argparse.Namespace, is_writer: bool) -> None:
    from ...evaluation.protocols import relative_counterpart
    from ...evaluation.report import zero_shot_report
    from ...evaluation.run import evaluate
    from ...evaluation.saved import SavedSource
    from ...evaluation.zero_shot import ZeroShotTable, open_benchmarks
    from ...html import write_page

    datasets = open_benchmarks(args.data)
    sources: dict[str, Source] = (
        {name: SavedSource(args.predictions / dataset.path.name, dataset) for name, dataset in datasets.items()}
        if args.predictions
        else dict.fromkeys(datasets, _model(args))
    )
    results: dict[str, Result] = {}
    for name, dataset in datasets.items():
        results[name] = evaluate(sources[name], dataset, _modified(relative_counterpart(name), args), args.batch_size)
        if is_writer:
            print(results[name], end="\n\n", flush=True)
    if is_writer:
        table = ZeroShotTable(results, args.model)
        print(table.table(), "", *table.notes(), sep="\n")
        _write_json(args.json, table.to_dict())
        if args.html:
            write_page(args.html, "Zero-shot evaluation", *zero_shot_report(table))


def _model(args: argparse.Namespace) -> Source:
    from ...evaluation.sources import ModelSource

    predictor = load_model(args)
    preprocessing = predictor.preprocessing
    predictor.preprocessing = preprocessing.from_dict(asdict(preprocessing) | _given(args, *_PREPROCESSING))
    return ModelSource(predictor, args.weights)


def _modified(protocol: Protocol, args: argparse.Namespace) -> Protocol:
    changes = _given(args, *_LABEL_RULES)
    return protocol.changed(name=f"{protocol.name}-modified", **changes) if changes else protocol


def _given(args: argparse.Namespace, *names: str) -> dict[str, Any]:
    return {name: value for name in names if (value := getattr(args, name)) is not None}


def _write_json(path: Path | None, content: dict[str, Any]) -> None:
    if path:
        with atomic_path(path) as partial:
            partial.write_text(json.dumps(content, indent=2) + "\n", encoding="utf-8")
