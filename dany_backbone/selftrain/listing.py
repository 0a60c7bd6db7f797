"""Listing the images of a folder, a list file or a tar shard, a few thousand at a time."""

import codecs
import os
import re
import tarfile
from collections.abc import Iterator
from pathlib import Path

from ..data.images import IMAGE_SUFFIXES, is_hidden
from ..data.layout import IMAGE_FOLDERS, TARGETS
from ..data.text_files import MAX_LINE
from ..errors import DanyError

CHUNK_BYTES = 1 << 18
_COMPRESSED = (".tgz", ".tar.gz", ".tar.bz2", ".tar.xz", ".tar.zst", ".zip")
_NAMED = (*IMAGE_SUFFIXES, ".tar")
_PATH_END = re.compile(rf"(?:{'|'.join(map(re.escape, _NAMED))})(?=$|[\s\"',;|])", re.IGNORECASE)
_PATH_START = re.compile(r"^|[\s\"',;|]+")


def root_of(source: Path) -> Path:
    """Where the source's relative paths start."""
    return source if source.is_dir() else source.parent


def list_records(source: Path) -> Iterator[list[bytes]]:
    """Records in a fixed order. One is a path, a line of a list, or "tar NUL member NUL offset NUL size"."""
    if source.is_dir():
        return _folder(source, "", frozenset())
    if source.name.lower().endswith(_NAMED + _COMPRESSED):
        return _files(source.parent, [source.name])
    return _list_file(source)


def listed_path(root: Path, line: str) -> str:
    """The file that a line names: all of it, or else its first column that is an image or a shard."""
    if os.path.isfile(root / line):
        return line
    if (end := _PATH_END.search(line)) is None:
        return line
    # A separator may as well be part of the name, so the disk decides where the column starts.
    head = line[: end.end()].replace("\\", "/")
    paths = (os.path.expanduser(head[start.end() :]) for start in _PATH_START.finditer(head))
    return next((path for path in paths if os.path.isfile(root / path)), head)


def _folder(root: Path, prefix: str, ancestors: frozenset[Path]) -> Iterator[list[bytes]]:
    if (real := (root / prefix).resolve()) in ancestors:  # A link that leads back up.
        return
    files: list[str] = []
    folders: list[str] = []
    with os.scandir(real) as entries:
        for entry in entries:
            if not is_hidden(entry.name) and (entry.is_dir() or entry.name.lower().endswith(_NAMED)):
                (folders if entry.is_dir() else files).append(prefix + entry.name)
    yield from _files(root, sorted(files))
    kinds = {folder: folder.removeprefix(prefix).lower() for folder in folders}
    if any(kind in IMAGE_FOLDERS for kind in kinds.values()):  # A labelled set, whose maps are no photos.
        folders = [folder for folder, kind in kinds.items() if kind not in TARGETS]
    for folder in sorted(folders):
        yield from _folder(root, folder + "/", ancestors | {real})


def _files(root: Path, names: list[str]) -> Iterator[list[bytes]]:
    for name in names:
        if name.lower().endswith(_COMPRESSED):
            raise DanyError(f"{root / name}: is compressed, so it cannot be read out of order. Unpack it, or use .tar.")
        yield _tar(root, name) if name.lower().endswith(".tar") else [os.fsencode(name)]


def _tar(root: Path, name: str) -> list[bytes]:
    try:
        with tarfile.open(root / name, "r:") as tar:
            return [
                os.fsencode(f"{name}\0{member.name}\0{member.offset_data}\0{member.size}")
                for member in tar
                if member.isfile()
                and os.path.splitext(member.name)[1].lower() in IMAGE_SUFFIXES
                and not any(is_hidden(part) for part in Path(member.name).parts)
            ]
    except tarfile.TarError as error:
        raise DanyError(f"{root / name}: is damaged, or is not an uncompressed tar file: {error}.") from error


def _list_file(path: Path) -> Iterator[list[bytes]]:
    """Lines are kept as they are, and parsed when their image is read, so a long list takes no time to start."""
    with path.open("rb") as file:
        rest, first = file.read(len(codecs.BOM_UTF8)).removeprefix(codecs.BOM_UTF8), True
        while (chunk := file.read(CHUNK_BYTES)) or rest:
            if b"\0" in chunk:
                raise DanyError(f"{path}: is not a folder, a .tar file or a list in UTF-8. Save lists as UTF-8.")
            text = rest + chunk
            lines = text.splitlines()
            rest = lines.pop() if chunk and lines and not text.endswith((b"\n", b"\r")) else b""
            if len(rest) > MAX_LINE:
                raise DanyError(f"{path}: has a line longer than the limit of {MAX_LINE} characters.")
            lines = [line for line in map(bytes.strip, lines) if line.strip(b"\"',;| \t")[:1] not in b"#"]
            if first and lines:
                first = False
                if not _PATH_END.search(os.fsdecode(lines[0])):
                    del lines[0]  # A header.
            if b".tar" in text.lower():
                yield from _files(path.parent, [listed_path(path.parent, os.fsdecode(line)) for line in lines])
            else:
                yield lines
