"""How a run is getting on: an early estimate, a bar, and its logged values afterwards."""

import json
import sys
import time
from collections import defaultdict
from contextlib import suppress
from datetime import timedelta
from pathlib import Path
from typing import TYPE_CHECKING, Any

from mmengine.hooks import Hook
from tqdm import tqdm

from ..registry import HOOKS

if TYPE_CHECKING:
    from .trainer import Trainer


def progress_bar(description: str, total: int, unit: str, **options: Any) -> tqdm:
    """A bar that a log file gets too, though seldom."""
    interval = 0.2 if sys.stderr.isatty() else 20
    return tqdm(desc=description, total=total, unit=unit, mininterval=interval, maxinterval=interval, **options)


@HOOKS.register_module()
class ProgressHook(Hook):
    def before_train(self, runner: "Trainer") -> None:
        self._bar = runner.cleanup.enter_context(
            progress_bar("Training", runner.max_iters, "step", initial=runner.iter)
        )

    def after_train_iter(self, runner: "Trainer", batch_idx: int, data_batch: Any = None, outputs: Any = None) -> None:
        self._bar.set_postfix(loss=f"{outputs['loss']:.3f}", refresh=False)
        self._bar.update()


@HOOKS.register_module()
class EstimateHook(Hook):
    """Says after the second step how long a slow run will take, since the first line of the log is then far off."""

    slow_seconds = 2.0

    def before_train(self, runner: "Trainer") -> None:
        self._ends: list[float] = []

    def after_train_iter(self, runner: "Trainer", batch_idx: int, data_batch: Any = None, outputs: Any = None) -> None:
        if len(self._ends) < 2:
            self._ends.append(time.monotonic())
            if (seconds := self._ends[-1] - self._ends[0]) > self.slow_seconds:
                left = timedelta(seconds=round(seconds * (runner.max_iters - runner.iter - 1)))
                runner.logger.info(f"A step takes {seconds:.0f} s, so the rest will take about {left}.")


def read_curves(work_dir: Path) -> dict[str, dict[int, float]]:
    """Each logged value by step, over all the attempts at a run."""
    curves: dict[str, dict[int, float]] = defaultdict(dict)
    for log in sorted(work_dir.glob("*/vis_data/scalars.json")):
        for line in log.read_text().splitlines():
            with suppress(json.JSONDecodeError):  # A kill may have cut the last line short.
                row = json.loads(line)
                for name, value in row.items():
                    curves[name][row["step"]] = value
    return dict(curves)
