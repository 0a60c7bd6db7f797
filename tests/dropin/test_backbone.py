"""The backbone's starting weights, on each path by which an MM project gives them."""

import copy
import subprocess
import sys
from dataclasses import replace

import pytest
import torch
from mmengine import MODELS
from mmengine.model import BaseModule
from mmengine.runner.checkpoint import get_state_dict, load_state_dict

from dany_backbone import DanyError, DepthAnythingViT
from dany_backbone.engine import backbone
from dany_backbone.weights import loading
from dany_backbone.weights.records import RECORDS
from support import TINY, Marker

IMAGE = torch.linspace(-1, 1, 3 * 28 * 42).view(1, 3, 28, 42)


class Host(BaseModule):
    def __init__(self, host_init_cfg=None, **options):
        super().__init__(host_init_cfg)
        self.backbone = MODELS.build(dict(type="dany_backbone.DepthAnythingViT", **options))


def pretrained_init(file, **more):
    return dict(type="Pretrained", checkpoint=str(file), **more)


def assert_same_weights(actual, expected):
    torch.testing.assert_close(dict(actual.named_parameters()), dict(expected.named_parameters()), rtol=0, atol=0)


@pytest.fixture
def log(monkeypatch):
    lines = []
    monkeypatch.setattr(backbone, "print_log", lambda message, *_: lines.append(message))
    return lines


@pytest.fixture
def published_file(encoder, tmp_path, monkeypatch, no_downloads):
    """The authors' kind of file, for a model named "tiny"."""
    records = {**RECORDS, "tiny": replace(RECORDS["v2-small"], name="tiny", size=TINY, taps=encoder.taps)}
    for module in (backbone, loading):
        monkeypatch.setattr(module, "RECORDS", records)
    torch.save(encoder.state_dict(prefix="pretrained."), tmp_path / "tiny.pth")
    return str(tmp_path / "tiny.pth")


def test_every_way_to_give_weights_loads_them_and_names_them(encoder, encoder_file, published_file, log):
    for options, file in [
        (dict(pretrained=encoder_file), encoder_file),
        (dict(init_cfg=pretrained_init(encoder_file)), encoder_file),
        (dict(pretrained="tiny", weights=published_file), published_file),
        (dict(pretrained="tiny", init_cfg=[pretrained_init(published_file, prefix="pretrained.")]), published_file),
        (dict(size=TINY, init_cfg=pretrained_init(published_file)), published_file),
    ]:
        log.clear()
        host = Host(**options)
        host.init_weights()
        assert_same_weights(host.backbone, encoder)
        assert len(log) == 1 and file in log[0]


@pytest.mark.parametrize("used_before", [False, True])
def test_a_hosts_initialisers_do_not_wipe_the_weights(encoder, encoder_file, used_before):
    host = Host(dict(type="Constant", val=7, layer=["Conv2d", "Linear", "LayerNorm"]), pretrained=encoder_file)
    if used_before:
        host.backbone(IMAGE)
    host.init_weights()
    assert_same_weights(host.backbone, encoder)


def test_a_host_that_never_calls_init_weights_still_gets_them(encoder, encoder_file):
    host = Host(pretrained=encoder_file)
    for save in (BaseModule.state_dict, get_state_dict):
        torch.testing.assert_close(save(copy.deepcopy(host)), encoder.state_dict(prefix="backbone."))
    with torch.inference_mode():
        torch.testing.assert_close(host.backbone(IMAGE), encoder(IMAGE))
    host.backbone(IMAGE)[-1].sum().backward()
    assert host.backbone.pos_embed.grad is not None


@pytest.mark.parametrize("load", [BaseModule.load_state_dict, load_state_dict])
def test_a_trained_checkpoint_needs_no_download_and_is_never_overwritten(published_file, load):
    trained, host = DepthAnythingViT(TINY), Host(pretrained="tiny")
    load(host, trained.state_dict(prefix="backbone."))
    host.backbone(IMAGE)
    host.init_weights()
    assert_same_weights(host.backbone, trained)


def test_what_a_checkpoint_lacks_is_pretrained_rather_than_random(encoder, encoder_file):
    host, expected = Host(pretrained=encoder_file), copy.deepcopy(encoder)
    torch.nn.init.ones_(expected.cls_token)
    load_state_dict(host, {"backbone.cls_token": expected.cls_token, "backbone.pos_embed": torch.zeros(1)})
    host.init_weights()
    assert_same_weights(host.backbone, expected)


def test_a_name_gives_its_architecture_under_the_options(no_downloads):
    model = Host(pretrained="V1-Small", frozen_blocks=-1).backbone
    assert (model.taps, model.spec.channels[0], model.is_frozen) == ((8, 9, 10, 11), 384, True)


def test_random_weights_must_be_asked_for_and_are_announced(log):
    with pytest.raises(DanyError, match="needs pretrained"):
        Host()
    Host(size=TINY).init_weights()
    assert "RANDOM" in log[0]


def test_bad_configs_are_refused_with_their_cause(encoder_file, published_file):
    for options, message in [
        (dict(pretrained="v2-smal"), "Did you mean v2-small"),
        (dict(pretrained="open-mmlab://resnet50_v1c"), "neither a model's name nor a file"),
        (dict(pretrained="tiny", weights="absent.pth"), "absent.pth"),
        (dict(pretrained="tiny", depth=50), "_delete_=True"),
        (dict(pretrained=encoder_file, size="small"), "does not fit"),
        (dict(pretrained="tiny", init_cfg=dict(type="Kaiming")), "must be dict"),
        (dict(pretrained="tiny", init_cfg=pretrained_init(published_file, prefix="teacher.")), "teacher"),
        (dict(pretrained="tiny", init_cfg=pretrained_init(published_file), weights=encoder_file), "one or the other"),
    ]:
        with pytest.raises(DanyError, match=message):
            Host(**options).init_weights()


@pytest.mark.parametrize("zipped", [True, False])
def test_weights_never_run_code(encoder, published_file, tmp_path, zipped):
    marker, file = tmp_path / "marker", str(tmp_path / "marked.pth")
    content = {"state_dict": encoder.state_dict(prefix="backbone."), "meta": Marker(marker)}
    torch.save(content, file, _use_new_zipfile_serialization=zipped)
    for options in [
        dict(pretrained=file, size=TINY),
        dict(pretrained="tiny", weights=file),
        dict(pretrained="tiny", init_cfg=pretrained_init(file)),
        dict(size=TINY, init_cfg=[pretrained_init(file, prefix="backbone.")]),
    ]:
        host = Host(**options)
        host.init_weights()
        assert_same_weights(host.backbone, encoder)
        assert not marker.exists()
    torch.load(file, weights_only=False)
    assert marker.exists()


def test_overwritten_packages_are_named_in_the_hosts_log(log, monkeypatch):
    monkeypatch.setattr("dany_backbone.engine.installation._RELEASES", {"torch": ("torch", "timm")})
    Host(size=TINY)
    assert "overwritten each other" in log[0]


@pytest.mark.slow
def test_the_registry_is_found_without_custom_imports_mmseg_or_mmcv(encoder_file, tmp_path):
    """https://github.com/open-mmlab/mmsegmentation/issues/3582"""
    script = f"""
import sys
sys.modules.update(mmseg=None, mmcv=None, mmdet=None)
from mmengine import MODELS
backbone = MODELS.build(dict(type="dany_backbone.DepthAnythingViT", pretrained={encoder_file!r}))
MODELS.build(dict(type="dany_backbone.FeaturePyramid", in_channels=32))
MODELS.build(dict(type="dany_backbone.Mask2FormerHead", in_channels=[32] * 4, num_classes=2, width=32))
backbone.init_weights()
"""
    subprocess.run([sys.executable, "-c", script], cwd=tmp_path, check=True)
