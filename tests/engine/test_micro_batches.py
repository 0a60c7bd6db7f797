"""A batch that does not fit in memory is taken in several passes, to the same result."""

from pathlib import Path

import pytest
import torch
from safetensors.torch import load_file
from torch import nn

from dany_backbone.engine import micro_batches
from dany_backbone.engine.fine_tuner import FineTuner
from dany_backbone.engine.micro_batches import activation_bytes, count_passes
from dany_backbone.engine.progress import read_curves
from dany_backbone.engine.runner import train
from support import THREE_HEADS


@pytest.mark.parametrize(
    ("counts", "at_once", "passes"),
    [([16], 99, 1), ([16], 16, 1), ([16], 7.9, 4), ([16], 0.2, 16), ([7], 6, 7), ([4, 8], 5, 4), ([3, 1], 1, 1)],
)
def test_passes_are_equal_and_keep_the_shares(counts, at_once, passes):
    assert count_passes(counts, at_once) == passes


@pytest.mark.parametrize("accumulated", [1, 2])
def test_a_small_memory_changes_neither_the_weights_nor_the_log(toy_config, monkeypatch, accumulated):
    seen, forward = [], FineTuner.forward
    monkeypatch.setattr(FineTuner, "forward", lambda self, x, **_: seen.append(len(x["image"])) or forward(self, x))

    def run(name):
        options = {"optimizer": {"type": "SGD", "lr": 0.02}, "accumulative_counts": accumulated}
        config = toy_config("disparity", steps=5, work_dir=name, optim_wrapper=options)
        seen.clear()
        train(config)
        folder = Path(config.work_dir)
        return load_file(folder / "model.safetensors"), read_curves(folder)["loss"]

    whole = run("whole")
    assert seen == [1] + [4 // accumulated] * 5
    monkeypatch.setattr(micro_batches, "CPU_BUDGET", 1)
    torch.testing.assert_close(run("parts"), whole, atol=1e-4, rtol=1e-3)
    assert seen == [1] * (1 + 5 * 4 // accumulated)


def test_activations_are_counted_once_and_without_the_weights():
    class Model(nn.Sequential):
        def forward(self, group):
            return super().forward(group["image"])

    model = Model(nn.Linear(10, 20), nn.Tanh(), nn.Linear(20, 5))
    model.data_preprocessor = type("Identity", (), {"cast_data": list})
    # The input, for the first layer; and tanh's output, for itself and for the second layer.
    assert activation_bytes(model, [{"image": torch.zeros(3, 10)}]) == 4 * 3 * (10 + 20)


def test_the_trial_leaves_batch_norm_as_it_was(tiny_encoder):
    model = FineTuner(tiny_encoder, {"labels": THREE_HEADS["labels"]}, {})
    assert any(isinstance(layer, nn.BatchNorm2d) for layer in model.modules())
    before = {name: tensor.clone() for name, tensor in model.state_dict().items()}
    group = {"image": torch.zeros(1, 56, 56, 3, dtype=torch.uint8), "labels": torch.ones(1, 56, 56)}
    activation_bytes(model, [group])
    torch.testing.assert_close(model.state_dict(), before, atol=0, rtol=0)
