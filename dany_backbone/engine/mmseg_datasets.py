"""Class labels through mmsegmentation's transforms, from one of its datasets or from any that we read."""

from collections.abc import Mapping, Sequence
from contextlib import redirect_stdout
from pathlib import Path
from typing import Any

import cv2
import numpy as np
from mmengine.dataset import Compose
from mmengine.registry import DefaultScope

from ..data.checks import check_before_training
from ..data.maps import reading
from ..data.sample import Sample
from ..errors import DanyError, require
from ..registry import DATASETS
from .datasets import open_parts


@DATASETS.register_module()
class MMSegSamples:
    """
    Args:
        path: The dataset's folder.
        dataset: Its type in mmsegmentation, such as "ADE20KDataset". Without one, this is the training part of
            anything that `Samples` reads.
        crop: For training: resize the short side to 0.5 to 2 times this size, and crop to it, as Mask2Former does.
        transforms: Further transforms, after the crop.
        options: Those of `_MMSegFiles`, or else of `train_and_val`.
    """

    outputs = ("labels",)

    def __init__(
        self,
        path: str,
        dataset: str | None = None,
        crop: Sequence[int] | None = None,
        transforms: Sequence[Any] = (),
        **options: Any,
    ) -> None:
        with redirect_stdout(None):  # It prints that it cannot import a client for its makers' cloud.
            require("mmseg.datasets", "train", "This config")
        if dataset:
            self.samples: Any = _MMSegFiles(dataset, Path(path).expanduser(), **options)
            self.metainfo = self.samples.metainfo
        else:
            self.samples, val = open_parts(path, **options)
            if "labels" not in self.samples.outputs:
                raise DanyError(f"{path}: has no labels/ to learn classes from.")
            self.metainfo = {"classes": check_before_training(self.samples, val).class_names}
        self.class_names = tuple(self.metainfo["classes"])
        self._ignored = 255 if len(self.class_names) <= 255 else -1  # 255 is what the transforms fill in by default.
        with DefaultScope.overwrite_default_scope("mmseg"):
            self._transform = Compose(transforms if crop is None else _cropping(tuple(crop), transforms, self._ignored))

    def __len__(self) -> int:
        return len(self.samples)

    def __getitem__(self, index: int) -> tuple[Sample, None]:
        sample = self.samples[index]
        size, labels = sample.image.shape[:2], sample.labels.astype(np.uint8 if self._ignored == 255 else np.int16)
        fields = {"img_shape": size, "ori_shape": size, "seg_fields": ["gt_seg_map"]}
        view = self._transform({"img": _swap_channels(sample.image), "gt_seg_map": labels, **fields})
        labels = view["gt_seg_map"].astype(np.int16)
        labels[labels == self._ignored] = -1
        return Sample(sample.name, _swap_channels(view["img"]), labels=labels), None

    def draw(self, index: int, rng: np.random.Generator) -> dict[str, Any]:
        np.random.seed(rng.integers(2**32))  # mmcv's transforms draw from NumPy's global generator.
        sample, _ = self[index]
        return {"image": sample.image, "labels": sample.labels}


class _MMSegFiles:
    """
    Args:
        label_ids: The stored value of each class, for label files that hold other ids, as Cityscapes' labelIds do.
        options: The dataset's other arguments.
    """

    def __init__(
        self,
        dataset: str,
        root: Path,
        data_prefix: Mapping[str, str] | None = None,
        label_ids: Sequence[int] | None = None,
        **options: Any,
    ) -> None:
        self._classes = np.arange(256, dtype=np.int16)
        if label_ids is not None:
            self._classes[:] = 255
            self._classes[list(label_ids)] = np.arange(len(label_ids))
        if data_prefix:
            options["data_prefix"] = {key: _unpacked(root, folder) for key, folder in data_prefix.items()}
        pipeline = [{"type": "LoadImageFromFile"}, {"type": "LoadAnnotations"}]
        settings = {"type": dataset, "_scope_": "mmseg", "data_root": str(root), "pipeline": pipeline, **options}
        try:
            self._dataset = DATASETS.build(settings)
        except (FileNotFoundError, NotADirectoryError) as error:
            raise DanyError(f"{root}: is not laid out as {dataset} expects: {error}. Pass --data DIR.") from error
        self._classes[self._classes == self._dataset.ignore_index] = -1
        self.metainfo = self._dataset.metainfo
        labels = (self._dataset.get_data_info(index)["seg_map_path"] for index in range(len(self)))
        if missing := [file for file in labels if not Path(file).is_file()]:
            raise DanyError(f"{root}: {len(missing)} images have no label file, such as {missing[0]}.")

    def __len__(self) -> int:
        return len(self._dataset)

    def __getitem__(self, index: int) -> Sample:
        files = self._dataset.get_data_info(index)
        with reading(f"{files['img_path']}, or {files['seg_map_path']}"):
            loaded = self._dataset[index]
            labels = self._classes[loaded["gt_seg_map"]]
        if labels.max() >= (count := len(self.metainfo["classes"])):
            raise DanyError(f"{files['seg_map_path']}: has label {labels.max()}, but there are {count} classes.")
        return Sample(files["img_path"], _swap_channels(loaded["img"]), labels=labels)


def _unpacked(root: Path, folder: str) -> str:
    """`folder`, or its path from `root` if its archive was unpacked into a folder of its own."""
    inside = [] if (root / folder).exists() else [child.name for child in root.glob("*") if (child / folder).exists()]
    return f"{inside[0]}/{folder}" if len(inside) == 1 else folder


def _swap_channels(image: np.ndarray) -> np.ndarray:
    """Between our RGB and mmcv's BGR."""
    return cv2.cvtColor(image, cv2.COLOR_RGB2BGR)


def _cropping(crop: tuple[int, ...], transforms: Sequence[Any], ignored: int) -> list[Any]:
    short = min(crop)
    scales = [short * tenths // 10 for tenths in range(5, 21)]
    return [
        {"type": "RandomChoiceResize", "scales": scales, "resize_type": "ResizeShortestEdge", "max_size": 4 * short},
        {"type": "RandomCrop", "crop_size": crop, "cat_max_ratio": 0.75, "ignore_index": ignored},
        *transforms,
        # The mean colour, in BGR, is 0 once normalised.
        {"type": "Pad", "size": crop[::-1], "pad_val": {"img": (104, 116, 124), "seg": ignored}},
    ]
