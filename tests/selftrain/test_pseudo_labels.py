"""Stored pseudo-labels: their values, their format, and what they refuse."""

import contextlib
import json
import shutil
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import dany_backbone as dany
from dany_backbone.engine.selftrain_sources import Unlabelled
from dany_backbone.engine.stages import Stages
from dany_backbone.errors import DanyError
from dany_backbone.selftrain.codec import decode, encode
from dany_backbone.selftrain.store import LabelStore
from support import mutations

FORMAT_1 = Path(__file__).parent / "format_1"


@pytest.fixture
def label(recipe, tiny_model):
    teacher = tiny_model()

    def run(**overrides):
        stages = Stages(recipe(**{"pseudo_labels.teacher": teacher, **overrides}))
        stages.run("pseudo-labels")
        return LabelStore(stages.labels)

    return run


@pytest.fixture
def photos(toy, tmp_path):
    return Path(shutil.copytree(toy / "photos", tmp_path / "photos"))


def test_a_store_of_format_1_still_opens():
    """Never write this fixture again: it stands for the stores that users have."""
    store = LabelStore(FORMAT_1 / "labels")
    assert (store.teacher, len(store.pool), store.pending()) == ("ramp", 3, [])
    ramp = np.linspace(0, 1, 14 * 21).reshape(14, 21)
    for index, expected in ((0, ramp), (2, 1 - ramp)):  # A file, and a member of a tar shard.
        disparity, checksum = store.read(index)
        assert np.abs(disparity - expected).max() <= 0.51 / 4095
        assert checksum == store.pool.read(index).checksum
    assert store.read(1) is None
    assert list(store.unreadable()) == ["broken.png: is damaged, or is not an image."]


@pytest.mark.parametrize("seed", range(10))
def test_any_map_comes_back_within_half_a_level(seed):
    rng = np.random.default_rng(seed)
    unit = rng.random(rng.integers(2, 40, 2)).round(seed)  # Seed 0 gives the steepest steps that there are.
    unit[0, :2] = 0, 1
    assert np.abs(decode(encode(np.float32(unit * 10.0 ** (seed - 5)))) - unit).max() <= 0.51 / 4095
    assert not decode(encode(np.full((3, 1), seed, np.float32))).any()


def test_damaged_maps_are_refused_or_unchanged():
    rng = np.random.default_rng(0)
    whole = encode(rng.random((9, 14)))
    for position in range(len(whole)):
        changed = bytearray(whole)
        changed[position] ^= 1 << rng.integers(8)
        with contextlib.suppress(ValueError):
            assert np.array_equal(decode(bytes(changed)), decode(whole))
        with pytest.raises(ValueError, match="a map"):
            decode(whole[:position])


def test_a_newer_format_asks_for_an_upgrade(tmp_path):
    (tmp_path / "labels.json").write_text(json.dumps({"format_version": 2}))
    with pytest.raises(DanyError, match=r"format version 2.*Upgrade"):
        LabelStore(tmp_path)


@pytest.mark.parametrize("output", ["disparity", "depth"])
def test_labels_are_what_the_teacher_predicts_for_the_clean_image(output, label, tiny_model, toy):
    teacher = tiny_model({output: {"type": "dpt", "max_depth": 10 if output == "depth" else None}}, width=64)
    store = label(**{"pseudo_labels.teacher": teacher})
    for index in (0, 9, 15):
        prediction = dany.load(teacher).predict(toy / f"photos/{index:02}.png")
        expected = prediction.disparity if output == "disparity" else 1 / prediction.depth
        assert np.abs(store.read(index)[0] - (expected - expected.min()) / np.ptp(expected)).max() < 1e-3


def test_only_missing_shards_are_made_again(label):
    store = label()
    content, stamp = store.path_of(0).read_bytes(), store.path_of(1).stat().st_mtime_ns
    store.path_of(0).unlink()
    label()
    assert (store.path_of(0).read_bytes(), store.path_of(1).stat().st_mtime_ns) == (content, stamp)


def test_labels_are_never_mixed_with_those_of_another_teacher_size_or_folder(label, tiny_model, photos):
    store = label()
    store.path_of(1).unlink()
    other = {"pseudo_labels.teacher": tiny_model(seed=1)}
    changes = {"another teacher": other, "size 56": {"augmentation.size": 70}, "other images": {"unlabelled": [photos]}}
    for cause, change in changes.items():
        with pytest.raises(DanyError, match=cause):
            label(**change)
    shutil.copy(label(work_dir="other", **other).path_of(1), store.path_of(1))
    with pytest.raises(DanyError, match=r"shard-000001\.safetensors: .*another teacher"):
        store.read(8)


def test_a_damaged_shard_is_named(label):
    store, rng = label(), np.random.default_rng(0)
    whole = store.path_of(0).read_bytes()
    store.path_of(0).write_bytes(whole[:-100])
    with pytest.raises(DanyError, match=r"shard-000000\.safetensors: cannot be used"):
        label()
    for _ in range(200):
        content = bytearray(whole)
        content[rng.integers(600)] = rng.integers(256)
        store.path_of(0).write_bytes(content)
        try:
            assert all(found is None or found[0].shape == (56, 56) for found in map(store.read, range(8)))
        except DanyError as error:
            assert "shard-000000" in str(error)


def test_unreadable_and_replaced_images_are_skipped_and_counted(label, photos, capsys):
    (photos / "01.png").write_text("<html>")
    (photos / "02.png").write_bytes(b"")
    Image.new("RGB", (600, 1)).save(photos / "03.png")
    store = label(unlabelled=[photos])
    assert "13 images have pseudo-labels; 3 were unreadable" in capsys.readouterr().out
    shutil.copy(photos / "00.png", photos / "04.png")
    source = Unlabelled(store.folder, {"size": 56}, fingerprint=store.fingerprint)
    skipped = [source.draw(index, np.random.default_rng(index))["skipped"] > 0 for index in range(16)]
    assert np.flatnonzero(skipped).tolist() == [1, 2, 3, 4]

    shutil.rmtree(photos)
    with pytest.raises(DanyError, match="in a row cannot be used"):
        source.draw(0, np.random.default_rng(0))


def test_a_list_of_wrong_paths_fails_and_works_once_it_is_put_right(label, photos):
    (listed := photos / "list.txt").write_text("elsewhere/00.png\n")
    with pytest.raises(DanyError, match=r"None of the 1 .*elsewhere/00\.png"):
        label(unlabelled=[listed])
    listed.write_text("00.png\n01.png\n")
    assert label(unlabelled=[listed]).read(1) is not None


def test_a_shard_whose_images_were_all_away_is_tried_again(label, photos):
    (listed := photos / "list.txt").write_text("00.png\n" * 8 + "disk/01.png\n" * 8)
    assert label(unlabelled=[listed]).read(8) is None
    (photos / "disk").symlink_to(photos)
    assert label(unlabelled=[listed]).read(8) is not None


@pytest.mark.parametrize("name", ["index.offsets", "index.records", "index.json", "labels.json"])
def test_a_store_that_was_copied_in_part_is_refused(name, tmp_path):
    folder = shutil.copytree(FORMAT_1 / "labels", tmp_path / "labels")
    (folder / name).write_bytes((folder / name).read_bytes()[:-4])
    with pytest.raises(DanyError, match=name):
        LabelStore(folder)


@pytest.mark.parametrize(
    "name", ["index.offsets", "index.records", "index.json", "labels.json", "shard-000000.safetensors"]
)
def test_a_damaged_store_gives_labels_or_a_message(tmp_path, name):
    folder = shutil.copytree(FORMAT_1, tmp_path / "copy") / "labels"
    refused = 0
    for content in mutations((folder / name).read_bytes(), 300):
        (folder / name).write_bytes(content)
        try:
            store = LabelStore(folder)
            for index in range(min(len(store.pool), 5)):
                if label := store.read(index):
                    assert label[0].ndim == store.pool.read(index).image.ndim - 1
            assert all(isinstance(reason, str) for reason in store.unreadable())
        except DanyError:
            refused += 1
    assert refused > 50
