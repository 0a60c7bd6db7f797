"""Small files that ask for a great deal are refused, by name, before they get it."""

import json
import re
import struct
import subprocess
import sys
import zipfile
import zlib

import pytest
from PIL import Image

from dany_backbone import DepthAnythingViT, Network
from dany_backbone.inference.preprocessing import Preprocessing
from dany_backbone.weights.checkpoint import Checkpoint, save_checkpoint
from support import TINY

# The cap is on top of what the imports take. The peak shows that it was not the cap that did the refusing.
CAPPED = """
import contextlib, io, json, re, resource, sys
import dany_backbone.cli, dany_backbone.inference.job, dany_backbone.weights.loading, dany_heads.dpt

def status(field):
    return 1024 * int(re.search(field + r":\\s*(\\d+)", open("/proc/self/status").read())[1])

resource.setrlimit(resource.RLIMIT_DATA, (status("VmData") + 2**31,) * 2)
before, results = status("VmHWM"), []
for arguments in json.loads(sys.argv[1]):
    with contextlib.redirect_stderr(io.StringIO()) as errors:
        results.append((dany_backbone.cli.main(arguments), errors.getvalue(), status("VmHWM") - before))
print(json.dumps(results))
"""


def write_files(folder):
    network = Network(DepthAnythingViT(TINY), {"disparity": {"type": "dpt"}})
    save_checkpoint(folder / "model.safetensors", Checkpoint(network, Preprocessing(56)))
    Image.new("RGB", (64, 48)).save(folder / "photo.png")
    png = (folder / "photo.png").read_bytes()
    header = b"IHDR" + struct.pack(">II", 20_000, 20_000) + png[24:29]
    (folder / "huge.png").write_bytes(png[:12] + header + struct.pack(">I", zlib.crc32(header)) + png[33:])
    (folder / "header.safetensors").write_bytes(struct.pack("<Q", 2**40) + b"{}")
    (folder / "memo.pth").write_bytes(b"\x80\x02Nr" + struct.pack("<I", 50_000_000) + b".")
    with zipfile.ZipFile(folder / "packed.pth", "w", zipfile.ZIP_DEFLATED, compresslevel=1) as archive:
        archive.writestr("a/version", "3")
        with archive.open("a/data.pkl", "w") as member:
            for _ in range(300):
                member.write(bytes(2**20))


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
def test_limits_refuse_under_a_memory_cap(tmp_path):
    write_files(tmp_path)
    cases = {
        "huge.png: .*pixels": ["huge.png", "--model", "model.safetensors"],
        "photo.png: .*tokens": ["photo.png", "--model", "model.safetensors", "--size", "5000"],
        "photo.png: .*limit": ["photo.png", "--model", "model.safetensors", "--size", "50000"],
        "header.safetensors .*header": ["photo.png", "--model", "header.safetensors"],
        "memo.pth .*damaged": ["photo.png", "--weights", "memo.pth"],
        "packed.pth .*unpack": ["photo.png", "--weights", "packed.pth"],
    }
    commands = json.dumps([["predict", "-o", "out", "--device", "cpu", *arguments] for arguments in cases.values()])
    done = subprocess.run([sys.executable, "-c", CAPPED, commands], cwd=tmp_path, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    for cause, (status, message, growth) in zip(cases, json.loads(done.stdout.splitlines()[-1]), strict=True):
        assert status == 1 and re.search(cause, message), message
        assert growth < 150e6, message
