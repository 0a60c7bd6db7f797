"""Exported files, run by their own runtimes and by `dany.load`."""

import json
import os
import pickle
import subprocess
import sys
import zipfile

import numpy as np
import pytest
import torch

import dany_backbone as dany
from dany_backbone.cli import main
from dany_backbone.data.photos import photo
from dany_backbone.deploy import export
from dany_backbone.deploy.agreement import error_of
from dany_backbone.deploy.graph import Graph
from support import ROOT, THREE_HEADS, Marker, assert_matches, probe_image

slow = pytest.mark.slow


@pytest.fixture(scope="module", params=["xml", pytest.param("onnx", marks=slow), pytest.param("pt2", marks=slow)])
def exported(request, saved, tmp_path_factory):
    """A model with every head and with registers, and its export."""
    model, path = saved(*THREE_HEADS, registers=True), tmp_path_factory.mktemp("é x") / f"m.{request.param}"
    assert main(["export", "--model", model, "-o", str(path)]) == 0
    return dany.load(model, device="cpu"), path


def run_without_us(path):
    if path.suffix == ".pt2":
        return torch.export.load(path).module()
    if path.suffix == ".onnx":
        import onnxruntime

        session = onnxruntime.InferenceSession(path)
        assert session.get_inputs()[0].shape == ["batch", 3, "height", "width"]
        return lambda images: session.run(list(THREE_HEADS), {"images": images.numpy()})
    import openvino

    compiled = openvino.compile_model(path, "CPU", {"INFERENCE_PRECISION_HINT": "f32"})
    return lambda images: map(compiled({"images": images.numpy()}).__getitem__, THREE_HEADS)


@torch.no_grad()
def test_an_export_equals_torch_at_sizes_and_batches_that_it_never_saw(exported):
    """https://github.com/facebookresearch/dinov2/issues/216"""
    model, path = exported
    run = run_without_us(path)
    for batch, *size in ((1, 518, 518), (3, 56, 84), (2, 131, 43)):
        images = probe_image(*size) * torch.arange(1, batch + 1)[:, None, None, None]
        for actual, expected in zip(run(images), model(images).values(), strict=True):
            assert_matches(actual, expected, 2e-3)


def test_a_wide_frame_is_prepared_as_the_model_would(exported):
    """https://github.com/DepthAnything/Depth-Anything-V2/issues/49"""
    model, path = exported
    frame = np.random.default_rng(0).integers(0, 256, (375, 1242, 3), dtype=np.uint8)
    reopened = dany.load(path, device="cpu")
    actual, expected = reopened.predict(frame), model.predict(frame)
    assert (reopened.preprocessing, actual.class_names) == (model.preprocessing, expected.class_names)
    assert_matches(actual.depth, expected.depth, 2e-3)
    assert (actual.labels == expected.labels).mean() > 0.999
    assert reopened.predict(frame[:1]).disparity.shape == (1, 1242)


@pytest.mark.parametrize("size", [(70, 98), (56, 60)])
@torch.no_grad()
def test_a_result_outlives_the_next_call(exported, size):
    model, images = dany.load(exported[1], device="cpu"), probe_image(*size)
    first = model(images)
    kept = {name: maps.clone() for name, maps in first.items()}
    for _ in range(3):
        model(-images)
    torch.testing.assert_close(first, kept, atol=0, rtol=0)


def test_the_command_predicts_with_an_export_and_no_path_of_ours_is_in_it(exported, tmp_path):
    model, path = exported
    assert main(["predict", str(photo("coffee")), "--model", str(path), "-o", str(tmp_path)]) == 0
    assert_matches(np.load(tmp_path / "coffee.depth.npy"), model.predict(photo("coffee")).depth, 2e-3)
    assert not any(os.fsencode(ROOT) in file.read_bytes() for file in path.parent.iterdir())


def test_an_export_that_is_cut_short_is_named(exported, tmp_path):
    _, path = exported
    for file in path.parent.iterdir():
        (tmp_path / file.name).write_bytes(file.read_bytes()[: None if file.suffix == ".xml" else 5000])
    with pytest.raises(dany.DanyError, match=rf"{path.name} is .*damaged"):
        dany.load(tmp_path / path.name)


@pytest.mark.parametrize("name", ["m.xml", "m.pt2"])
def test_a_full_disk_is_named_and_leaves_nothing(saved, tmp_path, full_disk, capsys, name):
    model = saved("disparity")
    full_disk("deploy.export")
    assert main(["export", "--model", model, "-o", str(tmp_path / name)]) == 1
    assert f"{name}: cannot be written" in capsys.readouterr().err
    assert not list(tmp_path.iterdir())


def test_an_export_that_only_fits_the_traced_size_is_refused_and_leaves_nothing(saved, tmp_path, monkeypatch, capsys):
    def baked(self, images):
        return tuple(maps * int(images.shape[2]) / images.shape[2] for maps in self.network(images).values())

    monkeypatch.setattr(Graph, "forward", baked)
    assert main(["export", "--model", saved("disparity"), "-o", str(tmp_path / "m.xml")]) == 1
    assert "its disparity is off from the float32 model's" in capsys.readouterr().err
    assert not list(tmp_path.iterdir())


def test_errors_are_those_worked_out_by_hand():
    expected = torch.tensor([1.0, 3.0]).view(1, 1, 1, 2)
    assert error_of("depth", expected + 0.25, expected) == 0.25
    assert error_of("depth", expected * 0 + 10.5, expected * 0 + 10) == pytest.approx(5)
    assert error_of("depth", expected * torch.nan, expected) == float("inf")
    scores = torch.tensor([[1.0, 1, 1, 0], [0, 0, 0, 1]]).view(1, 2, 2, 2)
    assert error_of("labels", scores.flip(3), scores) == 0.5


def test_mistakes_are_named_and_nothing_is_overwritten(saved, tiny_encoder, tmp_path, capsys):
    (tmp_path / "taken.bin").write_text("mine")
    for model, name, options, cause in (
        (saved("disparity"), "taken.xml", [], "taken.bin exists"),
        (saved("disparity"), "m.tflite", [], r"name it .onnx"),
        (saved("disparity"), "m.onnx", ["--precision", "int8"], "for OpenVINO"),
        (saved("disparity"), "m.onnx", ["--format", "openvino"], "must end in .xml"),
        (tiny_encoder, "m.onnx", [], "has no head"),
    ):
        assert main(["export", "--model", model, "-o", str(tmp_path / name), *options]) == 1
        assert cause in capsys.readouterr().err
    assert [path.read_text() for path in tmp_path.iterdir()] == ["mine"]


def test_another_tools_graph_is_refused(tmp_path):
    import openvino

    images = openvino.opset13.parameter([1, 3, 8, 8], np.float32)
    openvino.save_model(openvino.Model(openvino.opset13.relu(images), [images]), tmp_path / "m.xml")
    with pytest.raises(dany.DanyError, match="not written by `dany export`"):
        dany.load(tmp_path / "m.xml")


@slow
def test_opening_a_pt2_archive_runs_none_of_its_pickles(saved, tmp_path):
    marker = pickle.dumps(Marker(tmp_path / "ran"))

    def rewritten(name, changes):
        with zipfile.ZipFile(tmp_path / "m.pt2") as source, zipfile.ZipFile(tmp_path / name, "w") as target:
            assert changes.keys() <= set(source.namelist())
            for member in source.namelist():
                target.writestr(member, changes.get(member) or source.read(member))
        return tmp_path / name

    model = dany.load(saved("disparity"), device="cpu")
    export.export(model, tmp_path / "m.pt2")
    inputs = rewritten("inputs.pt2", {"archive/data/sample_inputs/model.pt": marker})
    assert dany.load(inputs).fingerprint() == model.fingerprint()
    config = {"config": {"x": {"path_name": "weight_0", "use_pickle": True}}}
    weights = {"model_weights_config.json": json.dumps(config), "weight_0": marker}
    with pytest.raises(dany.DanyError, match="never run"):
        dany.load(rewritten("weights.pt2", {f"archive/data/weights/{name}": data for name, data in weights.items()}))
    assert not (tmp_path / "ran").exists()


@slow
def test_nothing_uses_xformers_or_the_network_and_telemetry_is_off(saved, tmp_path):
    """https://github.com/DepthAnything/Depth-Anything-V2/issues/310"""
    (tmp_path / "xformers").mkdir()
    (tmp_path / "xformers/__init__.py").write_text("raise SystemExit('xformers was imported')")
    code = f"""
import os, sys, numpy
sys.addaudithook(lambda event, _: event in ("socket.connect", "socket.getaddrinfo") and os._exit(3))
import dany_backbone as dany
for precision in ("fp32", "int8"):
    dany.load({saved("disparity")!r}, device="cpu", precision=precision).predict(numpy.zeros((30, 40, 3), "uint8"))
import openvino_telemetry
assert not openvino_telemetry.Telemetry().consent and os.environ["ORT_DISABLE_TELEMETRY"] == "1"
"""
    environment = {"HOME": str(tmp_path), "PATH": os.environ["PATH"]}
    assert subprocess.run([sys.executable, "-c", code], cwd=tmp_path, env=environment).returncode == 0
