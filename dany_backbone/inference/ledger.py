"""The record in an output folder of which input each result belongs to, and of what is finished."""

import json
import os
from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import asdict, dataclass, replace
from itertools import chain, count
from pathlib import Path
from threading import Lock

from filelock import FileLock, Timeout

from ..errors import DanyError, FolderError
from ..files import atomic_path, remove_partials
from .sources import Source, name_key

NAME = ".dany-predict.jsonl"


@dataclass(frozen=True)
class Entry:
    """One input's results, `<stem><suffix>`. Paths are relative to the output folder, so that both can be moved.

    Attributes:
        stamp: The input's size, and the times at which its contents and its inode last changed.
        settings: A digest of the model and the options.
        counts: The files that each result is made of, once all are written.
        earlier: The suffixes of the results that other runs made of this input.
    """

    stem: str
    source: str
    stamp: list[int]
    settings: str
    suffixes: list[str]
    earlier: list[str]
    counts: list[int] | None = None

    @property
    def files(self) -> list[str]:
        return [self.stem + suffix for suffix in (*self.suffixes, *self.earlier)]


def stamp(path: Path) -> list[int]:
    """What changes when a file does. Empty if there is no such file."""
    with suppress(OSError):
        status = path.stat()
        return [status.st_size, status.st_mtime_ns, status.st_ctime_ns]
    return []


class Ledger:
    """An entry is added before its results are written and again after, so a job can be killed at any moment."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self._path = folder / NAME
        self._entries: dict[str, Entry] = {}
        self._inputs: set[str] = set()
        self._planned: set[str] = set()
        self._appending = Lock()
        with suppress(FileNotFoundError), self._path.open("rb") as lines:
            for line in lines:
                with suppress(ValueError, TypeError):  # A line cut short by a kill.
                    entry = Entry(**json.loads(line))
                    self._entries[name_key(entry.stem)] = entry
        self._made = {name_key(folder / file) for entry in self._entries.values() for file in entry.files}

    @classmethod
    @contextmanager
    def open(cls, folder: Path) -> Iterator["Ledger"]:
        """Take the folder for one job, and tidy up after any that was killed."""
        with ExitStack() as stack:
            try:
                folder.mkdir(parents=True, exist_ok=True)
                stack.enter_context(FileLock(folder / ".dany-predict.lock", timeout=0))
                ledger = cls(folder.resolve())
                ledger._tidy()
            except Timeout as error:
                raise DanyError(f"{folder}: another job is writing there. Wait, or choose another folder.") from error
            except OSError as error:
                raise DanyError(f"{folder}: cannot be used as the output folder: {error.strerror}.") from error
            yield ledger

    def _tidy(self) -> None:
        unfinished = [self.folder / file for e in self._entries.values() if e.counts is None for file in e.files]
        for place in {self.folder, *unfinished, *(file.parent for file in unfinished)}:
            if os.path.isdir(place) and place.resolve().is_relative_to(self.folder):
                remove_partials(place)
        with atomic_path(self._path) as partial, partial.open("w") as file:
            file.writelines(map(_line, self._entries.values()))

    def admit(self, sources: Iterable[Source]) -> list[Source]:
        """Pass over earlier results that a folder or a pattern took in, and protect the rest from being overwritten."""
        admitted = []
        for source in sources:
            real = Path(os.path.realpath(source.path))
            # A video's frames lie one level below the result that the ledger names.
            places = {name_key(real), name_key(real.parent)}
            if source.named or not places & self._made:
                admitted.append(source)
                self._inputs |= places
        return admitted

    def plan(self, source: Source, suffixes: Sequence[str], settings: str) -> Entry:
        """Choose the first of `stem`, `stem~2`, ... that overwrites nothing but this input's own earlier results."""
        real = Path(os.path.realpath(source.path.parent)) / source.path.name
        origin = os.path.relpath(real, self.folder) if real.anchor == self.folder.anchor else str(real)
        now = stamp(real)
        stems = (source.stem.as_posix() + ending for ending in chain([""], (f"~{n}" for n in count(2))))
        stem = next(stem for stem in stems if self._is_free(stem, suffixes, origin, now))
        self._planned.add(name_key(stem))
        old = self._entries.get(name_key(stem))
        earlier = sorted({*old.suffixes, *old.earlier} - set(suffixes)) if old else []
        return Entry(stem, origin, now, settings, list(suffixes), earlier)

    def _is_free(self, stem: str, suffixes: Sequence[str], origin: str, now: list[int]) -> bool:
        old = self._entries.get(name_key(stem))
        if old and old.source != origin:
            moved = old.stamp[:2] == now[:2] and not os.path.exists(self.folder / old.source)
            if not moved:
                return False
        files = [self.folder / (stem + suffix) for suffix in suffixes]
        return name_key(stem) not in self._planned and not any(
            os.path.lexists(file)
            and (name_key(os.path.realpath(file)) in self._inputs or name_key(file) not in self._made)
            for file in files
        )

    def is_done(self, entry: Entry) -> bool:
        old = self._entries.get(name_key(entry.stem))
        return old == replace(entry, source=old.source, counts=self._counts(entry)) if old else False

    @contextmanager
    def writing(self, entry: Entry) -> Iterator[Path]:
        """Yield the stem to write under. The entry is done if the block succeeds."""
        self._append(entry)
        yield self.folder / entry.stem
        self._append(replace(entry, counts=self._counts(entry)))

    def _counts(self, entry: Entry) -> list[int]:
        # An empty file, as a power cut leaves, is none. One that the user has edited stays done, and so is kept.
        def files(path: Path) -> int:
            with suppress(OSError):
                return len(os.listdir(path)) if path.is_dir() else min(path.stat().st_size, 1)
            return 0

        return [files(self.folder / (entry.stem + suffix)) for suffix in entry.suffixes]

    def _append(self, entry: Entry) -> None:
        try:
            with self._appending, self._path.open("a") as file:
                file.write(_line(entry))
        except OSError as error:
            raise FolderError(f"{self.folder}: cannot be written: {error.strerror}.") from error


def _line(entry: Entry) -> str:
    return json.dumps(asdict(entry)) + "\n"
