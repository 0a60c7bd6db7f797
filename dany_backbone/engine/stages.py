"""The three stages of self-training, from one config into one work folder."""

import gc
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from copy import deepcopy
from datetime import timedelta
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np
import torch
from mmengine.config import Config
from mmengine.dist import get_dist_info, is_distributed, is_main_process

from ..errors import DanyError
from ..inference.predictor import Predictor
from ..selftrain.labelling import check_teacher, label_shard
from ..selftrain.pool import ImagePool, absolute_sources
from ..selftrain.store import DESCRIPTION, LabelStore
from ..weights.loading import load
from . import self_trainer  # noqa: F401  (registers it and its sources)
from .hardware import choose_precision, default_workers, tuned_cpu
from .mistakes import SELF_TRAINING_KEYS
from .progress import progress_bar
from .runner import join_processes, train
from .work_folder import WorkFolder


class Stages:
    """A self-training config is a training config, less its datasets, with the entries in `SELF_TRAINING_KEYS`.

    `teacher` and `student` hold what each stage changes in the rest. A stage that has finished does no work again.
    """

    def __init__(self, config: Config, resume: bool = False, launcher: str | None = None) -> None:
        if absent := [key for key in ("augmentation", "teacher", "student") if key not in config]:
            raise DanyError(f"{config.filename}: has no {absent[0]}, so it is no self-training config. See dany train.")
        self.config, self.resume = config, resume
        self.launcher = join_processes(launcher)
        self.folder = Path(config.work_dir).resolve()
        labels = dict(config.get("pseudo_labels", {}))
        given, weights = labels.pop("teacher", None), labels.pop("weights", None)
        self.trains_teacher = given is None
        self.teacher = {"model": given or str(self.folder / "teacher/model.safetensors"), "weights": weights}
        self.stored = labels.pop("stored", True)
        self.labels = Path(labels.pop("folder", self.folder / ("pseudo_labels" if self.stored else "unlabelled")))
        if labels:
            raise DanyError(f"pseudo_labels has no {next(iter(labels))}. It has teacher, weights, stored and folder.")

    def run(self, stage: str | None = None) -> dict[str, float]:
        """Run one stage, or all that the config needs, and return the last trained model's validation scores."""
        if stage is None:
            absolute_sources(self.config.get("unlabelled", ()))  # A typo must not wait for the teacher's training.
        scores = {}
        if stage == "teacher" or (stage is None and self.trains_teacher):
            scores = self.train_teacher()
            gc.collect()  # The runner is full of cycles, and holds its GPU memory until they are collected.
        if stage == "pseudo-labels" or (stage is None and self.stored):
            self.pseudo_label()
        if stage in ("student", None):
            scores = self.train_student()
        return scores

    def train_teacher(self) -> dict[str, float]:
        settings = self._settings("teacher")
        settings.train_dataloader.dataset = self._labelled()
        return train(settings, self.resume, self.launcher)

    @tuned_cpu()
    def pseudo_label(self) -> None:
        if not self.stored:
            raise DanyError("With pseudo_labels.stored=False, the teacher labels during the student stage.")
        self._require_teacher()
        teacher = load(**self.teacher, device=None if torch.cuda.is_available() else "cpu")
        check_teacher(teacher)
        with self._shared_folder() as wait:
            if is_main_process():
                self._prepare_store(teacher)
            wait()
            store = LabelStore(self.labels)
            pending = store.pending()
            wait()  # No rank writes until all have seen the same shards pending.
            rank, world_size = get_dist_info()
            share = pending[rank::world_size]
            _say(f"{self.labels}: {len(store.pool):,} images; {len(pending)} of {len(store.shards)} shards to label.")
            teacher.precision = choose_precision(self.config.get("precision", "auto"))
            total = sum(len(store.images_of(shard)) for shard in share)
            with progress_bar("Labelling", total, "image", disable=rank > 0 or not total) as bar:
                for shard in share:
                    label_shard(teacher, store, shard, max(default_workers(), 1), bar.update)
            wait()
            if is_main_process():
                _report_unreadable(store)

    def train_student(self) -> dict[str, float]:
        settings = self._settings("student")
        loader = settings.train_dataloader
        shares = loader.pop("shares", (1, 2))
        if len(shares) != 2 or shares[0] < 0 or shares[1] < 1:
            raise DanyError(f"shares={shares} must be (labelled, unlabelled), such as (1, 2) or (0, 1).")
        unlabelled = {
            "type": "dany_backbone.Unlabelled",
            "share": shares[1],
            "pool_folder": str(self.labels),
            "augmentation": self.config.augmentation,
            "perturbations": self.config.get("perturbations"),
        }
        if self.stored:
            store = self._finished_store()
            pool, unlabelled["fingerprint"] = store.pool, store.fingerprint
            _say(f"The student learns from {len(pool):,} images, as labelled by {store.teacher}.")
        else:
            self._require_teacher()
            pool, settings.model.teacher = self._online_pool(), self.teacher
        loader.dataset = [{**self._labelled(), "share": shares[0]}, unlabelled] if shares[0] else [unlabelled]
        if "max_iters" not in settings.setdefault("train_cfg", {}):
            settings.train_cfg["max_iters"] = self._one_pass(settings, len(pool) * sum(shares) / shares[1])
        return train(settings, self.resume, self.launcher)

    def _settings(self, stage: str) -> Config:
        shared = {key: value for key, value in self.config.to_dict().items() if key not in SELF_TRAINING_KEYS}
        settings = Config(deepcopy({"train_dataloader": {}, **shared}), filename=self.config.filename)
        settings.merge_from_dict(self.config[stage].to_dict())
        settings.work_dir = str(self.folder / stage)
        return settings

    def _labelled(self) -> dict[str, Any]:
        sets = self.config.get("labelled", [])
        return {"type": "dany_backbone.Labelled", "sets": sets, "augmentation": self.config.augmentation}

    def _one_pass(self, settings: Config, images: float) -> int:
        """Steps for one pass over the unlabelled images, and no fewer than the teacher's: both start from nothing."""
        loader, accumulated = settings.train_dataloader, settings.optim_wrapper.get("accumulative_counts", 1)
        batch = (loader.get("batch_size") or 0) * get_dist_info()[1] or loader.total_batch_size / accumulated
        return max(round(images / batch), self._settings("teacher").train_cfg.max_iters)

    def _require_teacher(self) -> None:
        if self.trains_teacher:
            folder = WorkFolder(self.folder / "teacher", {})
            if not folder.state.exists() or folder.steps_done(True) < self._settings("teacher").train_cfg.max_iters:
                raise DanyError(f"{folder.path}: holds no finished teacher. Run --stage teacher, or give --teacher.")

    def _prepare_store(self, teacher: Predictor) -> None:
        size, fingerprint = int(np.min(self.config.augmentation["size"])), teacher.fingerprint()
        if self._has_shards():
            LabelStore(self.labels).drop_empty_shards()
        if not self._has_shards():
            LabelStore.create(self._index(), teacher.name, fingerprint, size)
            return
        store = LabelStore(self.labels)
        self._check_sources(store.pool)
        if store.fingerprint != fingerprint:
            raise self._conflict(f"by another teacher ({store.teacher}, as it was then)")
        if store.size != size:
            raise self._conflict(f"at size {store.size}, not {size}")
        _say("Carrying on with the images that were indexed before. Any added since need another --work-dir.")

    def _has_shards(self) -> bool:
        return any(self.labels.glob("shard-*"))

    def _finished_store(self) -> LabelStore:
        if not (self.labels / DESCRIPTION).exists() or (store := LabelStore(self.labels)).pending():
            raise DanyError(f"{self.labels}: the pseudo-labels are not complete. Run --stage pseudo-labels.")
        self._check_sources(store.pool)
        return store

    def _online_pool(self) -> ImagePool:
        with self._shared_folder() as wait:
            in_use = WorkFolder(self.folder / "student", {}).state.exists() or self._has_shards()
            if is_main_process() and not (in_use and (self.labels / "index.json").exists()):
                self._index()
            wait()
        self._check_sources(pool := ImagePool(self.labels))
        return pool

    def _index(self) -> ImagePool:
        _say("Indexing the unlabelled images.")
        return ImagePool.create(self.labels, self.config.get("unlabelled", ()))

    def _check_sources(self, pool: ImagePool) -> None:
        sources: Sequence[str] = self.config.get("unlabelled", ())
        if sources and absolute_sources(sources) != pool.sources:
            raise self._conflict(f"from other images ({', '.join(map(str, pool.sources))})")

    def _conflict(self, how: str) -> DanyError:
        return DanyError(f"{self.labels}: was made {how}. Delete that folder, or choose another --work-dir.")

    @contextmanager
    def _shared_folder(self) -> Iterator[Callable[[], Any]]:
        """Claim the labels' folder, and give a barrier that outlasts NCCL's ten minutes, yet fails if a rank dies."""
        with ExitStack() as cleanup:
            if is_main_process():
                cleanup.enter_context(WorkFolder(self.labels, {}).claimed())
            if not is_distributed():
                yield lambda: None
                return
            group: Any = torch.distributed.new_group(backend="gloo", timeout=timedelta(days=30))
            yield lambda: torch.distributed.barrier(group)


def _report_unreadable(store: LabelStore) -> None:
    reasons = store.unreadable()
    first = list(islice(reasons, 5))
    count = len(first) + sum(1 for _ in reasons)
    if count == len(store.pool):
        raise DanyError(f"None of the {count:,} unlabelled images can be read. The first is {first[0]}")
    _say("\n  ".join([f"{len(store.pool) - count:,} images have pseudo-labels; {count:,} were unreadable.", *first]))


def _say(message: str) -> None:
    if is_main_process():
        print(message, flush=True)
