import json
import os
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import torch
from safetensors import safe_open
from safetensors.torch import load_file, save_file

import dany_backbone as dany
from dany_backbone import model
from dany_backbone.inference.preprocessing import Preprocessing
from dany_backbone.weights import checkpoint as checkpoints
from dany_backbone.weights.checkpoint import Checkpoint, save_checkpoint
from dany_backbone.weights.loading import read_model
from dany_backbone.weights.records import RECORDS
from support import REFERENCE, TINY, assert_matches, probe_image

HERE = Path(__file__).parent


@pytest.fixture
def path(tmp_path):
    return tmp_path / "model.safetensors"


@pytest.fixture
def checkpoint():
    heads = {"depth": {"type": "dpt", "max_depth": 35.0}}
    return Checkpoint(dany.Network(dany.DepthAnythingViT(TINY, taps=(0, 0, 2, 3)), heads), Preprocessing((28, 42)))


def assert_same_weights(ours, theirs):
    torch.testing.assert_close(ours.state_dict(), theirs.state_dict(), rtol=0, atol=0)


def test_a_checkpoint_opens_alone(path, checkpoint):
    """https://github.com/DepthAnything/Depth-Anything-V2/issues/147"""
    heads = checkpoint.network.architecture["heads"] | {
        "labels": {"type": "mask2former", "num_classes": 2, "width": 32, "encoder_layers": 1, "decoder_layers": 1}
    }
    network = dany.Network(checkpoint.network.encoder, heads).to(memory_format=torch.channels_last).eval()
    preprocessing = Preprocessing(56, "area", flip=True, window=(28, 28), scales=(1.0, 1.5))
    save_checkpoint(path, Checkpoint(network, preprocessing, ("sky", 'café "1"')))

    loaded = dany.load(path, device="cpu")
    assert (loaded.preprocessing, loaded.class_names) == (preprocessing, ("sky", 'café "1"'))
    assert loaded.network.heads["depth"].max_depth == 35
    assert not loaded.network.training
    assert_same_weights(loaded.network, network)
    torch.testing.assert_close(loaded(probe_image(56, 70)), network(probe_image(56, 70)), rtol=1e-4, atol=1e-4)


def test_version_1_still_opens():
    """Never write this fixture again: it stands for the files that users already have."""
    prediction = dany.load(HERE / "version_1.safetensors", device="cpu").predict(REFERENCE / "photo.png")
    expected = np.load(HERE / "version_1.npz")
    assert_matches(prediction.depth[::10, ::10], expected["depth"], tolerance=1e-3)
    assert_matches(prediction.disparity[::10, ::10], expected["disparity"], tolerance=1e-3)


def test_the_encoder_comes_out_of_a_checkpoint(path, checkpoint):
    save_checkpoint(path, checkpoint)
    assert dany.load_encoder(path).taps == (0, 0, 2, 3)
    encoder = dany.load_encoder(str(path), taps=[1], frozen_blocks=-1)
    assert encoder.taps == (1,)
    assert encoder.is_frozen
    assert_same_weights(encoder, checkpoint.network.encoder)
    with pytest.raises(dany.DanyError, match="does not fit"):
        dany.load_encoder(path, size="small")


def test_a_checkpoint_given_as_weights_must_be_the_named_architecture(path, checkpoint):
    save_checkpoint(path, checkpoint)
    record = replace(RECORDS["v2-small-vkitti"], size=TINY | {"swiglu": False}, taps=(0, 0, 2, 3))
    with pytest.raises(dany.DanyError, match="give it as the model"):
        dany.load(record, path)
    assert dany.load(replace(record, max_depth=35), path).preprocessing == checkpoint.preprocessing
    with pytest.raises(dany.DanyError, match="would go unused"):
        dany.load(path, path)


def test_the_file_has_ordinary_permissions(path, checkpoint):
    before = os.umask(0o027)
    try:
        save_checkpoint(path, checkpoint)
    finally:
        os.umask(before)
    assert path.stat().st_mode & 0o777 == 0o640


def test_a_failed_save_leaves_the_last_checkpoint(path, checkpoint, monkeypatch):
    save_checkpoint(path, checkpoint)
    good = path.read_bytes()
    checkpoint.network.encoder.norm.bias.data[0] = 1e6
    with pytest.raises(dany.DanyError, match=r"not written: encoder\.norm\.bias holds NaN or infinite"):
        save_checkpoint(path, checkpoint, half=True)

    def fill_the_disk(state, partial, metadata):
        partial.write_bytes(b"half")
        raise OSError(28, "No space left on device")

    monkeypatch.setattr("dany_backbone.weights.tensor_files.save_file", fill_the_disk)
    with pytest.raises(dany.DanyError, match="No space left"):
        save_checkpoint(path, checkpoint)
    assert path.read_bytes() == good
    assert list(path.parent.iterdir()) == [path]


def architecture(size=TINY, **head):
    return {"architecture": {"encoder": {"size": size}, "heads": {"depth": {"type": "dpt", "max_depth": 1} | head}}}


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"format_version": 2, "architecture": None}, "format version 2.*Upgrade"),
        ({"units": {"depth": "feet"}}, "units"),
        ({"class_names": "sky"}, "class names"),
        ({"preprocessing": {"size": -1}}, "size=-1"),
        ({"architecture": []}, "damaged"),
        ({"base": {"model": "../other", "crc32": 0}}, "not a published model"),
        (architecture(type="os:system"), "No head named"),
        (architecture(width=10**12), "the limit is"),
        (architecture(width=10**6), "does not hold the model"),
        (architecture(TINY | {"depth": 10**6}), "more than 4096 tensors"),
        (architecture(TINY | {"heads": 0}), "damaged"),
    ],
)
def test_a_bad_description_is_refused_before_anything_is_allocated(path, checkpoint, change, cause):
    save_checkpoint(path, checkpoint)
    with safe_open(path, "pt") as file:
        description = json.loads(file.metadata()["dany_backbone"])
    changed = path.with_name("changed.safetensors")
    save_file(load_file(path), changed, {"dany_backbone": json.dumps(description | change)})
    with pytest.raises(dany.DanyError, match=cause):
        dany.load(changed)


def test_heads_alone_are_saved_on_a_published_encoder(path, checkpoint, tmp_path, monkeypatch):
    network, base, other = checkpoint.network, tmp_path / "base.pth", tmp_path / "other.pth"
    torch.save(network.encoder.state_dict(), base)
    torch.save(dany.DepthAnythingViT(TINY).state_dict(), other)
    monkeypatch.setattr(checkpoints, "fetch", lambda record: {"dinov2-small": base}.get(record.name, other))

    save_checkpoint(path, checkpoint, base="dinov2-small", half=True)
    assert all(name.startswith("heads.") and t.dtype == torch.float16 for name, t in load_file(path).items())
    with pytest.raises(dany.DanyError, match="the encoder differs from v2-small's"):
        save_checkpoint(path, checkpoint, base="v2-small")

    network.heads.half().float()
    bundled = replace(RECORDS["v2-small"], name="bundled", source=path)
    for loaded in (read_model(path), read_model(path, base), read_model(bundled), read_model(bundled, base)):
        assert_same_weights(loaded.network, network)
        assert "dinov2-small" in loaded.source
    with pytest.raises(dany.DanyError, match="is not the dinov2-small encoder"):
        read_model(path, other)


class HeadWithConstants(dany.Head):
    output = "depth"

    def __init__(self, spec):
        super().__init__()
        self.gain = self.tied = torch.nn.Parameter(torch.rand(()))
        self.register_buffer("scale", torch.tensor(2.0), persistent=False)
        self.offset = torch.tensor(3.0)

    def forward(self, features, size):
        return features[-1][:, :1] * self.gain * self.scale + self.offset

    def loss(self, features, target):
        raise NotImplementedError


def test_a_head_keeps_the_tensors_that_are_not_stored(path, monkeypatch):
    monkeypatch.setattr(model, "head_class", lambda name: HeadWithConstants)
    network = dany.Network(dany.DepthAnythingViT(TINY), {"depth": {"type": "constants"}})
    save_checkpoint(path, Checkpoint(network, Preprocessing()))
    torch.testing.assert_close(read_model(path).network(probe_image(28, 28)), network(probe_image(28, 28)))
