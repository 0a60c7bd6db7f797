import pickle
import shutil

import numpy as np
import pytest
from data_files import full, own_dataset, photo, ramp, save
from PIL import Image, ImageOps

from dany_backbone.data.datasets import open_dataset, train_and_val
from dany_backbone.errors import DanyError
from support import real_data


def test_a_folder_with_a_declared_unit_gives_metres(tmp_path):
    """https://github.com/isl-org/ZoeDepth/issues/29"""
    dataset = pickle.loads(pickle.dumps(open_dataset(own_dataset(tmp_path, ["a"]), depth_scale=1000)))
    sample = dataset[0]
    assert (dataset.outputs, sample.name, sample.image.shape) == (("depth",), "a", (6, 8, 3))
    assert sample.depth.dtype == np.float32 and (sample.depth == 2.5).all()


@pytest.mark.parametrize("name", ["rgb", "Color"])
def test_the_images_may_lie_where_rgbd_tools_put_them(tmp_path, name):
    (own_dataset(tmp_path) / "images").rename(tmp_path / name)
    assert open_dataset(tmp_path).names == ["a", "b", "c"]


def test_a_public_set_given_without_its_name_is_recognised(tmp_path):
    photo(tmp_path / "images/validation/ADE_val_1.jpg")
    save(tmp_path / "annotations/validation/ADE_val_1.png", full(1, np.uint8))
    with pytest.raises(DanyError, match="add --dataset ade20k"):
        open_dataset(tmp_path)


def test_the_held_out_split_is_what_training_never_saw(tmp_path):
    own_dataset(tmp_path, [f"frame{number}" for number in range(40)])
    train, _ = train_and_val(tmp_path)
    held = open_dataset(tmp_path, split="held-out", depth_scale=1000)
    assert 0 < len(held) == 40 - len(train) and set(held.names).isdisjoint(train.names)
    assert held[0].depth[0, 0] == 2.5


def test_the_unit_of_integers_is_never_guessed(tmp_path):
    with pytest.raises(DanyError, match=r"a\.png.*--depth-scale.*2\.5 m.*9\.77 m"):
        open_dataset(own_dataset(tmp_path))[0]
    for scale in (0, -1, float("nan"), float("inf")):
        with pytest.raises(DanyError, match="above 0"):
            open_dataset(tmp_path, depth_scale=scale)


def test_the_default_unit_is_for_integers_and_yields_to_a_given_one(tmp_path):
    photo(own_dataset(tmp_path, ["a"]) / "images/b.png")
    save(tmp_path / "depth/b.npy", full(3, np.float32))
    assert [s.depth[0, 0] for s in open_dataset(tmp_path, default_depth_scale=1000)] == [2.5, 3]
    assert [s.depth[0, 0] for s in open_dataset(tmp_path, default_depth_scale=1000, depth_scale=2)] == [1250, 1.5]


@pytest.mark.parametrize(
    ("name", "row"),
    [("a.png", np.uint16([0, 65535, 0, 0, 0, 0, 0, 2])), ("a.npy", [0, -1, np.nan, np.inf, 1e10, 1e300, 65504, 2])],
)
def test_holes_are_nan(tmp_path, name, row):
    photo(tmp_path / "images/a.png")
    save(tmp_path / "depth" / name, np.tile(row, (6, 1)))
    np.testing.assert_array_equal(open_dataset(tmp_path, depth_scale=1)[0].depth[0], [np.nan] * 7 + [2])


@pytest.mark.parametrize("kind", ["depth", "disparity"])
def test_sky_is_zero_disparity_only_where_there_is_no_label(tmp_path, kind):
    photo(tmp_path / "images/a.png")
    save(tmp_path / kind / "a.npy", np.tile(np.float32([0, 0, 1, 1] * 2), (6, 1)))
    save(tmp_path / "sky/a.png", np.tile(np.uint8([255, 0] * 4), (6, 1)))
    np.testing.assert_array_equal(open_dataset(tmp_path)[0].disparity[0, :4], [0, np.nan, 1, 1])


def test_pairing_ignores_case_accent_form_and_clutter(tmp_path):
    photo(tmp_path / "Images/day 1/IMG_1.v2.JPG")
    photo(tmp_path / "Images/cafe\u0301.png")
    save(tmp_path / "Depth/day 1/img_1.v2.TIFF", full(1, np.float32))
    save(tmp_path / "Depth/caf\u00e9.depth.npy", full(2, np.float32))
    for clutter in ("Images/._IMG_1.jpg", "Images/Thumbs.db", "Depth/.DS_Store", "Depth/notes.txt"):
        save(tmp_path / clutter, "x")
    dataset = open_dataset(tmp_path)
    assert {s.name: s.depth[0, 0] for s in dataset} == {"day 1/IMG_1.v2": 1, "cafe\u0301": 2}
    assert not dataset.missing


def test_unpaired_and_doubled_files(tmp_path):
    own_dataset(tmp_path, "abcd", labels=True)
    for lost in ("depth/a.png", "labels/a.png", "images/b.jpg", "labels/c.png"):
        (tmp_path / lost).unlink()
    dataset = open_dataset(tmp_path, depth_scale=1000)
    assert dataset.names == ["c", "d"] and (dataset[0].labels == -1).all()
    assert dataset.missing == [str(tmp_path / "depth/a.*"), str(tmp_path / "images/b.*")]
    photo(tmp_path / "images/c.png")
    with pytest.raises(DanyError, match="same stem"):
        open_dataset(tmp_path)


def test_labels_and_their_range(tmp_path):
    own_dataset(tmp_path, labels=True)
    save(tmp_path / "classes.txt", "road\ncar\ntraffic light\n")
    dataset = open_dataset(tmp_path, depth_scale=1000)
    assert dataset.class_names == ("road", "car", "traffic light")
    assert dataset[0].labels.dtype == np.int16 and dataset[0].labels[0].tolist() == [0, 0, 0, 0, 1, 1, 2, -1]
    with pytest.raises(DanyError, match=r"labels.a\.png: holds the label 2"):
        open_dataset(tmp_path, depth_scale=1000, classes="road, car")[0]


def test_255_is_a_class_when_there_are_that_many(tmp_path):
    photo(tmp_path / "images/a.png")
    save(tmp_path / "labels/a.png", np.tile(np.uint16([0, 255, 299, 65535]), (6, 2)))
    assert open_dataset(tmp_path, classes=[f"c{i}" for i in range(300)])[0].labels[0, :4].tolist() == [0, 255, 299, -1]


def turned_photo(root, tag, size, suffix=".png"):
    """A photo whose red channel is the depth that goes with its stored pixels."""
    stored = (ramp(size) * 8).astype(np.uint8)
    exif = Image.Exif()
    exif[0x0112] = tag
    return stored, exif, save(root / f"images/a{suffix}", np.dstack([stored] * 3), exif=exif)


@pytest.mark.parametrize("tag", [5, 6, 7, 8])
@pytest.mark.parametrize("made_on", ["stored", "shown"])
@pytest.mark.parametrize("suffix", [".png", ".tif"])
def test_depth_stays_on_a_turned_photo(tmp_path, tag, made_on, suffix):
    stored, _, path = turned_photo(tmp_path, tag, (6, 8), suffix)
    with Image.open(path) as picture:
        shown = np.asarray(ImageOps.exif_transpose(picture))[..., 0]
    save(tmp_path / "depth/a.npy", (stored if made_on == "stored" else shown).astype(np.float32))
    sample = open_dataset(tmp_path)[0]
    np.testing.assert_array_equal(sample.depth, shown)
    np.testing.assert_array_equal(sample.image[..., 0], shown)


@pytest.mark.parametrize(("tag", "size"), [(2, (6, 8)), (3, (6, 8)), (4, (6, 8)), (6, (6, 6))])
def test_a_turn_that_keeps_the_size_is_refused_unless_the_map_has_it_too(tmp_path, tag, size):
    stored, exif, _ = turned_photo(tmp_path, tag, size)
    save(tmp_path / "depth/a.png", stored.astype(np.uint16))
    with pytest.raises(DanyError, match="EXIF"):
        open_dataset(tmp_path, depth_scale=1)[0]
    save(tmp_path / "depth/a.png", stored.astype(np.uint16), exif=exif)
    sample = open_dataset(tmp_path, depth_scale=1)[0]
    np.testing.assert_array_equal(sample.depth, sample.image[..., 0])


@pytest.mark.parametrize("form", ["{split}/{kind}", "{kind}/{split}"])
def test_the_users_own_split_is_kept(tmp_path, form):
    for split, names in (("train", "ab"), ("Validation", "c")):
        for name in names:
            photo(tmp_path / form.format(split=split, kind="images") / f"{name}.png")
            save(tmp_path / form.format(split=split, kind="depth") / f"{name}.npy", ramp())
    assert [part.names for part in train_and_val(tmp_path)] == [["a", "b"], ["c"]]
    assert open_dataset(tmp_path).names == ["c"]
    with pytest.raises(DanyError, match="no test/"):
        open_dataset(tmp_path, split="test")


@pytest.mark.parametrize("names", ["ab", "xy", "abc", "pqr"])
def test_the_smallest_sets_can_be_split(tmp_path, names):
    train, val = train_and_val(own_dataset(tmp_path, names))
    assert train.names and val.names and sorted(train.names + val.names) == list(names)


def test_one_image_cannot_be_split(tmp_path):
    with pytest.raises(DanyError, match="two different images"):
        train_and_val(own_dataset(tmp_path, "a"))


def test_the_split_survives_new_files_and_keeps_copies_together(tmp_path):
    train, val = train_and_val(own_dataset(tmp_path, map(str, range(100))))
    assert 4 <= len(val) <= 18
    own_dataset(tmp_path, map(str, range(100, 150)))
    for index in range(100, 110):
        shutil.copy(val.entries[0].image, tmp_path / f"images/{index}.jpg")
    new_train, new_val = train_and_val(tmp_path)
    assert set(train.names) < set(new_train.names)
    assert {*val.names, *map(str, range(100, 110))} <= set(new_val.names)


def test_real_folders():
    train, val = train_and_val(real_data("nyuv2"), depth_scale=1000)
    assert (len(train), len(val), train.outputs) == (795, 334, ("depth", "labels"))
    np.testing.assert_allclose(val[0].depth, np.asarray(Image.open(val.entries[0].depth)) / 1000, rtol=1e-6)
    assert [len(part) for part in train_and_val(real_data("camvid"))] == [367, 101]
