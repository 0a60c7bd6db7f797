"""Hooks that save a run, and stop one that has gone wrong."""

import signal
import time
from typing import TYPE_CHECKING, Any

import torch
from mmengine.dist import all_reduce, get_comm_device
from mmengine.hooks import Hook

from ..errors import DanyError
from ..registry import HOOKS
from .batches import Batch

if TYPE_CHECKING:
    from .trainer import Trainer

STOP_SIGNALS = (signal.SIGINT, signal.SIGTERM)


@HOOKS.register_module()
class SaveHook(Hook):
    """Saves every `interval` steps or `minutes`, before each validation, and before leaving on SIGTERM or Ctrl-C."""

    priority = "VERY_LOW"

    def __init__(self, interval: int | None = None, minutes: float = 10.0) -> None:
        self.interval, self.minutes = interval, minutes
        self._stop_requested = self._save_due = False

    def before_train(self, runner: "Trainer") -> None:
        self._saved_at, self._saved_step = time.monotonic(), runner.iter
        for number in STOP_SIGNALS:
            runner.cleanup.callback(signal.signal, number, signal.signal(number, self._request_stop))

    def _request_stop(self, number: int, frame: Any) -> None:
        self._stop_requested = True

    def after_train_iter(self, runner: "Trainer", batch_idx: int, data_batch: Any = None, outputs: Any = None) -> None:
        step = runner.iter + 1
        self._save_due |= step == runner.max_iters or (self.interval is not None and step % self.interval == 0)
        self._save_due |= runner.val_loop is not None and step % runner.val_interval == 0
        self._save_due |= time.monotonic() - self._saved_at > 60 * self.minutes
        if not runner.optim_wrapper.should_update():
            return  # Half-accumulated gradients cannot be saved.
        wishes = torch.tensor([self._stop_requested, self._save_due], dtype=torch.uint8)
        if runner.distributed:
            all_reduce(wishes := wishes.to(get_comm_device()), "max")
        stop, save = wishes.tolist()
        if stop or save:
            runner.save(step)
            runner.logger.info(f"Saved step {step} to {runner.folder.model}")
            self._saved_at, self._saved_step, self._save_due = time.monotonic(), step, False
        if stop:
            _leave(runner)

    def after_val_iter(self, runner: "Trainer", batch_idx: int, data_batch: Any = None, outputs: Any = None) -> None:
        if self._stop_requested and runner.iter == self._saved_step:
            _leave(runner)


def _leave(runner: "Trainer") -> None:
    runner.logger.info("Stopped. The same command carries on from here.")
    raise KeyboardInterrupt


@HOOKS.register_module()
class HealthHook(Hook):
    """Stops a run whose loss is not finite, or whose output has collapsed to a constant, before that is saved."""

    def __init__(self, interval: int = 200) -> None:
        self.interval = interval

    def after_train_iter(self, runner: "Trainer", batch_idx: int, data_batch: Batch, outputs: Any = None) -> None:
        step = runner.iter + 1
        if not outputs["loss"].isfinite():
            raise DanyError(
                f"The loss is {outputs['loss']:.3g} at step {step}. Nothing from this step was saved. "
                "Lower the learning rate, or train with precision=fp32."
            )
        early = step < self.interval and step.bit_count() == 1
        if (early or step % self.interval == 0 or step == runner.max_iters) and (
            name := _constant_head(runner, data_batch)
        ):
            raise DanyError(
                f"The {name} head's output has collapsed to a constant by step {step}, and cannot recover. "
                "Lower the learning rate, and check the targets with `dany check-data`."
            )


@torch.no_grad()
def _constant_head(runner: "Trainer", batch: Batch) -> str | None:
    model = runner.module.eval()
    group = model.data_preprocessor.cast_data({key: values[:2] for key, values in batch[0].items()})
    with model.autocast(), runner.whole_model():
        features = model.features(group)
        size = [side * model.encoder.spec.strides[0] for side in features[0].shape[-2:]]
        predictions = {name: head(features, tuple(size)).flatten(2) for name, head in model.heads.items()}
    model.train()
    flat = (name for name, x in predictions.items() if (x.amax(2) - x.amin(2)).max() <= 1e-6 * x.abs().max())
    return next(flat, None)
