from contextlib import contextmanager
from pathlib import Path

import cv2
import numpy as np
import pytest
import torch

from dany_backbone import DepthAnythingViT, Network, files
from dany_backbone.inference.preprocessing import Preprocessing
from dany_backbone.weights.checkpoint import Checkpoint, save_checkpoint
from support import TINY


@pytest.fixture
def full_device():
    """Writing to it fails as on a full disk."""
    if not Path("/dev/full").exists():
        pytest.skip("needs Linux's /dev/full")
    return Path("/dev/full")


@pytest.fixture
def full_disk(monkeypatch, full_device):
    """Call it with a module, and the files that this writes meet a full disk."""

    @contextmanager
    def staging(*arguments, **options):
        with files.atomic_path(*arguments, **options) as partial:
            partial.symlink_to(full_device)
            yield partial

    return lambda module: monkeypatch.setattr(f"dany_backbone.{module}.atomic_path", staging)


@pytest.fixture(scope="session")
def tiny_encoder(tmp_path_factory):
    """The path of a checkpoint to start training from, which needs no download."""
    torch.manual_seed(0)
    path = tmp_path_factory.mktemp("start") / "tiny.safetensors"
    save_checkpoint(path, Checkpoint(Network(DepthAnythingViT(TINY), {}), Preprocessing(56)))
    return str(path)


@pytest.fixture(scope="session")
def toy_folder(tmp_path_factory):
    """Scenes that can be learnt in seconds: a red box at 1.5 m (class 1) before a blue wall at 4 m (class 0)."""
    root = tmp_path_factory.mktemp("toy")
    rng = np.random.default_rng(0)
    for split, count in (("train", 12), ("val", 3)):
        for index in range(count):
            box = np.zeros((56, 84), np.uint8)
            top, left = rng.integers(0, 26), rng.integers(0, 44)
            box[top : top + 30, left : left + 40] = 1
            image = np.where(box[..., None], (40, 40, 220), (200, 90, 40)) + rng.integers(0, 20, (56, 84, 3))
            maps = {
                "images": image.astype(np.uint8),
                "depth": np.where(box, 1500, 4000).astype(np.uint16),
                "labels": box,
            }
            for folder, values in maps.items():
                (root / split / folder).mkdir(parents=True, exist_ok=True)
                cv2.imwrite(str(root / split / folder / f"{split}{index}.png"), values)
    (root / "classes.txt").write_text("wall\nbox\n")
    return root
