import io
import json
import os
import pickle
import random
import tarfile
import zipfile
from collections import OrderedDict, defaultdict

import numpy as np
import pytest
import torch
from safetensors.torch import save_file

from dany_backbone import DanyError
from dany_backbone.weights.tensor_files import read_tensors
from support import mutations

STATE = {
    "weight": torch.arange(12.0).reshape(3, 4).T,
    "slice": torch.arange(10).half()[3:8:2],
    "parameter": torch.nn.Parameter(torch.ones(2).bfloat16()),
    "count": torch.tensor(7),
}
both_formats = pytest.mark.parametrize("zipped", [True, False])


class Call:
    """Unpickles as `function(*args)`."""

    def __init__(self, function, *args):
        self.call = function, args

    def __reduce__(self):
        return self.call


@both_formats
@pytest.mark.parametrize("wrapper", [None, "model", "state_dict"])
@pytest.mark.parametrize("prefix", ["", "module.", "module._orig_mod."])
def test_wrappers_are_removed(tmp_path, zipped, wrapper, prefix):
    state = OrderedDict((prefix + name, tensor) for name, tensor in STATE.items())
    contents = {wrapper: state, "rng": torch.zeros(3)} if wrapper else state
    torch.save(contents, tmp_path / "a.pth", _use_new_zipfile_serialization=zipped)
    torch.testing.assert_close(read_tensors(tmp_path / "a.pth"), STATE)


def test_a_recompressed_file_gives_the_same_values(tmp_path):
    torch.save(STATE, tmp_path / "a.pth")
    with zipfile.ZipFile(tmp_path / "a.pth") as old, zipfile.ZipFile(tmp_path / "b.pth", "w", 8) as new:
        for name in old.namelist():
            new.writestr(name, old.read(name))
    torch.testing.assert_close(read_tensors(tmp_path / "b.pth"), STATE)


@both_formats
@pytest.mark.parametrize("protocol", [2, 4])
def test_an_mm_checkpoint_with_logging_objects_loads(tmp_path, zipped, protocol):
    """https://github.com/open-mmlab/mmengine/issues/1655"""
    from mmengine.config import ConfigDict
    from mmengine.logging import HistoryBuffer

    contents = {
        "meta": {"cfg": ConfigDict(a=[1]), "seed": np.int64(3), "tags": {"a"}, "runs": defaultdict(list, a=[1])},
        "state_dict": STATE,
        "message_hub": {"log_scalars": OrderedDict(loss=HistoryBuffer([0.5], [1]))},
    }
    torch.save(contents, tmp_path / "a.pth", pickle_protocol=protocol, _use_new_zipfile_serialization=zipped)
    torch.testing.assert_close(read_tensors(tmp_path / "a.pth"), STATE)


@both_formats
@pytest.mark.parametrize("nested", [False, True])
def test_a_pickle_is_never_run(tmp_path, zipped, nested):
    marker = tmp_path / "ran"
    payload = Call(os.makedirs, str(marker))
    if nested:
        inner = io.BytesIO()
        torch.save(payload, inner, _use_new_zipfile_serialization=False)
        payload = Call(torch.storage._load_from_bytes, inner.getvalue())
    torch.save({"model": STATE, "extra": payload}, tmp_path / "a.pth", _use_new_zipfile_serialization=zipped)
    torch.testing.assert_close(read_tensors(tmp_path / "a.pth"), STATE)
    assert not marker.exists()
    torch.load(tmp_path / "a.pth", weights_only=False)
    assert marker.exists()


def test_a_plain_pickle_is_never_run(tmp_path):
    (tmp_path / "a.pkl").write_bytes(pickle.dumps(Call(os.makedirs, str(tmp_path / "ran"))))
    with pytest.raises(DanyError, match=r"a\.pkl"):
        read_tensors(tmp_path / "a.pkl")
    assert not (tmp_path / "ran").exists()


@pytest.mark.filterwarnings("ignore")
def test_programs_and_archives_are_refused(tmp_path):
    layer = torch.nn.Linear(2, 2)
    torch.jit.trace(layer, torch.zeros(2)).save(str(tmp_path / "script.pt"))
    torch.save(layer, tmp_path / "whole.pt")
    with tarfile.open(tmp_path / "a.tar", "w") as archive:
        archive.add(tmp_path / "whole.pt", "storages")
    with zipfile.ZipFile(tmp_path / "a.zip", "w") as archive:
        archive.write(tmp_path / "whole.pt", "whole.pt")
    causes = {"script.pt": "TorchScript", "whole.pt": "whole pickled model", "a.tar": "tar arch", "a.zip": "zip arch"}
    for name, cause in causes.items():
        with pytest.raises(DanyError, match=cause):
            read_tensors(tmp_path / name)


@pytest.mark.parametrize(
    ("contents", "cause"),
    [
        (b"", "is empty"),
        (b"version https://git-lfs.github.com/spec/v1\noid sha256:0\nsize 9\n", "Git LFS pointer"),
        (b"\n<!DOCTYPE html><html>", "web page"),
        (b"Entry not found", "not a weights file"),
    ],
)
def test_what_failed_downloads_leave_is_named(tmp_path, contents, cause):
    (tmp_path / "a.pth").write_bytes(contents)
    with pytest.raises(DanyError, match=rf"a\.pth .*{cause}"):
        read_tensors(tmp_path / "a.pth")


@pytest.mark.parametrize("kind", ["zip", "legacy", "safetensors"])
def test_a_file_cut_anywhere_is_refused(tmp_path, kind):
    path, state = tmp_path / "a.bin", {"weight": torch.ones(300)}
    if kind == "safetensors":
        save_file(state, path)
    else:
        torch.save(state, path, _use_new_zipfile_serialization=kind == "zip")
    whole = path.read_bytes()
    for length in [len(whole) - 1, *random.Random(0).sample(range(9, len(whole)), 40)]:
        path.write_bytes(whole[:length])
        with pytest.raises(DanyError, match="cut short or damaged"):
            read_tensors(path)


def members_of(path):
    with zipfile.ZipFile(path) as archive:
        return {name: archive.read(name) for name in archive.namelist()}


def write_zip(path, members):
    with zipfile.ZipFile(path, "w") as archive:
        for name, content in members.items():
            archive.writestr(name, content)


@pytest.fixture(scope="module")
def program(tmp_path_factory):
    path = tmp_path_factory.mktemp("program") / "a.pt2"
    torch.export.save(torch.export.export(torch.nn.Linear(30, 20), (torch.zeros(30),)), path)
    return members_of(path)


WEIGHTS_INDEX = "a/data/weights/model_weights_config.json"


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("part", ["legacy", "pickle", "archive", "program index", "program archive"])
def test_a_damaged_file_gives_tensors_or_a_message(tmp_path, part, program):
    path, refused = tmp_path / "a.pth", 0
    torch.save(STATE, path, _use_new_zipfile_serialization=part != "legacy")
    if part.startswith("program"):
        write_zip(path, program)
    # Damage to a member needs a new archive, or the CRC would catch it before our reader does.
    member = {"pickle": "a/data.pkl", "program index": WEIGHTS_INDEX}.get(part)
    members = members_of(path) if member else {}
    for content in mutations(members[member] if member else path.read_bytes(), 300):
        write_zip(path, {**members, member: content}) if member else path.write_bytes(content)
        try:
            for tensor in read_tensors(path).values():
                assert tensor.clone().shape == tensor.shape  # Reads every value that it claims to have.
        except DanyError as error:
            assert "a.pth" in str(error)
            refused += 1
    assert 30 < refused < 300


@pytest.mark.parametrize("field", ["sizes", "strides", "storage_offset"])
@pytest.mark.parametrize("number", [-1, 1000, 2**62, None])
def test_a_program_cannot_claim_more_than_it_stores(tmp_path, program, field, number):
    index = json.loads(program[WEIGHTS_INDEX])
    entry = index["config"]["weight"]
    if number is None:  # The same bytes, many times over.
        index["config"] = dict.fromkeys(map(str, range(1000)), entry)
    else:
        entry["tensor_meta"][field] = {"as_int": number} if field == "storage_offset" else [{"as_int": number}] * 2
    write_zip(tmp_path / "a.pt2", {**program, WEIGHTS_INDEX: json.dumps(index)})
    with pytest.raises(DanyError, match=r"a\.pt2 is cut short or damaged"):
        read_tensors(tmp_path / "a.pt2")
