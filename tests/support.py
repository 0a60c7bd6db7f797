"""What the tests share: reference checkpoints, a tiny encoder, and the way to real data."""

import json
import os
from functools import lru_cache
from pathlib import Path

import numpy as np
import pytest
import torch
from reference.fill import fill_state_dict, probe_image

from dany_backbone import DanyError, load
from dany_backbone.weights.hub import fetch
from dany_backbone.weights.records import RECORDS

__all__ = ["REFERENCE", "TINY", "assert_matches", "manifest", "probe_image", "real_data", "reference_state"]

ROOT = Path(__file__).parents[1]
REFERENCE = ROOT / "tests" / "reference"
TINY = {"width": 32, "depth": 4, "heads": 2}
SMALL_MASKS = {"width": 32, "queries": 5, "attention_heads": 2, "encoder_layers": 1, "decoder_layers": 3, "points": 64}
THREE_HEADS = {
    "disparity": {"type": "dpt"},
    "depth": {"type": "zoedepth"},
    "labels": {"type": "mask2former", "num_classes": 3, **SMALL_MASKS},
}


class Marker:
    """Creates a file if it is unpickled without restriction."""

    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return Path.touch, (self.path,)


def mutations(content, count, reach=None):
    """Seeded copies of a file with a few of its first `reach` bytes changed. Some are cut short too."""
    rng = np.random.default_rng(0)
    for _ in range(count):
        changed = bytearray(content)
        for position in rng.integers(reach or len(content), size=rng.integers(1, 4)):
            changed[position : position + 1] = rng.bytes(1)
        yield bytes(changed[: rng.integers(len(content))] if rng.random() < 0.2 else changed)


def manifest(name):
    return json.loads((REFERENCE / f"{name}.json").read_text())


@lru_cache(maxsize=2)
def reference_state(name):
    """A published checkpoint's tensors, with stand-in values. Shared between tests: copy before changing."""
    return fill_state_dict(manifest(name))


def assert_matches(actual, expected, tolerance=1e-4):
    """Agreement to a share of the expected values' range."""
    actual, expected = (np.asarray(x.detach() if torch.is_tensor(x) else x) for x in (actual, expected))
    assert actual.shape == expected.shape
    assert np.abs(actual - expected).max() <= tolerance * np.ptp(expected)


def unavailable(reason):
    """Skip for want of something from outside the repository, unless this is CI, which must run everything."""
    (pytest.fail if os.environ.get("CI") else pytest.skip)(reason)


def real_data(*parts):
    """A path among the real datasets, which are not in the repository."""
    path = Path(os.environ.get("DANY_TEST_DATA", ROOT.parent / "shared" / "data"), *parts)
    if not path.exists():
        unavailable(f"needs {'/'.join(parts)} under DANY_TEST_DATA")
    return path


def load_from_hub(name, **options):
    """A model that needs the real DINOv2-S."""
    try:
        fetch(RECORDS["dinov2-small"])
    except DanyError as error:
        unavailable(str(error))
    return load(name, **options)
