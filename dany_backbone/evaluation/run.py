"""Scoring a whole dataset, in one process or in several."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import islice
from typing import Any

import torch.distributed as dist
from tqdm import tqdm

from ..data.datasets import Dataset
from ..errors import DanyError
from ..inference.overlap import in_background
from .protocols import Protocol
from .result import Result
from .scoring import ImageScore, crop_sample, score_prediction
from .sources import Source, scorable

_READERS = 4


def evaluate(source: Source, dataset: Dataset, protocol: Protocol, batch_size: int = 1) -> Result:
    """Score every image. In a process group, every rank must call this: each scores a share, and all get the result."""
    _check_outputs(source, dataset)
    rank, ranks = (dist.get_rank(), dist.get_world_size()) if _in_group() else (0, 1)
    indices = range(rank, len(dataset), ranks)
    read = (outcome.result() for _, outcome in in_background(dataset.__getitem__, indices, _READERS))
    samples = iter(tqdm(read, total=len(indices), leave=False, disable=rank > 0 or None))
    share: list[ImageScore | None] = []
    while batch := list(islice(samples, batch_size)):
        for sample, prediction in zip(batch, source.predict(batch, protocol), strict=True):
            cropped = crop_sample(sample, protocol)
            share.append(None if prediction is None else score_prediction(prediction, cropped, protocol))
    shares: list[Any] = [share] * ranks
    if ranks > 1:
        dist.all_gather_object(shares, share)
    return Result(source, dataset, protocol, [shares[i % ranks][i // ranks] for i in range(len(dataset))])


@contextmanager
def torchrun_group() -> Iterator[int]:
    """Join the processes that torchrun started, if it did, and yield this one's rank."""
    if int(os.environ.get("WORLD_SIZE", 1)) == 1:
        yield 0
        return
    dist.init_process_group("gloo")
    try:
        yield dist.get_rank()
    finally:
        dist.destroy_process_group()


def _in_group() -> bool:
    return dist.is_available() and dist.is_initialized()


def _check_outputs(source: Source, dataset: Dataset) -> None:
    shared = scorable(source.outputs, dataset)
    if not shared:
        raise DanyError(
            f"Nothing to score: the dataset has {' and '.join(dataset.outputs)}, "
            f"and the model predicts {' and '.join(source.outputs) or 'nothing'}."
        )
    if "labels" in shared and source.class_names and dataset.class_names:
        predicted, labelled = list(source.class_names), list(dataset.class_names)
        # Two spellings of one list are harmless; another length or order is another set of classes.
        if len(predicted) != len(labelled) or (predicted != labelled and sorted(predicted) == sorted(labelled)):
            raise DanyError(
                f"The model's {len(predicted)} classes ({', '.join(predicted[:4])}, ...) differ in number or order "
                f"from the dataset's {len(labelled)} ({', '.join(labelled[:4])}, ...)."
            )
