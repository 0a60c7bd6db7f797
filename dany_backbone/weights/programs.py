"""Reading the weights and the description in a .pt2 archive. Its graph is left alone: loading that can run code."""

import json
from pathlib import Path
from zipfile import ZIP_STORED, ZipFile

import torch
from torch import Tensor

from ..errors import DanyError
from ..inference.description import METADATA_KEY

# By their numbers in torch.export's schema.
DTYPES = {4: torch.int32, 5: torch.int64, 6: torch.float16, 7: torch.float32, 12: torch.bool, 13: torch.bfloat16}
# Tied weights share their bytes, but each becomes a copy of its own when it is loaded.
MAX_SHARING = 4


def is_program(path: Path) -> bool:
    with ZipFile(path) as archive:
        return _member(archive, "archive_format") in archive.namelist()


def read_program_metadata(path: Path) -> dict[str, str]:
    with ZipFile(path) as archive:
        if _member(archive, f"extra/{METADATA_KEY}") not in archive.namelist():
            raise DanyError(f"{path} is a torch.export program that `dany export` did not write.")
        return {METADATA_KEY: _read(archive, f"extra/{METADATA_KEY}").decode()}


def read_program_tensors(path: Path) -> dict[str, Tensor]:
    tensors, storages = {}, {}
    room = MAX_SHARING * path.stat().st_size
    with ZipFile(path) as archive:
        for name, entry in json.loads(_read(archive, "data/weights/model_weights_config.json"))["config"].items():
            if entry["use_pickle"]:
                raise DanyError(f"{path} holds {name!r:.80} as a pickle, which is never run.")
            file, layout = entry["path_name"], entry["tensor_meta"]
            if file not in storages:
                storages[file] = torch.frombuffer(bytearray(_read(archive, f"data/weights/{file}")), dtype=torch.uint8)
            sizes, strides = ([number["as_int"] for number in layout[key]] for key in ("sizes", "strides"))
            values = storages[file].view(DTYPES[layout["dtype"]])
            tensor = values.as_strided(sizes, strides, layout["storage_offset"]["as_int"])
            if tensor.numel() > values.numel() or (room := room - tensor.nbytes) < 0:
                raise ValueError(f"{name} has more values than are stored")
            tensors[name.removeprefix("network.")] = tensor
    return tensors


def _member(archive: ZipFile, name: str) -> str:
    """All members lie in one folder, named as the file was when it was written."""
    return f"{archive.filelist[0].filename.partition('/')[0]}/{name}"


def _read(archive: ZipFile, name: str) -> bytes:
    member = archive.getinfo(_member(archive, name))
    if member.compress_type != ZIP_STORED:  # torch never compresses, and a few bytes could unpack to any size.
        raise ValueError(f"{name} is compressed")
    return archive.read(member)
