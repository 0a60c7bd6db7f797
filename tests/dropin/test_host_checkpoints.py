"""Once our backbone or head is built, the host's own ways of loading a checkpoint run nothing in it."""

import tarfile
import threading
from collections import Counter
from copy import deepcopy
from functools import partial
from http.server import HTTPServer, SimpleHTTPRequestHandler

import numpy as np
import pytest
import torch
from mmengine import MODELS, ConfigDict
from mmengine.logging import HistoryBuffer
from mmengine.model import BaseModel, BaseModule
from mmengine.runner import Runner, checkpoint
from torch import nn

from dany_backbone import DanyError
from dany_backbone.engine import host_checkpoints
from support import SMALL_MASKS, TINY, Marker, mutations


class Host(BaseModel):
    def __init__(self):
        super().__init__()
        self.backbone = MODELS.build(dict(type="dany_backbone.DepthAnythingViT", size=TINY))

    def forward(self, images, mode):
        return {"loss": self.backbone(images)[-1][:, 0].square().mean()}


@pytest.fixture(autouse=True)
def stock_loaders(monkeypatch):
    stock = {
        "https://": checkpoint.load_from_http,
        "http://": checkpoint.load_from_http,
        "": checkpoint.load_from_local,
    }
    monkeypatch.setattr(checkpoint.CheckpointLoader, "_schemes", stock)


def run(folder, steps, **options):
    torch.manual_seed(0)
    runner = Runner(
        Host(),
        str(folder),
        torch.utils.data.DataLoader([{"images": torch.linspace(-1, 1, 3 * 28 * 28).view(3, 28, 28)}]),
        train_cfg=dict(by_epoch=False, max_iters=steps),
        optim_wrapper=dict(optimizer=dict(type="AdamW", lr=1e-2)),
        param_scheduler=dict(type="MultiStepLR", by_epoch=False, milestones=[1, 3]),
        default_hooks=dict(checkpoint=dict(type="CheckpointHook", by_epoch=False, interval=2)),
        experiment_name=f"{folder.parent.name}_{folder.name}",
        log_level="ERROR",
        **options,
    )
    runner.train()
    return runner


@pytest.mark.parametrize("resume", [False, True])
def test_load_from_and_resume_run_nothing_and_lose_nothing(tmp_path, resume):
    unbroken = run(tmp_path / "unbroken", 4)
    marker, file = tmp_path / "ran", tmp_path / "marked.pth"
    contents = torch.load(tmp_path / "unbroken/iter_2.pth", weights_only=False)
    contents["meta"].update(extra=Marker(marker), config=f"open({str(marker)!r}, 'w').close()")
    torch.save(contents, file)

    second = run(tmp_path / "second", 4 if resume else 1, load_from=str(file), resume=resume)
    assert not marker.exists()
    losses, expected = (runner.message_hub.get_scalar("train/loss").data[0] for runner in (second, unbroken))
    assert list(losses) == list(expected if resume else expected[2:3])
    if resume:
        torch.testing.assert_close(second.model.state_dict(), unbroken.model.state_dict(), atol=0, rtol=0)


def test_the_head_guards_another_modules_init_cfg_from_a_file_or_an_address(tmp_path, monkeypatch):
    marker, layer = tmp_path / "ran", nn.Linear(2, 2)
    torch.save({"state_dict": layer.state_dict(prefix="layer."), "meta": Marker(marker)}, tmp_path / "a.pth")
    MODELS.build(dict(type="dany_backbone.Mask2FormerHead", in_channels=[8] * 4, num_classes=2, **SMALL_MASKS))
    monkeypatch.setenv("TORCH_HOME", str(tmp_path / "cache"))
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    with HTTPServer(("127.0.0.1", 0), partial(SimpleHTTPRequestHandler, directory=tmp_path)) as server:
        threading.Thread(target=server.handle_request, daemon=True).start()
        for source in (str(tmp_path / "a.pth"), f"http://127.0.0.1:{server.server_port}/a.pth"):
            module = BaseModule(dict(type="Pretrained", checkpoint=source))
            module.layer = nn.Linear(2, 2)
            module.init_weights()
            assert torch.equal(module.layer.weight, layer.weight)
    assert not marker.exists()


def test_a_user_who_trusts_the_files_keeps_the_hosts_loader(monkeypatch):
    monkeypatch.setenv("DANY_TRUST_CHECKPOINTS", "1")
    Host()
    assert checkpoint.CheckpointLoader._schemes[""] is checkpoint.load_from_local


PLAIN = {
    "arrays": [np.arange(6, dtype=">i2").reshape(2, 3).T, np.array(["road", "car"]), np.zeros((0, 3)), np.array(True)],
    "numbers": (np.float32(0.5), np.int64(3), 2**70, None, b"\xff", {1, 2}, torch.Size([2, 3])),
    "milestones": Counter([8, 11, 11]),
    "settings": ConfigDict(classes=("a", "b"), nested=dict(palette=[[1, 2, 3]])),
}


@pytest.mark.parametrize("zipped", [True, False])
def test_plain_data_comes_back_and_the_rest_is_named(tmp_path, monkeypatch, zipped):
    warnings, state = [], nn.BatchNorm1d(2).state_dict()
    monkeypatch.setattr(host_checkpoints, "print_log", lambda message, *_: warnings.append(message))
    odd = {"objects": np.array([{}]), "functions": [print]}
    contents = {"meta": {**deepcopy(PLAIN), **odd}, "state_dict": state}
    contents["itself"] = contents
    torch.save(contents, tmp_path / "a.pth", _use_new_zipfile_serialization=zipped)
    loaded = host_checkpoints.load_from_restricted_local(str(tmp_path / "a.pth"))
    np.testing.assert_equal(loaded["meta"], PLAIN)
    assert loaded["state_dict"]._metadata == state._metadata
    assert len(warnings) == 1 and "objects meta.objects, meta.functions. " in warnings[0]


@pytest.mark.parametrize("contents", [nn.ReLU(), {"state_dict": {"weight": nn.ReLU()}}, {"state_dict": nn.ReLU()}])
def test_weights_are_never_left_out(tmp_path, contents):
    torch.save(contents, tmp_path / "a.pth")
    with pytest.raises(DanyError, match=r"a\.pth.* a pickled object, which is not run"):
        host_checkpoints.load_from_restricted_local(str(tmp_path / "a.pth"))


def test_a_format_that_only_the_host_reads_says_how_to_allow_it(tmp_path):
    with tarfile.open(tmp_path / "a.pth", "w") as archive:
        archive.add(__file__, "storages")
    with pytest.raises(DanyError, match=r"a\.pth is a tar archive.*DANY_TRUST_CHECKPOINTS=1"):
        host_checkpoints.load_from_restricted_local(str(tmp_path / "a.pth"))


@pytest.mark.filterwarnings("ignore")
def test_a_damaged_checkpoint_loads_or_is_named(tmp_path):
    path, refused = tmp_path / "a.pth", 0
    contents = {"meta": PLAIN, "log": HistoryBuffer([0.5], [1]), "state_dict": {"weight": torch.ones(3)}}
    torch.save(contents, path, _use_new_zipfile_serialization=False)
    for content in mutations(path.read_bytes(), 500):
        path.write_bytes(content)
        try:
            assert isinstance(host_checkpoints.load_from_restricted_local(str(path)), dict)
        except DanyError as error:
            assert "a.pth" in str(error)
            refused += 1
    assert refused > 100
