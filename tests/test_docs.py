"""The Python snippets and `dany` commands of the README and the manual, run from the pages' own text on tiny models.

docs/backbone.md, self-training.md and architecture.md are run by the tests of their own subjects.
"""

import os
import re
import shlex
import shutil
import subprocess
from dataclasses import replace

import av
import cv2
import numpy as np
import pytest
import torch

from dany_backbone import Network, Predictor
from dany_backbone.cli import build_parser, main
from dany_backbone.data.photos import photo
from dany_backbone.engine.config import load_config
from dany_backbone.inference.preprocessing import Preprocessing
from dany_backbone.weights import loading, records
from dany_backbone.weights.checkpoint import Checkpoint, save_checkpoint
from support import ROOT, THREE_HEADS, TINY

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
RUN_ELSEWHERE = ("backbone", "self-training", "architecture")
PHOTO = cv2.resize(cv2.imread(str(photo("room")))[..., ::-1], (640, 480))
SHORT = ["--cfg-options", "train_cfg.max_iters=1", "train_dataloader.batch_size=1"]


def save(path, architecture):
    torch.manual_seed(0)
    network = Network.from_architecture(architecture)
    if "disparity" in network.heads:  # A page gives distances that make the bottom of the photo nearer than its top.
        disparity = Predictor(network, Preprocessing(56)).predict(PHOTO).disparity
        network.heads["disparity"].decoder.value.weight.data *= float(np.sign(disparity[450, 320] - disparity[60, 320]))
    names = ("a", "b", "c") if "labels" in network.heads else None
    save_checkpoint(path, Checkpoint(network, Preprocessing(56), names))
    return path


def write_frames(folder, seed):
    rng = np.random.default_rng(seed)
    for name in ("images", "depth"):
        (folder / name).mkdir(parents=True)
    for index in range(4):
        cv2.imwrite(f"{folder}/images/{index}.png", cv2.resize(rng.integers(0, 255, (6, 8, 3), np.uint8), (640, 480)))
        cv2.imwrite(f"{folder}/depth/{index}.png", cv2.resize(rng.integers(900, 5000, (6, 8), np.uint16), (640, 480)))


@pytest.fixture
def workspace(tmp_path, monkeypatch):
    """A folder with the files that the pages name, in which each named model is a tiny one."""
    monkeypatch.chdir(tmp_path)
    shape = {"size": {**TINY, "depth": 12, "swiglu": False}, "taps": (2, 5, 8, 11)}
    tiny = {name: replace(record, **shape) for name, record in records.RECORDS.items()}
    encoder = tiny["v2-small"].architecture["encoder"]
    starter = save(tmp_path / "three.safetensors", {"encoder": encoder, "heads": THREE_HEADS})
    tiny["starter"] = replace(tiny["starter"], source=starter)
    for module in (records, loading):
        monkeypatch.setattr(module, "RECORDS", tiny)
    monkeypatch.setattr(loading, "fetch", lambda record: save(tmp_path / f"hub-{record.name}", record.architecture))
    monkeypatch.setattr("dany_backbone.deploy.int8.cached_assets_path", lambda *_: tmp_path)
    save(tmp_path / "file.pth", tiny["v2-small"].architecture)
    for name in ("latest.pth", "model.safetensors"):
        save(tmp_path / name, replace(tiny["v2-small-hypersim"], max_depth=10).architecture)

    for name in ("photo.jpg", "photos/a.jpg", "trips/rome/b.jpg"):
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        cv2.imwrite(name, PHOTO[..., ::-1])
    with av.open("clip.mp4", "w") as clip:
        stream = clip.add_stream("mpeg4", 10, width=64, height=48)
        clip.mux([*stream.encode(av.VideoFrame.from_ndarray(np.zeros((48, 64, 3), np.uint8))), *stream.encode()])
    for seed, split in enumerate(("train", "val")):
        write_frames(tmp_path / "nyuv2" / split, seed)
    for name in ("my_data", "my-data", "data/nyu"):
        shutil.copytree(tmp_path / "nyuv2", tmp_path / name)
    for name in ("saved", "benchmarks/nyu/test/office"):
        (tmp_path / name).mkdir(parents=True)
    for index in range(4):
        np.save(f"saved/{index}.disparity.npy", np.random.default_rng(index).random((48, 64)))
    shutil.copy("photo.jpg", "benchmarks/nyu/test/office/rgb_00001.jpg")
    shutil.copy("nyuv2/val/depth/0.png", "benchmarks/nyu/test/office/sync_depth_00001.png")
    for split, name in (("training", "forest"), ("validation", "street")):
        for kind in ("images", "annotations"):
            (tmp_path / "data/ade20k" / kind / split).mkdir(parents=True)
        shutil.copy(photo(name), f"data/ade20k/images/{split}/ADE_{name}.jpg")
        cv2.imwrite(f"data/ade20k/annotations/{split}/ADE_{name}.png", np.uint8(np.tri(384, 512) + 1))


@pytest.mark.slow
@pytest.mark.parametrize("page", [x for x in PAGES if x.stem not in RUN_ELSEWHERE], ids=lambda page: page.stem)
def test_a_pages_snippets_run(page, workspace, capsys):
    names = {"rooms_with_depth": {}, "photos_with_labels": {}}
    for language, code in re.findall(r"^```(\w+)\n(.*?)^```", page.read_text("utf-8"), re.MULTILINE | re.DOTALL):
        if language == "python":
            exec(code, names)
        for line in re.findall(r"^dany (?!demo|selftrain)(.*)", code if language == "bash" else "", re.MULTILINE):
            arguments = shlex.split(line.replace(" /data/", " data/"), comments=True)
            assert main(arguments + SHORT * (arguments[0] == "train")) == 0, f"{line}: {capsys.readouterr()}"


LAUNCHED = [
    line for page in PAGES for line in re.findall(r"^(?:torchrun|srun|tools/\w+\.sh) .*", page.read_text("utf-8"), re.M)
]


@pytest.mark.parametrize("line", LAUNCHED, ids=lambda line: line[:24])
def test_a_cluster_command_hands_valid_arguments_to_its_launcher(line, tmp_path):
    """The launchers are stand-ins that print their arguments. Other tests start two real ranks."""
    for launcher in ("torchrun", "srun"):
        (tmp_path / launcher).write_text('#!/bin/sh\nprintf "%s\\n" "$@"\n')
        (tmp_path / launcher).chmod(0o755)
    environment = {"PATH": f"{tmp_path}:{os.environ['PATH']}"}
    words = subprocess.check_output(shlex.split(line), cwd=ROOT, env=environment, text=True).splitlines()
    start = next(number for number, word in enumerate(words) if word in ("dany", "dany_backbone")) + 1
    arguments = build_parser().parse_args(words[start:])
    assert arguments.model if words[start] == "eval" else "model" in load_config(arguments.config)


@pytest.mark.parametrize("page", [*PAGES, ROOT / "CHANGELOG.md"], ids=lambda page: page.stem)
def test_links_lead_somewhere(page):
    for target, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text("utf-8")):
        path = page.parent / (target or page.name)
        assert path.exists(), target
        if anchor:
            headings = re.findall(r"^#+ (.*)", path.read_text("utf-8"), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings]
