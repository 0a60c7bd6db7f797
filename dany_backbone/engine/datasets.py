"""Our datasets as configs name them: a `Source` for training, and (sample, protocol) pairs for validation."""

from collections.abc import Collection, Mapping
from dataclasses import replace
from logging import WARNING
from pathlib import Path
from typing import Any

import numpy as np
from mmengine.logging import print_log

from ..data.checks import check_before_training
from ..data.datasets import Dataset, train_and_val
from ..data.sample import Sample
from ..data.transforms import Augmentation
from ..errors import DanyError
from ..evaluation.protocols import Protocol, default_protocol, get_protocol
from ..evaluation.scoring import crop_sample
from ..registry import DATASETS


@DATASETS.register_module()
class Samples:
    """The training or validation part of anything that `dany eval --data` reads.

    Args:
        augmentation: The fields of an `Augmentation`, for the training part. Without it, this is the validation part.
        protocol: Gives the unit of integer depth, the crop and the range of depths that count, for both parts.
        options: `path`, `val`, and the others of `train_and_val`.
    """

    def __init__(
        self, augmentation: Mapping[str, Any] | None = None, protocol: str | None = None, **options: Any
    ) -> None:
        train, val = open_parts(protocol=protocol, **options)
        self.dataset = val if augmentation is None else train
        self.outputs, self.class_names = self.dataset.outputs, self.dataset.class_names
        self.protocol = get_protocol(protocol) if protocol else None
        self.metainfo: dict[str, Any] = {}
        if augmentation is not None:
            self.augmentation = Augmentation(**augmentation)
            self.class_names = check_before_training(train, val).class_names
            print_log(f"{options['path']}: {len(train)} images to train on, {len(val)} to validate on.", "current")
        if missing := self.dataset.missing:
            print_log(
                f"{len(missing)} listed samples are missing and left out, such as {missing[0]}.", "current", WARNING
            )

    def __len__(self) -> int:
        return len(self.dataset)

    def __getitem__(self, index: int) -> tuple[Sample, Protocol | None]:
        return self.dataset[index], self.protocol

    def choose_protocol(self, predicted: Collection[str]) -> None:
        """Take the usual protocol for these outputs, unless the config named one."""
        self.protocol = self.protocol or default_protocol(self.dataset.layout.name, self.outputs, predicted)

    def draw(self, index: int, rng: np.random.Generator, mirror: bool | None = None) -> dict[str, np.ndarray]:
        sample = self.dataset[index]
        if self.protocol:
            sample = crop_sample(sample, self.protocol)
        if self.protocol and sample.depth is not None:
            counts = (sample.depth > self.protocol.min_depth) & (sample.depth < self.protocol.max_depth)
            sample = replace(sample, depth=np.where(counts, sample.depth, np.float32("nan")))
        return self.augmentation.draw(sample, rng, mirror)


def open_parts(path: str, protocol: str | None = None, **options: Any) -> tuple[Dataset, Dataset]:
    if not Path(path).expanduser().exists():
        raise DanyError(f"{path}: there is no such file or folder. Say where the data is with --data or --labelled.")
    unit = get_protocol(protocol).depth_scale if protocol else None
    return train_and_val(path, default_depth_scale=unit, **options)
