"""Any number of unlabelled images, addressed by number through an index on disk."""

import io
import json
import os
import re
import struct
import zlib
from bisect import bisect_right
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from itertools import accumulate
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from PIL import Image

from ..data.images import check_pixels, open_image, read_image
from ..errors import DanyError
from ..files import atomic_path
from .listing import list_records, listed_path, root_of

FORMAT_VERSION = 1
MAX_ASPECT = 16
MAX_FILE_BYTES = 1 << 30
MAX_RECORD_BYTES = 1 << 20
_RECORD = re.compile(rb"([^\0]+)(?:\0([^\0]+)\0(\d{1,18})\0(\d{1,18}))?\n")


class Picture(NamedTuple):
    image: np.ndarray
    checksum: int
    """The CRC-32 of the file."""


class ImagePool:
    """The images that `ImagePool.create` indexed in `folder`. It holds nothing for each image, and no open file."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        index = read_description(folder / "index.json", "sources", "counts")
        self.sources = [Path(os.path.abspath(folder / source)) for source in index["sources"]]
        self._roots = [root_of(source) for source in self.sources]
        self._ends = list(accumulate(index["counts"]))
        try:
            whole = self._extent(len(self) - 1)[1] == (folder / "index.records").stat().st_size
        except (OSError, struct.error):
            whole = False
        if not whole:
            raise DanyError(f"{folder}: index.offsets or index.records is missing or cut short.")

    @classmethod
    def create(cls, folder: Path, sources: Sequence[str | os.PathLike[str]]) -> "ImagePool":
        """Index folders, list files and tar shards. The description is written last, and marks the index as whole."""
        paths = absolute_sources(sources)
        (folder / "index.json").unlink(missing_ok=True)
        with (
            atomic_path(folder / "index.records", durable=True) as records_path,
            atomic_path(folder / "index.offsets", durable=True) as offsets_path,
            records_path.open("wb") as records,
            offsets_path.open("wb") as offsets,
        ):
            offsets.write(bytes(8))
            counts = [_append(path, records, offsets) for path in paths]
        write_description(folder / "index.json", sources=[str(path) for path in paths], counts=counts)
        return cls(folder)

    def __len__(self) -> int:
        return self._ends[-1]

    def read(self, index: int, short_side: int | None = None) -> Picture:
        """Raises DanyError if the image cannot be used. A JPEG may come back smaller, down to `short_side`."""
        path, member = self.locate(index)
        name = path / member[0].lstrip("/") if member else path
        try:
            offset, size = map(int, member[1:]) if member else (0, path.stat().st_size)
            if not 0 < size <= MAX_FILE_BYTES:
                raise DanyError(f"{name}: is empty, or larger than the limit of {MAX_FILE_BYTES >> 20} MiB.")
            with path.open("rb") as file:
                file.seek(offset)
                content = file.read(size)
        except OSError as error:
            raise DanyError(f"{name}: cannot be read: {error.strerror}.") from error
        with _open_member(name, content) if member else open_image(name) as picture:
            if max(picture.size) > MAX_ASPECT * min(picture.size):
                raise DanyError(f"{name}: is more than {MAX_ASPECT} times as long as it is wide.")
            if short_side:
                picture.draft(None, (short_side, short_side))
            return Picture(read_image(picture), zlib.crc32(content))

    def locate(self, index: int) -> tuple[Path, list[str]]:
        """The image's file and, if that is a tar shard, its name, offset and size in there."""
        start, end = self._extent(index)
        with (self.folder / "index.records").open("rb") as records:
            fits = start < end <= min(start + MAX_RECORD_BYTES, records.seek(0, os.SEEK_END))
            records.seek(start if fits else 0)
            if not (record := fits and _RECORD.fullmatch(records.read(end - start))):
                raise DanyError(f"{self.folder}: index.offsets or index.records is damaged at image {index}.")
        name, *member = (os.fsdecode(field) for field in record.groups() if field)
        source = bisect_right(self._ends, index)
        root = self._roots[source]
        return root / (name if member or root == self.sources[source] else listed_path(root, name)), member

    def _extent(self, index: int) -> tuple[int, ...]:
        with (self.folder / "index.offsets").open("rb") as offsets:
            offsets.seek(8 * index)
            return struct.unpack("<2Q", offsets.read(16))


@contextmanager
def _open_member(name: Path, content: bytes) -> Iterator[Image.Image]:
    try:
        with Image.open(io.BytesIO(content), formats=("JPEG", "PNG", "WEBP")) as picture:
            check_pixels(picture.height, picture.width, name)
            yield picture
    except DanyError:
        raise
    except Exception as error:  # Pillow's decoders raise many kinds.
        raise DanyError(f"{name}: is damaged, or is not a JPEG, PNG or WebP image.") from error


def absolute_sources(sources: Sequence[str | os.PathLike[str]]) -> list[Path]:
    paths = [Path(os.path.abspath(os.path.expanduser(source))) for source in sources]
    if not paths:
        raise DanyError("There are no unlabelled images. Give --unlabelled DIR.")
    if absent := next((path for path in paths if not path.exists()), None):
        raise DanyError(f"{absent}: there is no such file or folder. Say where the images are with --unlabelled.")
    return paths


def _append(source: Path, records: io.BufferedWriter, offsets: io.BufferedWriter) -> int:
    count = 0
    chunks = list_records(source)
    while True:
        try:
            chunk = next(chunks, None)
        except OSError as error:
            raise DanyError(f"{error.filename or source}: cannot be read: {error.strerror}.") from error
        if chunk is None:
            break
        if chunk:
            ends = records.tell() + np.cumsum(np.fromiter(map(len, chunk), np.int64) + 1)
            offsets.write(ends.astype("<u8").tobytes())
            records.write(b"\n".join(chunk) + b"\n")
            count += len(chunk)
    if not count:
        raise DanyError(f"{source}: holds no images, and no uncompressed .tar shards of them.")
    return count


def write_description(path: Path, **fields: Any) -> None:
    with atomic_path(path, durable=True) as partial:
        partial.write_text(json.dumps({"format_version": FORMAT_VERSION, **fields}, indent=1) + "\n")


def read_description(path: Path, *required: str) -> dict[str, Any]:
    try:
        fields = json.loads(path.read_bytes())
        newer = fields["format_version"] > FORMAT_VERSION
        wanted = {} if newer else {key: fields[key] for key in required}
    except (OSError, ValueError, KeyError, TypeError) as error:
        raise DanyError(f"{path}: is missing or damaged: {error!r:.200}") from error
    if newer:
        raise DanyError(
            f"{path}: has format version {fields['format_version']}, and this release reads up to {FORMAT_VERSION}. "
            "Upgrade dany-backbone."
        )
    return wanted
