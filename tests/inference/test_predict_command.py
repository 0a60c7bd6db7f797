import os
import shutil
from pathlib import Path

import cv2
import numpy as np
import pytest
from filelock import FileLock
from plyfile import PlyData

from dany_backbone.inference.ledger import NAME


def red(path):
    return np.load(path).round()


def test_default_files(predict, echo, noise, listing, tmp_path):
    noise(Path("my.photo.png"))
    assert predict(echo(), "my.photo.png") == 0
    assert listing(tmp_path / "out") == [
        f"my.photo.{output}.{ending}"
        for output in ("depth", "disparity", "labels")
        for ending in ("npy", "preview.png")
    ]


@pytest.mark.parametrize(
    ("inputs", "stems"),
    [
        (["in"], ["a", "deep/b", "deep/er/c"]),
        (["in/**/*.png"], ["a", "deep/er/c"]),
        (["in/**"], ["a", "deep/b", "deep/er/c"]),
        (["in/d*"], ["deep/b", "deep/er/c"]),
        (["in/deep/er/c.png", "in/a.png", "in/../in/a.png"], ["a", "c"]),
        (["in/deep/er", "other [1]"], ["er/c", "other [1]/a"]),
        (["in/a.png", "other [1]/a.png"], ["in/a", "other [1]/a"]),
    ],
)
def test_inputs_are_mirrored(predict, echo, noise, listing, tmp_path, inputs, stems):
    for name in (
        "in/a.png",
        "in/deep/b.BMP",
        "in/deep/er/c.png",
        "in/.hidden.png",
        "in/__MACOSX/d.png",
        "other [1]/a.png",
    ):
        noise(Path(name))
    assert predict(echo("disparity"), *inputs, "--format", "npy") == 0
    assert listing(tmp_path / "out") == [f"{stem}.disparity.npy" for stem in stems]


@pytest.mark.parametrize("name", ["npy", "png"])
def test_a_full_disk_stops_the_job_at_once(predict, echo, noise, full_disk, capsys, name):
    for number in range(40):
        noise(Path(f"in/{number}.png"), size=(20 + number, 300))
    full_disk("inference.formats")
    assert predict(model := echo("disparity"), "in", "--format", name) == 1
    assert capsys.readouterr().err.count("No space left on device") == 1
    assert len(model.network.batches) < 20


def test_equal_stems_never_overwrite_each_other(predict, echo, noise):
    names = {"in/a.bmp": "a.bmp", "in/a.png": "a.png", "in/A.tif": "A.tif", "x/b.png": "b", "y/b.png": "b~2"}
    images = {name: noise(Path(name), seed=seed) for seed, name in enumerate(names)}
    for given in ("in", "x", "y", "y", "x"):
        assert predict(echo("disparity"), given, "--format", "npy") == 0
    assert len(list(Path("out").glob("*.npy"))) == 5
    for name, stem in names.items():
        assert np.array_equal(red(f"out/{stem}.disparity.npy"), images[name][..., 0])


def test_writing_beside_the_inputs_harms_none_and_takes_in_no_results(predict, echo, noise, listing, tmp_path):
    noise(Path("in/a.png"))
    noise(Path("in/a.depth.png"), seed=1)
    np.save("in/a~2.depth.npy", np.arange(3))
    before = {path: path.read_bytes() for path in Path("in").iterdir()}
    arguments = "in", "-o", "in", "--format", "png,npy"
    assert predict(echo("depth"), *arguments) == 0
    first = listing(tmp_path / "in")
    assert "a~3.depth.png" in first
    assert predict(model := echo("depth"), *arguments) == 0
    assert listing(tmp_path / "in") == first and not model.network.batches
    assert all(path.read_bytes() == content for path, content in before.items())


def test_broken_files_are_named_and_the_rest_are_done(predict, echo, noise, listing, tmp_path, capsys):
    for name in "acd":
        noise(Path(f"in/{name}.png"))
    Path("in/b.jpg").write_text("not a picture")
    Path("in/c.png").write_bytes(Path("in/c.png").read_bytes()[:200])
    Path("in/e.mp4").write_text("not a video")
    Path("in/f.png").symlink_to("gone")
    assert predict(echo("depth"), "in", "absent.jpg", "--format", "npy") == 1
    assert listing(tmp_path / "out") == ["a.depth.npy", "d.depth.npy"]
    errors = capsys.readouterr().err
    assert [errors.count(name) for name in ("b.jpg", "c.png", "e.mp4", "f.png", "absent.jpg")] == [1] * 5


def test_only_what_changed_is_done_again(predict, echo, noise):
    def predicted(*options, gain=1.0, folder="in"):
        model = echo("disparity")
        model.network.gain.data.fill_(gain)
        assert predict(model, folder, "--format", "npy", *options) == 0
        return sum(shape[0] for shape in model.network.batches)

    for name in "abc":
        noise(Path(f"in/{name}.bmp"))
    assert (predicted(), predicted()) == (3, 0)
    assert (predicted(gain=2), predicted(), predicted("--size", 28), predicted()) == (3, 3, 3, 3)

    times = os.stat("in/a.bmp")
    changed = noise(Path("in/a.bmp"), seed=1)
    os.utime("in/a.bmp", ns=(times.st_atime_ns, times.st_mtime_ns))
    Path("out/b.disparity.npy").write_bytes(b"")
    np.save("out/c.disparity.npy", corrected := np.arange(3))
    with Path("out", NAME).open("a") as ledger:
        ledger.write('{"stem": "c", "sou')
    assert (predicted(), predicted()) == (2, 0)
    assert np.array_equal(red("out/a.disparity.npy"), changed[..., 0])
    assert np.array_equal(np.load("out/c.disparity.npy"), corrected)

    shutil.move("in", "moved")
    assert predicted(folder="moved") == 0
    assert len(list(Path("out").glob("*.npy"))) == 3


def test_a_stop_between_another_models_files_is_not_taken_for_done(predict, echo, noise, monkeypatch):
    image, other, save = noise(Path("a.png")), echo(), np.save
    other.network.gain.data.fill_(2)

    def stop_at_labels(path, values):
        if values.dtype == np.int16:
            raise KeyboardInterrupt
        save(path, values)

    assert predict(echo(), "a.png", "--format", "npy") == 0
    with monkeypatch.context() as patch:
        patch.setattr(np, "save", stop_at_labels)
        assert predict(other, "a.png", "--format", "npy") == 130
    assert predict(echo(), "a.png", "--format", "npy") == 0
    assert np.array_equal(red("out/a.disparity.npy"), image[..., 0])


def test_a_full_disk_is_named_and_keeps_the_old_result(predict, echo, noise, full_disk, capsys):
    image = noise(Path("a.png"))
    predict(echo("disparity"), "a.png", "--format", "npy")
    full_disk("inference.formats")
    assert predict(echo("disparity"), "a.png", "--format", "npy", "--flip") == 1
    assert "No space left" in capsys.readouterr().err
    assert np.array_equal(red("out/a.disparity.npy"), image[..., 0]) and not list(Path("out").glob(".partial*"))


def test_two_jobs_do_not_share_a_folder(predict, echo, noise, capsys):
    noise(Path("out/a.png"))
    with FileLock("out/.dany-predict.lock"):
        assert predict(echo(), "out/a.png") == 1
    assert "another job" in capsys.readouterr().err


def test_values_that_are_not_finite_are_not_saved(predict, echo, noise, listing, tmp_path, capsys):
    noise(Path("a.png"))
    model = echo()
    model.network.gain.data.fill_(np.nan)
    assert predict(model, "a.png") == 1
    assert "not finite" in capsys.readouterr().err and not listing(tmp_path / "out")


def test_a_relative_model_makes_a_point_cloud_once_fitted(predict, echo, capsys):
    Path("lidar").mkdir()
    cv2.imwrite("a.png", np.uint8([[140, 80, 50]]))  # 120 / z + 20
    cv2.imwrite("lidar/a.png", np.uint16([[256, 0, 1024]]))
    cloud = echo("disparity"), "a.png", "--format", "ply", "--intrinsics", "2,2,0,0"
    assert predict(*cloud) == 1 and "needs metres" in capsys.readouterr().err
    assert predict(*cloud, "--sparse-depth", "lidar") == 1 and "--depth-scale" in capsys.readouterr().err
    for far, known in (
        (4, ["--known-depth", "0,0,1", "--known-depth", "1,0,2"]),
        (2, ["--sparse-depth", "lidar", "--depth-scale", 512]),
    ):
        assert predict(*cloud, *known) == 0
        assert tuple(PlyData.read("out/a.ply")["vertex"][2]) == pytest.approx((far, 0, far, 50, 50, 50), rel=1e-4)
