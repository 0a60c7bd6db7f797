import json
import runpy
import shutil
from pathlib import Path
from types import SimpleNamespace

import cv2
import numpy as np
import pytest
import torch
from safetensors.torch import load_file
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

import dany_backbone as dany
from dany_backbone.cli import main
from dany_backbone.engine import progress
from dany_backbone.engine.runner import train
from dany_backbone.weights.checkpoint import save_checkpoint
from dany_backbone.weights.loading import read_model


def model_file(config):
    return Path(config.work_dir) / "model.safetensors"


def log_of(config):
    return "".join(path.read_text() for path in Path(config.work_dir).glob("*/*.log"))


def test_three_heads_learn_together_and_the_checkpoint_scores_as_validation_did(toy_config, toy_folder, tmp_path):
    config = toy_config("depth", "disparity", "labels", steps=80)
    scores = train(config)
    # The best constant depth has delta1 0.74, and the best constant class mIoU 0.37.
    assert scores["val/delta1"] > 0.85
    assert scores["val/relative_delta1"] > 0.85
    assert scores["val/miou"] > 0.7

    result = dany.load(model_file(config)).predict(toy_folder / "val/images/val0.png")
    assert result.class_names == ("wall", "box")
    assert result.depth.shape == result.disparity.shape == result.labels.shape == (56, 84)
    arguments = [
        "--model",
        model_file(config),
        "--data",
        toy_folder,
        "--depth-scale",
        1000,
        "--json",
        tmp_path / "s.json",
    ]
    assert main(["eval", *map(str, arguments)]) == 0
    evaluated = json.loads((tmp_path / "s.json").read_text())["metrics"]
    for name in ("abs_rel", "relative_abs_rel", "miou"):
        assert evaluated[name] == pytest.approx(scores[f"val/{name}"], abs=1e-5)

    assert f"The encoder starts from {config.model.pretrained}" in log_of(config)
    assert "eta:" in log_of(config)
    events = EventAccumulator(str(next(Path(config.work_dir).glob("*/vis_data")))).Reload()
    assert {"depth.loss_silog", "val/delta1"} <= set(events.Tags()["scalars"])


def test_datasets_with_different_targets_each_teach_their_own_head(toy_config, toy_folder, tmp_path):
    config = toy_config("depth", "labels", steps=2)
    whole = config.train_dataloader.dataset
    config.train_dataloader.dataset = []
    for dropped, share in (("labels", 3), ("depth", 1)):
        shutil.copytree(toy_folder, tmp_path / dropped, ignore=shutil.ignore_patterns(dropped))
        config.train_dataloader.dataset.append({**whole, "path": str(tmp_path / dropped), "share": share})
    assert {"val/delta1", "val/miou"} <= train(config).keys()
    moments = load_file(Path(config.work_dir) / "state.safetensors")
    assert moments["optimiser.heads.depth.distribution.out.weight.exp_avg"].any()
    assert all(x.any() for name, x in moments.items() if name.endswith("query_decoder.queries.exp_avg"))

    config.train_dataloader.dataset.pop()
    config.work_dir += "2"
    with pytest.raises(dany.DanyError, match="has a labels head, but the training data has no labels"):
        train(config)


def test_cached_features_train_as_the_frozen_encoder_does(toy_config, tiny_encoder):
    def run(views):
        options = {"model.encoder.frozen_blocks": -1, "train_dataloader.dataset.augmentation.flip": 0}
        config = toy_config(steps=6, work_dir=f"views{views}", **options, **{"train_dataloader.cached_views": views})
        return train(config)["val/abs_rel"], load_file(model_file(config))

    (cached_error, cached), (plain_error, _) = run(1), run(0)
    assert cached_error == pytest.approx(plain_error, rel=1e-2)
    assert all(torch.equal(cached[name], tensor) for name, tensor in load_file(tiny_encoder).items())


def test_accumulated_steps_equal_one_large_batch(toy_config):
    def weights(counts):
        options = {"optim_wrapper.accumulative_counts": counts, "optim_wrapper.optimizer": {"type": "SGD", "lr": 0.1}}
        config = toy_config("disparity", steps=counts, work_dir=f"by{counts}", param_scheduler=[], **options)
        train(config)
        return load_file(model_file(config))

    torch.testing.assert_close(weights(2), weights(1), atol=1e-5, rtol=1e-4)


def test_a_slow_run_says_early_how_long_it_will_take(toy_config, monkeypatch):
    monkeypatch.setattr(progress, "time", SimpleNamespace(monotonic=iter([100.0, 4100.0]).__next__))
    train(config := toy_config(steps=4))
    assert "A step takes 4000 s, so the rest will take about 2:13:20." in log_of(config)


def test_bfloat16_stays_close_to_float32(toy_config):
    errors = [train(toy_config(steps=6, work_dir=name, precision=name))["val/abs_rel"] for name in ("bf16", "fp32")]
    assert errors[0] != errors[1]
    assert errors[0] == pytest.approx(errors[1], rel=0.1)


def test_empty_labels_are_counted_and_do_no_harm(toy_config, toy_folder, tmp_path):
    """https://github.com/isl-org/ZoeDepth/issues/54"""
    shutil.copytree(toy_folder, tmp_path / "holes")
    for index in range(9):
        cv2.imwrite(str(tmp_path / f"holes/train/depth/train{index}.png"), np.zeros((56, 84), np.uint16))
    options = {"train_dataloader.dataset.path": str(tmp_path / "holes"), "default_hooks.logger.interval": 12}
    config = toy_config(steps=12, **options, **{"train_dataloader.batch_size": 1})
    assert np.isfinite(train(config)["val/abs_rel"])
    assert "depth.empty: 0.7500" in log_of(config)


def test_a_collapsed_output_stops_the_run_within_a_few_steps(toy_config):
    """https://github.com/isl-org/ZoeDepth/issues/42"""
    config = toy_config("disparity", steps=2)
    train(config)
    dead = read_model(model_file(config))
    torch.nn.init.constant_(dead.network.heads["disparity"].decoder.value.bias, -1e3)
    save_checkpoint(model_file(config), dead)
    again = toy_config("disparity", steps=50, work_dir="again", **{"model.pretrained": str(model_file(config))})
    with pytest.raises(dany.DanyError, match="disparity head's output has collapsed to a constant by step 1"):
        train(again)
    assert not model_file(again).exists()


def test_a_loss_that_is_not_finite_never_reaches_a_checkpoint(toy_config):
    config = toy_config(steps=30, **{"optim_wrapper.optimizer.lr": 1e20, "default_hooks.health.interval": 1000})
    with pytest.raises(dany.DanyError, match=r"loss is nan|no longer finite|collapsed"):
        train(config)
    assert not model_file(config).exists()


def test_a_zoedepth_head_inherits_the_relative_models_decoder(toy_config):
    first = toy_config("disparity", steps=2)
    train(first)
    options = {"model.pretrained": str(model_file(first)), "optim_wrapper.optimizer.lr": 0.0}
    second = toy_config(steps=2, work_dir="second", **options, **{"model.inherit.depth": "disparity"})
    train(second)
    before, after = load_file(model_file(first)), load_file(model_file(second))
    assert all(torch.equal(tensor, after[name.replace("disparity", "depth")]) for name, tensor in before.items())


def test_a_folder_alone_is_enough(tiny_encoder, toy_folder, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    arguments = ["train", "--data", str(toy_folder / "train"), "--model", tiny_encoder]
    assert main(arguments) == 1
    assert "--depth-scale" in capsys.readouterr().err
    assert main([*arguments, "--depth-scale", "1000", "--cfg-options", "train_cfg.max_iters=2"]) == 0
    assert dany.load("work_dirs/train/model.safetensors").outputs == ("depth", "labels")


def test_the_test_tool_repeats_the_runs_scores(toy_config, tmp_path, monkeypatch, capsys):
    config = toy_config("depth", "labels", steps=2)
    scores = train(config)
    config.dump(tmp_path / "config.py")
    capsys.readouterr()
    monkeypatch.setattr("sys.argv", ["test.py", str(tmp_path / "config.py"), str(model_file(config))])
    runpy.run_path(str(Path(__file__).parents[2] / "tools/test.py"), run_name="__main__")
    assert capsys.readouterr().out.splitlines() == [f"{name}: {value:.4f}" for name, value in scores.items()]
