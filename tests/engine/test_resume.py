import os
import shutil
import signal
from pathlib import Path

import pytest
import torch
from mmengine.hooks import Hook
from mmengine.registry import HOOKS
from safetensors.torch import load_file

from dany_backbone import DanyError, DepthAnythingViT, Network
from dany_backbone.engine import work_folder
from dany_backbone.engine.config import load_config
from dany_backbone.engine.datasets import Samples
from dany_backbone.engine.runner import train
from dany_backbone.inference.preprocessing import Preprocessing
from dany_backbone.weights.checkpoint import Checkpoint, save_checkpoint
from support import Marker


@HOOKS.register_module(force=True)
class SignalAt(Hook):
    def __init__(self, step, number=signal.SIGTERM.value):
        self.step, self.number = step, number

    def before_train_iter(self, runner, batch_idx, data_batch=None):
        if runner.iter + 1 == self.step:
            os.kill(os.getpid(), self.number)


@HOOKS.register_module(force=True)
class SaveAtStart(Hook):
    def before_train(self, runner):
        runner.save(runner.iter)


def state_of(config):
    return load_file(Path(config.work_dir) / "state.safetensors")


def stop_at(config, step, **options):
    stopping = config.copy()
    stopping.custom_hooks = [{"type": "SignalAt", "step": step, **options}]
    with pytest.raises(KeyboardInterrupt):
        train(stopping)


@pytest.mark.parametrize(
    ("number", "options"),
    [
        (signal.SIGTERM, {"model.encoder.drop_path_rate": 0.3, "train_dataloader.dataset.augmentation.colour": 0.5}),
        (signal.SIGINT, {"optim_wrapper.optimizer.type": "dany_backbone.Muon"}),
        (signal.SIGINT, {"model.encoder.frozen_blocks": -1, "train_dataloader.cached_views": 2}),
        (signal.SIGTERM, {"optim_wrapper.accumulative_counts": 2, "train_dataloader.num_workers": 1}),
        (signal.SIGTERM, {"optim_wrapper.accumulative_counts": 2, "train_dataloader.micro_batch_size": 1}),
    ],
)
def test_a_stopped_run_carries_on_bit_for_bit(toy_config, number, options):
    unbroken, broken = (toy_config("depth", "labels", steps=8, work_dir=name, **options) for name in "ab")
    scores = train(unbroken)
    handler = signal.getsignal(number)
    stop_at(broken, 3, number=number.value)
    assert signal.getsignal(number) is handler
    assert not torch.equal(*(state_of(c)["network.heads.depth.bottleneck.bias"] for c in (unbroken, broken)))
    assert train(broken) == scores
    torch.testing.assert_close(state_of(broken), state_of(unbroken), atol=0, rtol=0)


def test_a_stop_during_validation_leaves_at_once_with_everything_saved(toy_config):
    validated = []

    @HOOKS.register_module(force=True)
    class SignalInValidation(Hook):
        def before_val_iter(self, runner, batch_idx, data_batch=None):
            validated.append(batch_idx)
            os.kill(os.getpid(), signal.SIGTERM)

    config = toy_config(custom_hooks=[{"type": "SignalInValidation"}], **{"train_cfg.val_interval": 2})
    config.val_dataloader.num_workers = 1
    with pytest.raises(KeyboardInterrupt):
        train(config)
    assert validated == [0]
    assert state_of(config)["optimiser.encoder.cls_token.step"] == 2


def test_resuming_reads_none_of_the_skipped_data(toy_config, monkeypatch):
    """https://github.com/open-mmlab/mmsegmentation/issues/3671"""
    config = toy_config(steps=100_002)
    save = work_folder.WorkFolder.save
    with monkeypatch.context() as patch:
        patch.setattr(
            work_folder.WorkFolder, "save", lambda self, model, optim, step: save(self, model, optim, 100_000)
        )
        stop_at(config, 1)
    draws, draw = [], Samples.draw
    monkeypatch.setattr(Samples, "draw", lambda self, index, rng: draws.append(index) or draw(self, index, rng))
    train(config)
    assert len(draws) == 1 + 2 * 4  # One to judge the memory by, and two steps.


def test_a_used_folder_is_never_overwritten_by_another_run(toy_config):
    config = toy_config()
    scores = train(config)
    before = state_of(config)
    assert train(config) == scores
    with pytest.raises(DanyError, match=r"train_cfg.max_iters was 4, and is now 6"):
        train(toy_config(steps=6))
    with pytest.raises(DanyError, match="another architecture"):
        train(toy_config("disparity", steps=6), resume=True)
    torch.testing.assert_close(state_of(config), before, atol=0, rtol=0)

    train(toy_config(steps=6), resume=True)
    assert state_of(config)["optimiser.encoder.cls_token.step"] == 6

    state = Path(config.work_dir) / "state.safetensors"
    state.write_bytes(state.read_bytes()[:1000])
    with pytest.raises(DanyError, match=r"state\.safetensors: is damaged"):
        train(config)
    state.unlink()
    with pytest.raises(DanyError, match="no state to resume from"):
        train(config)


def test_the_saved_config_is_the_same_run(toy_config):
    config = toy_config()
    scores = train(config)
    assert train(load_config(str(next(Path(config.work_dir).glob("*/vis_data/config.py"))))) == scores


def test_two_runs_cannot_share_a_folder(toy_config):
    config = toy_config()
    with work_folder.WorkFolder(Path(config.work_dir), {}).claimed(), pytest.raises(DanyError, match="another run"):
        train(config)


def test_a_full_disk_keeps_the_last_good_state(toy_config):
    resource = pytest.importorskip("resource")
    config = toy_config()
    stop_at(config, 2)
    before = state_of(config)
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (1_000_000, limits[1]))
    try:
        with pytest.raises(DanyError, match=r"state\.safetensors: cannot be written"):
            train(config)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    torch.testing.assert_close(state_of(config), before, atol=0, rtol=0)
    assert not list(Path(config.work_dir).glob(".[pt]*"))


def test_a_disk_that_fills_under_the_log_is_named(toy_config, full_device):
    @HOOKS.register_module(force=True)
    class FillDisk(Hook):
        def before_train_iter(self, runner, batch_idx, data_batch=None):
            if runner.iter == 2:
                Path(runner.log_dir, "vis_data/scalars.json").symlink_to(full_device)

    config = toy_config(custom_hooks=[{"type": "FillDisk"}], **{"default_hooks.checkpoint.interval": 2})
    with pytest.raises(DanyError, match="run: cannot be written: No space left on device"):
        train(config)
    assert state_of(config)["optimiser.encoder.cls_token.step"] == 2


def test_a_pickle_in_place_of_the_state_is_never_run(toy_config, tmp_path):
    (tmp_path / "run").mkdir()
    torch.save(Marker(tmp_path / "ran"), tmp_path / "run/state.safetensors")
    with pytest.raises(DanyError, match="is not a training state"):
        train(toy_config(), resume=True)
    assert not (tmp_path / "ran").exists()


def narrow_run(toy_config, tmp_path, steps):
    encoder = DepthAnythingViT({"width": 8, "depth": 4, "heads": 1})
    save_checkpoint(tmp_path / "start.safetensors", Checkpoint(Network(encoder, {}), Preprocessing(56)))
    head = {"type": "dpt", "width": 4, "projections": [4] * 4, "full_resolution": False}
    model = {
        "pretrained": str(tmp_path / "start.safetensors"),
        "encoder": {"frozen_blocks": 3},
        "heads.disparity": head,
    }
    options = {f"model.{key}": value for key, value in model.items()}
    return toy_config("disparity", steps=steps, **options, **{"optim_wrapper.optimizer.type": "dany_backbone.Muon"})


def test_a_state_of_format_1_still_resumes_whole(toy_config, tmp_path):
    """The file was saved at step 2. With nothing left to train, the run saves again what it restored."""
    stored = Path(__file__).with_name("state_format_1.safetensors")
    (tmp_path / "run").mkdir()
    shutil.copy(stored, tmp_path / "run/state.safetensors")
    config = narrow_run(toy_config, tmp_path, steps=2)
    config.custom_hooks = [{"type": "SaveAtStart"}]
    train(config, resume=True)
    assert (tmp_path / "run/state.safetensors").read_bytes() != stored.read_bytes()
    torch.testing.assert_close(state_of(config), load_file(stored), atol=0, rtol=0)
