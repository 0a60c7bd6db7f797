"""Predicting many files into a folder. A job that is stopped carries on when it is run again."""

import sys
from collections import deque
from collections.abc import Iterator, Mapping, Sequence
from contextlib import closing, contextmanager
from dataclasses import dataclass, field, replace
from hashlib import sha256
from pathlib import Path

from tqdm import tqdm

from .. import __version__
from ..errors import DanyError, FolderError
from .clips import clip_suffixes, predict_clip
from .formats import DEFAULT_FORMATS, Formats
from .known_depths import SparseDepths
from .ledger import Entry, Ledger, stamp
from .overlap import in_background
from .prediction import Prediction
from .predictor import Predictor, Prepared
from .sources import Source, tell_apart

Task = tuple[Source, Entry]


@dataclass
class Tally:
    """How many inputs were predicted, were done already, failed, and got a numbered name."""

    predicted: int = 0
    skipped: int = 0
    failed: int = 0
    renamed: int = 0

    def fail(self, message: str) -> None:
        self.failed += 1
        tqdm.write(f"dany: error: {message}", sys.stderr)


@dataclass
class Job:
    """
    Attributes:
        formats: With no names: preview and npy for images, and preview for video.
        known: Measured depths to fit each image's prediction to.
        steady: Steady disparity's scale and shift between a video's frames.
    """

    model: Predictor
    formats: Formats = field(default_factory=lambda: Formats(()))
    known: Mapping[tuple[int, int], float] | SparseDepths | None = None
    steady: bool = True
    tally: Tally = field(default_factory=Tally)

    def __post_init__(self) -> None:
        self._for_images = replace(self.formats, names=self.formats.names or DEFAULT_FORMATS)
        self._for_video = replace(self.formats, names=self.formats.names or ("preview",))

    def run(self, sources: Sequence[Source], folder: Path) -> None:
        """An input that fails is named and counted, and the rest are done."""
        outputs = sorted({*self.model.outputs, *(["depth"] if self.known else [])})
        image_suffixes = list(self._for_images.files(outputs))
        video_suffixes = clip_suffixes(self._for_video, self.model.outputs)
        fingerprint = self.model.fingerprint()
        with Ledger.open(folder) as ledger:
            tasks = []
            for source in tell_apart(ledger.admit(sources)):
                suffixes = video_suffixes if source.is_video else image_suffixes
                entry = ledger.plan(source, suffixes, self._settings(source, fingerprint))
                self.tally.renamed += entry.stem != source.stem.as_posix()
                if ledger.is_done(entry):
                    self.tally.skipped += 1
                else:
                    tasks.append((source, entry))
            done = self.tally.skipped
            with tqdm(total=done + len(tasks), initial=done, unit="file", disable=None) as self._progress:
                self._run_images([task for task in tasks if not task[0].is_video], ledger)
                self._run_videos([task for task in tasks if task[0].is_video], ledger)

    def _settings(self, source: Source, fingerprint: str) -> str:
        known: object = self.known
        if isinstance(known, SparseDepths):
            known = known.scale, [stamp(file) for file in known.candidates(source)]
        formats = replace(self.formats, names=tuple(sorted(set(self.formats.names))))
        return sha256(repr((__version__, fingerprint, formats, known, self.steady)).encode()).hexdigest()[:32]

    @contextmanager
    def _reporting(self, source: Source) -> Iterator[None]:
        try:
            yield
        except FolderError:
            raise
        except (DanyError, OSError) as error:
            self.tally.fail(str(error) if str(error).startswith(str(source.path)) else f"{source.path}: {error}")
            self._progress.update()

    def _count_done(self) -> None:
        self.tally.predicted += 1
        self._progress.update()

    def _run_images(self, tasks: Sequence[Task], ledger: Ledger) -> None:
        threads = 2 if self.model.device.type == "cpu" else 6
        waiting: deque[Task] = deque()

        def inputs() -> Iterator[Prepared]:
            for task, outcome in in_background(lambda task: self.model.prepare(task[0].path), tasks, threads):
                with self._reporting(task[0]):
                    prepared = outcome.result()
                    waiting.append(task)
                    yield prepared

        def write(result: tuple[Task, Prediction]) -> None:
            (source, entry), prediction = result
            prediction.check_finite()
            if self.known:
                known = self.known.read(source) if isinstance(self.known, SparseDepths) else self.known
                prediction = prediction.fit_depth(known)
            with ledger.writing(entry) as stem:
                self._for_images.write(prediction, stem, source.path)

        def pixels(result: tuple[Task, Prediction]) -> int:
            return sum(values.size for values in result[1].maps.values())

        results = ((waiting.popleft(), prediction) for prediction in self.model.stream(inputs()))
        with closing(in_background(write, results, threads, pixels)) as written:
            for ((source, _), _), outcome in written:
                with self._reporting(source):
                    outcome.result()
                    self._count_done()

    def _run_videos(self, tasks: Sequence[Task], ledger: Ledger) -> None:
        for source, entry in tasks:
            with self._reporting(source):
                if self.known:
                    raise DanyError("Known depths can be fitted to images only, and this is a video.")
                with ledger.writing(entry) as stem:
                    predict_clip(self.model, source.path, stem, self._for_video, self.steady)
                self._count_done()
