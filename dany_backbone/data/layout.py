"""The records that tell the one reader where a dataset's files are and what their values mean."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import numpy as np

from .alignment import read_upright
from .maps import read_map

IMAGE_FOLDERS = ("images", "rgb", "color")
TARGETS = ("depth", "disparity", "labels", "sky")


class Entry(NamedTuple):
    """The files of one sample. Paths are strings, which keeps a million entries small and quick to pickle."""

    name: str
    image: str
    depth: str | None = None
    disparity: str | None = None
    labels: str | None = None
    sky: str | None = None
    masks: tuple[str, ...] = ()  # depth or disparity counts only where each of these is not 0
    frame: int | None = None  # for files that hold many samples
    projection: tuple[float, ...] | None = None  # 3x4, from a point cloud to pixels
    pairs: tuple[tuple[int, ...], ...] | None = None
    group: str | None = None
    unlabelled: bool = False  # its list says that it has no target

    def files(self) -> list[str]:
        return [file for file in (self.image, self.depth, self.disparity, self.labels, self.sky, *self.masks) if file]


Finder = Callable[[Path], Iterable[Entry]]


def decode_file(path: Path, entry: Entry) -> np.ndarray:
    return read_map(path)


def image_file(entry: Entry) -> tuple[np.ndarray, int | None]:
    return read_upright(Path(entry.image))


@dataclass(frozen=True, eq=False)
class Layout:
    """How one dataset is stored. Its functions are module-level ones, so that it pickles.

    Attributes:
        name: What `--dataset` calls it.
        splits: For each split, a finder for each way that it is packaged. A finder lazily yields the entries under
            a root, whether or not all their files exist. "val" is the split that is scored, or else "all".
        inside: Patterns for the folders that its archives unpack to, where the root is also sought.
        holds: The field of `Entry` that the second column of a split file fills.
        complete: Adds to an entry from a split file what follows from its paths, such as masks.
        list_bases: Patterns for the folders that the paths in its usual split files start from.
        published: How many samples the scored split should have.
        decode: Reads an entry's depth or disparity file as stored values.
        load_image: Reads an entry's image, and tells the EXIF orientation that turned it.
        unit: Stored units per metre; None if floats are metres, and the user has to say what integers are.
        metric: False if depth has an arbitrary scale, and is therefore given out as disparity.
        valid: Values at or outside these bounds are missing. For depth they are metres.
        sky_from: Depth from which a pixel is sky.
        same_size: Whether maps have the size of their image.
        class_names: The names of its classes.
        label_ids: The stored value of each class, if not its index. The values between these are ignored.
    """

    name: str
    splits: Mapping[str, Sequence[Finder]]
    inside: tuple[str, ...] = ()
    holds: str = "depth"
    complete: Callable[[Entry], Entry] | None = None
    list_bases: tuple[str, ...] = ()
    published: int | None = None
    decode: Callable[[Path, Entry], np.ndarray] = decode_file
    load_image: Callable[[Entry], tuple[np.ndarray, int | None]] = image_file
    unit: float | None = None
    metric: bool = True
    valid: tuple[float, float] = (0.0, np.inf)
    sky_from: float | None = None
    same_size: bool = True
    class_names: tuple[str, ...] | None = None
    label_ids: tuple[int, ...] | None = None

    @property
    def is_own(self) -> bool:
        """Whether this is a user's own data, of which nothing may be assumed."""
        return self.name == "own"
