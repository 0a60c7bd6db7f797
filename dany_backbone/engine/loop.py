"""The training loop, over batches that are addressed by step."""

import signal
from typing import TYPE_CHECKING, Any

import cv2
import numpy as np
import torch
from mmengine.runner import IterBasedTrainLoop
from torch.utils.data import DataLoader

from ..errors import DanyError
from .batches import Batch, Batches
from .hooks import STOP_SIGNALS
from .micro_batches import in_passes

if TYPE_CHECKING:
    from .trainer import Trainer


class StepLoop(IterBasedTrainLoop):
    """Runs steps `first` to `max_iters`, each in `passes` parts, validating every `val_interval` and at the end."""

    def __init__(
        self,
        runner: "Trainer",
        batches: Batches,
        workers: int,
        passes: int,
        first: int,
        max_iters: int,
        val_interval: int = 0,
    ) -> None:
        self._batches, self._workers, self._passes = batches, workers, passes
        super().__init__(runner, self._loader(range(max_iters)), max_iters, val_interval=val_interval or max_iters)
        self._iter = first

    def _loader(self, steps: range) -> DataLoader:
        return DataLoader(
            self._batches,
            batch_size=None,
            sampler=steps,
            num_workers=self._workers,
            pin_memory=torch.cuda.is_available(),
            worker_init_fn=start_worker,
        )

    def run(self) -> Any:
        runner = self.runner
        # The optimiser counts passes, where the runner has told it of steps.
        runner.optim_wrapper.initialize_count_status(
            runner.model, self._iter * self._passes, self._max_iters * self._passes
        )
        runner.call_hook("before_train")
        runner.call_hook("before_train_epoch")
        runner.model.train()
        for batch in self._loader(range(self._iter, self._max_iters)):
            if isinstance(batch, DanyError):
                raise batch
            # Seeding each step leaves no random state to save.
            torch.manual_seed(np.random.SeedSequence((runner.seed, runner.rank, self._iter)).generate_state(1)[0])
            self.run_iter(batch)
            if self._iter % self.val_interval == 0 and self._iter < self._max_iters and runner.val_loop:
                runner.val_loop.run()
                runner.model.train()
            if self.stop_training:
                break
        runner.scores = runner.val_loop.run() if runner.val_loop else {}
        runner.call_hook("after_train_epoch")
        runner.call_hook("after_train")
        return runner.model

    def run_iter(self, data_batch: Batch) -> None:
        runner = self.runner
        runner.call_hook("before_train_iter", batch_idx=self._iter, data_batch=data_batch)
        parts = [runner.model.train_step(part, runner.optim_wrapper) for part in in_passes(data_batch, self._passes)]
        outputs = {name: sum(part[name].detach() for part in parts) / len(parts) for name in parts[0]}
        runner.call_hook("after_train_iter", batch_idx=self._iter, data_batch=data_batch, outputs=outputs)
        self._iter += 1


def start_worker(worker: int) -> None:
    cv2.setNumThreads(0)
    # Signals reach the whole process group, and the trainer needs one more batch to stop at a step's end.
    for number in STOP_SIGNALS:
        signal.signal(number, signal.SIG_IGN)
