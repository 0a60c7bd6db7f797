"""Opening datasets: a user's folder or list file, or a public set as downloaded."""

import hashlib
import math
import os
import posixpath
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from ..errors import DanyError
from .class_files import read_class_names
from .duplicates import shared_images
from .folders import OWN, child, has_images_and_targets, has_split
from .layout import Entry, Layout
from .listing import holds_split, list_entries, only_names, sort_by_presence
from .maps import reading
from .public import LAYOUTS
from .reader import Dataset
from .text_files import read_list

__all__ = ["LAYOUTS", "Dataset", "holds_layout", "open_dataset", "open_to_inspect", "train_and_val"]

VAL_SHARE = 0.1
# These are quick to recognise. They are only suggested: users copy their file names for data in other units.
SUGGESTED = ("cityscapes", "ade20k", "nyuv2", "kitti")


def open_dataset(
    path: str | Path,
    *,
    layout: str | None = None,
    split: str | None = None,
    split_file: str | Path | None = None,
    depth_scale: float | None = None,
    default_depth_scale: float | None = None,
    classes: str | Path | Sequence[str] | None = None,
) -> Dataset:
    """List a dataset, without decoding any of it.

    Args:
        path: A folder, or a list file whose paths start from its own folder.
        layout: The name of a public set; None for a user's own data.
        split: The part to open, if the data is divided: "val" unless given. "held-out" is what training validates on.
        split_file: A list that picks the samples. Its paths start from `path`.
        depth_scale: Stored units per metre.
        default_depth_scale: The unit of a user's integer depth files if `depth_scale` is None.
        classes: Class names, a file of them, or text with commas between; by default the dataset's classes.txt.
    """
    if split == "held-out":
        units: dict[str, Any] = {"depth_scale": depth_scale, "default_depth_scale": default_depth_scale}
        return train_and_val(path, layout=layout, split_file=split_file, classes=classes, **units)[1]
    path, record = _existing(path), _layout(layout)
    if depth_scale is not None and not 0 < depth_scale < math.inf:
        raise DanyError(f"--depth-scale is {depth_scale}, but it must be above 0: it is the stored units per metre")
    root = path
    if path.is_file() and path.suffix.lower() == ".mat" and layout:
        root = path.parent
    elif path.is_file():
        if split_file:
            raise DanyError(f"{path} is a list file already; with --split-file, give the dataset's folder")
        root, split_file = path.parent, path
    elif record.is_own and not split_file and not has_images_and_targets(root):
        _refuse_public_set(root)
    with reading(path):
        listed = list_entries(root, record, split, _existing(split_file) if split_file else None)
    entries, missing = sort_by_presence(listed)
    unlabelled = sum(entry.unlabelled for entry in listed)
    if not entries:
        cause = f"{len(missing)} files are missing, such as {missing[0]}" if missing else "no files were found"
        if layout and not missing:
            cause = f"no files lie as in {record.name}'s download. Read a folder of your own without --dataset."
        raise DanyError(f"{path}: has no complete sample: {cause}")
    if classes is None and record.is_own:
        classes = _class_file(root, entries)
    names = record.class_names if classes is None else read_class_names(classes)
    if record.label_ids and names and len(names) != len(record.label_ids):
        raise DanyError(f"{record.name} has {len(record.label_ids)} classes, but {len(names)} names were given")
    return Dataset(path, record, entries, names, missing, unlabelled, depth_scale, default_depth_scale)


def train_and_val(path: str | Path, *, val: str | Path | None = None, **options: Any) -> tuple[Dataset, Dataset]:
    """Open data for training, with `open_dataset`'s options. `split` and `split_file` choose the training part.

    Validation data is `val` (a folder or a list file), else the dataset's own "val", else a tenth of the samples.
    """
    path, record = _existing(path), _layout(options.get("layout"))
    train = open_dataset(path, **{**options, "split": options.get("split") or "train"})
    whole = options.get("split") == "all" or (path.is_file() and path.suffix.lower() != ".mat")
    options.update(split="val", split_file=None)
    if val is None:
        divided = path.is_dir() and has_split(path, "val") if record.is_own else "val" in record.splits and not whole
        if not divided:
            return _hold_out(train)
        val = path
    elif _existing(val).is_file() and path.is_dir() and (not record.is_own or only_names(read_list(_existing(val)))):
        val, options["split_file"] = path, val
    validation = open_dataset(val, **options)
    if train.class_names and validation.class_names and train.class_names != validation.class_names:
        raise DanyError(f"{train.path}: the training and validation data have different class names")
    names = train.class_names or validation.class_names
    return replace(train, class_names=names), replace(validation, class_names=names)


def open_to_inspect(path: str | Path, *, val: str | Path | None = None, **options: Any) -> dict[str, Dataset]:
    """Open whatever is there, to inspect it: "train" and "val" if the data has both, else its one part."""
    folder, record = _existing(path), _layout(options.get("layout"))
    present: list[str] = []
    if folder.is_dir() and not options.get("split") and not options.get("split_file"):
        present = [split for split in ("train", "val") if holds_split(folder, record, split)]
    if val is not None or len(present) == 2:
        return dict(zip(("train", "val"), train_and_val(path, val=val, **options), strict=True))
    split = present[0] if present else options.get("split")
    return {split or "data": open_dataset(path, **{**options, "split": split})}


def holds_layout(folder: str | Path, layout: str) -> bool:
    """Whether `folder` is where that public set was unpacked. It stops at the first sample."""
    record = _layout(layout)
    return any(holds_split(Path(folder), record, split) for split in ("all", "val"))


def _refuse_public_set(root: Path) -> None:
    if name := next((name for name in SUGGESTED if holds_layout(root, name)), None):
        raise DanyError(f"{root}: is laid out as {name}'s download. To read it as that, add --dataset {name}.")


def _existing(path: str | Path) -> Path:
    if not os.path.exists(path := os.path.expanduser(path)):
        raise DanyError(f"{path}: there is no such file or folder")
    return Path(os.path.abspath(path))


def _layout(name: str | None) -> Layout:
    if name is None:
        return OWN
    key = name.lower().replace("-", "").replace("_", "").replace(" ", "")
    if key not in LAYOUTS:
        raise DanyError(f"There is no dataset called {name!r}. The choices are: {', '.join(LAYOUTS)}")
    return LAYOUTS[key]


def _class_file(root: Path, entries: list[Entry]) -> Path | None:
    """The classes.txt nearest the labels, up to the root; or the one that train/ and val/ share."""
    labels = next((Path(entry.labels) for entry in entries if entry.labels), None)
    if labels is None:
        return None
    folders = [folder for folder in labels.parents if root in folder.parents] + [root]
    if root.name.lower() in ("train", "training", "val", "valid", "validation", "test"):
        folders.append(root.parent)
    return next((found for folder in folders if (found := child(folder, "classes.txt"))), None)


def _hold_out(dataset: Dataset) -> tuple[Dataset, Dataset]:
    """Divide by a hash of each name, so that adding files moves no other between the two parts."""
    folders = [posixpath.dirname(name) for name in dataset.names]
    # A public set's folders are scenes, whose frames are too alike to be parted.
    keys = folders if not dataset.layout.is_own and len(set(folders)) > 1 else dataset.names
    draws = [int(hashlib.sha256(os.fsencode(key)).hexdigest()[:12], 16) / 16**12 for key in keys]
    # With few images, the ends of the range make sure that neither part is empty.
    lowest, highest = min(draws), max(draws)
    held = [draw < highest and (draw < VAL_SHARE or draw == lowest) for draw in draws]
    val = [entry for entry, chosen in zip(dataset.entries, held, strict=True) if chosen]
    train = [entry for entry, chosen in zip(dataset.entries, held, strict=True) if not chosen]
    copies = {entry for entry, _ in shared_images(train, val)}
    train = [entry for entry in train if entry not in copies]
    if not train or not val:
        raise DanyError(f"{dataset.path}: training needs at least two different images, one of them for validation")
    val = [entry for entry, chosen in zip(dataset.entries, held, strict=True) if chosen or entry in copies]
    return replace(dataset, entries=train), replace(dataset, entries=val, missing=[], unlabelled=0)
