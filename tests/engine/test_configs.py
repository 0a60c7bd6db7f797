"""Every shipped fine-tuning config builds and trains, scaled down."""

import json
import math
import os

import cv2
import numpy as np
import pytest
import torch
from mmengine.hooks import Hook
from mmengine.registry import HOOKS

import dany_backbone as dany
from dany_backbone.cli import main
from dany_backbone.engine.config import SHIPPED, datasets_of, load_config, point_at_data
from dany_backbone.engine.runner import train
from dany_backbone.registry import DATASETS
from dany_backbone.weights.records import RECORDS
from support import load_from_hub, real_data

NAMES = sorted(
    f"{folder}/{path.stem}"
    for folder in ("depth", "segmentation", "multi_head")
    for path in (SHIPPED / folder).glob("*.py")
)
SMALL_HEAD = {"width": 32, "queries": 8, "attention_heads": 2, "encoder_layers": 1, "decoder_layers": 1, "points": 64}


def write(path, values):
    path.parent.mkdir(parents=True, exist_ok=True)
    cv2.imwrite(str(path), values)


def write_dataset(root, kind):
    """Noise, in a public set's own layout where the config reads that, else as a user's folder."""
    rng = np.random.default_rng(0)
    size = {"nyu": (480, 640), "kitti": (375, 1242)}.get(kind, (60, 90))
    for split, ade in (("train", "training"), ("val", "validation")):
        image = rng.integers(0, 255, (*size, 3), dtype=np.uint8)
        labels = np.ones(size, np.uint8)
        labels[:, 40:] = 2
        if kind == "ade20k":
            write(root / f"images/{ade}/a.jpg", image)
            write(root / f"annotations/{ade}/a.png", labels)
        elif kind == "cityscapes":
            write(root / f"leftImg8bit/{split}/ulm/ulm_1_leftImg8bit.png", image)
            labelled = np.where(labels == 1, 7, 26).astype(np.uint8)  # road, car
            labelled[:10] = 3  # out of the region of interest
            write(root / f"gtFine/{split}/ulm/ulm_1_gtFine_labelIds.png", labelled)
        else:
            write(root / f"{split}/images/{split}.jpg", image)
            if kind != "camvid":
                write(root / f"{split}/depth/{split}.png", rng.integers(1000, 5000, size, dtype=np.uint16))
            write(root / f"{split}/labels/{split}.png", labels)
    return str(root)


def scaled_down(name, encoder, work_dir, steps=1):
    config = load_config(name)
    assert config.model.pretrained in RECORDS
    frozen = config.model.get("encoder", {}).get("frozen_blocks") == -1
    config.model.update(pretrained=encoder, encoder={"frozen_blocks": -int(frozen), "taps": [0, 1, 2, 3]})
    config.model.heads.get("labels", {}).update(SMALL_HEAD)
    config.model.preprocessing.update(size=56)
    for dataset in datasets_of(config.train_dataloader):
        if "crop" in dataset:
            dataset.crop = (56, 70)
        else:
            dataset.augmentation.update(size=(56, 70), crop=None)
    config.merge_from_dict({"train_dataloader.batch_size": 2, "train_cfg.max_iters": steps, "work_dir": str(work_dir)})
    return config


@pytest.mark.parametrize("name", NAMES)
def test_config_takes_a_step(name, tiny_encoder, tmp_path):
    config = scaled_down(name, tiny_encoder, tmp_path / "run")
    kind = next((kind for kind in ("kitti", "ade20k", "cityscapes", "camvid") if kind in name), "nyu")
    point_at_data(config, write_dataset(tmp_path / "data", kind), {})
    scores = train(config)
    assert scores
    assert all(map(math.isfinite, scores.values()))
    assert set(dany.load(tmp_path / "run/model.safetensors").outputs) == set(config.model.heads)


def test_cityscapes_label_ids_become_its_classes(tmp_path):
    config = load_config("segmentation/mask2former_small_cityscapes")
    point_at_data(config, write_dataset(tmp_path, "cityscapes"), {})
    dataset = DATASETS.build(config.val_dataloader.dataset)
    sample, _ = dataset[0]
    assert [dataset.class_names[sample.labels[30, x]] for x in (0, 89)] == ["road", "car"]
    assert (sample.labels[:10] == -1).all()
    assert np.array_equal(sample.image, cv2.imread(sample.name)[..., ::-1])


def test_cityscapes_unpacked_zip_by_zip_reads_the_same_with_either_reader(tmp_path):
    write_dataset(tmp_path, "cityscapes")
    for name in ("leftImg8bit", "gtFine"):
        os.renames(tmp_path / name, tmp_path / f"{name}_trainvaltest" / name)

    def view(**options):
        config = load_config("segmentation/mask2former_small_cityscapes")
        config.train_dataloader.dataset.crop = (56, 70)
        point_at_data(config, str(tmp_path), options)
        return DATASETS.build(config.train_dataloader.dataset).draw(0, np.random.default_rng(0))

    assert {0, 13} & set(np.unique(view()["labels"]))
    np.testing.assert_equal(view(layout="cityscapes"), view())

    label = next(tmp_path.glob("*/gtFine/train/*/*.png"))
    label.write_bytes(b"damaged")
    with pytest.raises(dany.DanyError, match=f"{label.name}: cannot be read"):
        view()
    label.unlink()
    with pytest.raises(dany.DanyError, match=f"1 images have no label file, such as .*{label.name}"):
        view()


@pytest.mark.parametrize("classes", [2, 300])
def test_a_segmentation_recipe_trains_on_a_folder_of_ones_own(classes, tiny_encoder, toy_folder, tmp_path):
    config = scaled_down("segmentation/mask2former_small_cityscapes", tiny_encoder, tmp_path / "run")
    config.train_dataloader.dataset.crop = (56, 400)  # Wider than any view, so that each is padded.
    names = tuple(f"kind {number}" for number in range(classes))
    point_at_data(config, str(toy_folder), {"classes": names, "depth_scale": 1000})
    point_at_data(config, str(toy_folder), {})  # As when its saved config is run again with --data.
    view = DATASETS.build(config.train_dataloader.dataset).draw(0, np.random.default_rng(0))
    assert set(np.unique(view["labels"])) == {-1, 0, 1}
    assert "val/miou" in train(config)
    assert dany.load(tmp_path / "run/model.safetensors").class_names == names


def test_a_download_with_a_train_folder_is_not_taken_for_ones_own(tmp_path):
    write(tmp_path / "train/kitchen/rgb_00001.jpg", np.zeros((4, 4, 3), np.uint8))
    write(tmp_path / "train/kitchen/sync_depth_00001.png", np.ones((4, 4), np.uint16))
    write(tmp_path / "test/kitchen/rgb_00002.jpg", np.zeros((4, 4, 3), np.uint8))
    write(tmp_path / "test/kitchen/sync_depth_00002.png", np.ones((4, 4), np.uint16))
    config = load_config("depth/zoedepth_small_nyu")
    point_at_data(config, str(tmp_path), {})
    assert config.train_dataloader.dataset.layout == "nyuv2"


def test_the_published_schedule_is_torchs_one_cycle(tiny_encoder, tmp_path):
    seen = []

    @HOOKS.register_module(force=True)
    class Rates(Hook):
        def before_train_iter(self, runner, batch_idx, data_batch=None):
            groups = runner.optim_wrapper.optimizer.param_groups
            seen.append([groups[0]["lr"] / 1.61e-4, groups[-1]["lr"] * 50 / 1.61e-4, groups[0]["betas"][0]])

    config = scaled_down("depth/zoedepth_large_nyu", tiny_encoder, tmp_path / "run", steps=20)
    config.merge_from_dict({"custom_hooks": [{"type": "Rates"}], "train_dataloader.batch_size": 1})
    point_at_data(config, write_dataset(tmp_path / "data", "nyu"), {})
    train(config)

    optimiser = torch.optim.AdamW([torch.zeros(1)])
    # torch's cycle turns, and ends, one step before the shares of the run that it is given.
    cycle = torch.optim.lr_scheduler.OneCycleLR(optimiser, 1, 21, pct_start=15 / 21, div_factor=1, final_div_factor=1e4)
    for rate, encoder_rate, momentum in seen:
        group = optimiser.param_groups[0]
        assert (rate, encoder_rate) == pytest.approx([group["lr"]] * 2, abs=1e-3)
        assert momentum == pytest.approx(group["betas"][0], abs=2e-3)
        optimiser.step()
        cycle.step()


@pytest.mark.slow
def test_the_kitti_config_learns_from_real_lidar(tmp_path):
    load_from_hub("dinov2-small")
    config = scaled_down("depth/zoedepth_small_kitti", "dinov2-small", tmp_path / "run", steps=60)
    config.model.update(encoder={"frozen_blocks": -1}, preprocessing={"size": (70, 238)})
    config.train_dataloader.dataset.augmentation.size = (70, 238)
    config.optim_wrapper.optimizer.lr = 1e-3
    config.optim_wrapper.paramwise_cfg.lr_mult = None
    point_at_data(config, str(real_data("kitti", "drive")), {"val": str(real_data("kitti", "sparse"))})

    config.train_dataloader.dataset.augmentation.update(rotation=0, flip=0)
    source = DATASETS.build(config.train_dataloader.dataset)
    stored = cv2.imread(str(sorted(real_data("kitti", "drive", "depth").iterdir())[0]), -1)[-352:, 13:1229] / 256
    drawn = source.draw(0, np.random.default_rng(0))["depth"]
    assert np.array_equal(np.nan_to_num(drawn), np.where(stored < 80, stored, 0))

    untrained = config.copy()
    untrained.merge_from_dict({"train_cfg.max_iters": 1, "work_dir": str(tmp_path / "untrained")})
    assert train(config)["val/silog"] < 0.9 * train(untrained)["val/silog"]


def test_the_ade20k_config_scores_real_files_as_dany_eval_does(tiny_encoder, tmp_path, capsys):
    root = real_data("ade20k")
    config = scaled_down("segmentation/mask2former_small_ade20k", tiny_encoder, tmp_path / "run", steps=4)
    point_at_data(config, str(root), {})
    scores = train(config)
    arguments = ["--model", tmp_path / "run/model.safetensors", "--data", root, "--dataset", "ade20k"]
    assert main(["eval", *map(str, arguments), "--json", str(tmp_path / "scores.json")]) == 0
    ours = json.loads((tmp_path / "scores.json").read_text())["metrics"]
    assert 100 * ours["pixel_accuracy"] == pytest.approx(scores["val/aAcc"], abs=0.3)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["depth/zoe"], "These ship with the package: depth/"),
        (["depth/zoedepth_small_nyu"], "data/nyu: there is no such file or folder"),
        (["segmentation/mask2former_small_ade20k"], "is not laid out as ADE20KDataset expects"),
        (["depth/zoedepth_small_nyu", "--cfg-options", "lr"], "takes KEY=VALUE"),
        (["depth/zoedepth_small_nyu", "--cfg-options", "load_from=a.pth"], "model.pretrained"),
    ],
)
def test_mistakes_are_named(arguments, message, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    assert main(["train", *arguments]) == 1
    assert message in capsys.readouterr().err


@pytest.mark.parametrize(
    ("option", "message"),
    [
        ("max_iters=2", "reads no such entry. Did you mean train_cfg.max_iters?"),
        ("precison=fp32", "Did you mean precision?"),
        ("augmentation.size=56", "train_dataloader.dataset.augmentation.size"),
        ("train_dataloader.batchsize=1", "Did you mean batch_size?"),
        ("train_cfg.max_iter=2", "train_cfg.max_iter: StepLoop takes no max_iter"),
        ("model.encoder.frozen=3", "model.encoder.frozen: DepthAnythingViT takes no frozen"),
        ("train_dataloader.dataset.augmentation.flips=1", "augmentation.flips: Augmentation takes no flips"),
        ("optim_wrapper.optimizer.learning_rate=1", "optim_wrapper.optimizer.learning_rate: "),
        ("optim_wrapper.optimizer.type=AdamX", "names the type AdamX"),
    ],
)
def test_a_misspelt_option_is_named_rather_than_ignored(option, message, toy_config, tmp_path, capsys):
    toy_config(augmentation={"size": 56}).dump(tmp_path / "config.py")
    assert main(["train", str(tmp_path / "config.py"), "--cfg-options", option]) == 1
    assert message in capsys.readouterr().err


def test_a_total_batch_size_on_the_command_line_wins_over_the_configs_batch_size(toy_config, tmp_path, capsys):
    toy_config(steps=1, **{"train_dataloader.batch_size": 4}).dump(tmp_path / "config.py")
    assert main(["train", str(tmp_path / "config.py"), "--cfg-options", "train_dataloader.total_batch_size=3"]) == 0
    assert "1 steps of 3 images" in capsys.readouterr().out
