"""Writing files so that a crash never leaves half of one under its final name."""

import errno
import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

from .errors import DanyError, FolderError

PARTIAL = ".partial-"
DISK_FULL = (errno.ENOSPC, errno.EDQUOT)


@contextmanager
def atomic_path(path: Path, durable: bool = False, keep_name: bool = False) -> Iterator[Path]:
    """Yield a name with `path`'s suffix, in a hidden folder beside it, which replaces `path` if the block succeeds.

    Args:
        durable: Flush to the disk first, for files that must outlive a power cut.
        keep_name: Use `path`'s own name, for a file that refers to others by it. Those are moved out before it.
    """
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        with TemporaryDirectory(prefix=PARTIAL, dir=path.parent) as folder:
            yield (partial := Path(folder, path.name if keep_name else f"{PARTIAL}file{path.suffix}"))
            for written in [*(x for x in partial.parent.iterdir() if not x.samefile(partial)), partial]:
                if durable:
                    with written.open("rb+") as file:
                        os.fsync(file.fileno())
                written.replace(path if written == partial else path.with_name(written.name))
    except OSError as error:
        kind = FolderError if error.errno in DISK_FULL else DanyError
        raise kind(f"{path}: cannot be written: {error.strerror or error}") from error


def remove_partials(folder: Path) -> None:
    """Clear away what a killed process was writing."""
    for leftover in folder.glob(f"{PARTIAL}*"):
        shutil.rmtree(leftover, ignore_errors=True)
