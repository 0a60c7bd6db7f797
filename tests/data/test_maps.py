import pickle
import struct
import tracemalloc
import zlib

import cv2
import h5py
import numpy as np
import pytest
from data_files import full, ramp, save
from PIL import Image

from dany_backbone.data.maps import read_indices, read_map
from dany_backbone.errors import DanyError
from support import Marker, mutations

FLOAT_SUFFIXES = [".tiff", ".npy", ".pfm", ".dpt", ".exr", ".h5"]


@pytest.mark.parametrize("suffix", FLOAT_SUFFIXES)
def test_floats_come_back_exactly(tmp_path, suffix):
    values = ramp()
    values[1, 2] = np.nan
    np.testing.assert_array_equal(read_map(save(tmp_path / f"é {suffix}", values)), values)


@pytest.mark.parametrize("suffix", [".PNG", ".tif", ".pgm"])
@pytest.mark.parametrize("channels", [1, 3])
def test_sixteen_bits_survive(tmp_path, suffix, channels):
    values = (ramp() * 9000).astype(np.uint16)
    path = tmp_path / f"a{suffix}"
    path.write_bytes(cv2.imencode(suffix.replace("pgm", "pnm"), np.dstack([values] * channels))[1].tobytes())
    np.testing.assert_array_equal(read_map(path), values)


def test_pfm_agrees_with_opencv_and_reads_big_endian(tmp_path):
    cv2.imwrite(str(tmp_path / "a.pfm"), ramp())
    big = save(tmp_path / "b.pfm", b"Pf\r\n8 6\r\n1\r\n" + ramp()[::-1].astype(">f4").tobytes())
    np.testing.assert_array_equal(read_map(tmp_path / "a.pfm"), ramp())
    np.testing.assert_array_equal(read_map(big), ramp())


@pytest.mark.parametrize("values", [ramp()[None], ramp()[..., None], np.asfortranarray(ramp()), ramp().astype(">f8")])
def test_npy_in_any_arrangement(tmp_path, values):
    np.testing.assert_array_equal(read_map(save(tmp_path / "a.npy", values)), ramp())


def test_exr_depth_is_found_among_channels(tmp_path):
    one = full(1, np.float32)
    blender = {"Layer.Combined.R": one, "Layer.Normal.Z": one, "Layer.Depth.Z": ramp()}
    np.testing.assert_array_equal(read_map(save(tmp_path / "a.exr", blender)), ramp())
    grey = {"R": ramp(), "G": ramp(), "B": ramp(), "A": one}
    np.testing.assert_array_equal(read_map(save(tmp_path / "b.exr", grey)), ramp())
    with pytest.raises(DanyError, match="which of its channels"):
        read_map(save(tmp_path / "c.exr", {"U": one, "V": ramp()}))


def test_palette_labels_are_indices_and_colour_labels_are_refused(tmp_path):
    indices = np.tile(np.uint8([0, 1, 2, 255]), (5, 2))
    picture = Image.fromarray(indices)
    picture.putpalette(np.random.default_rng(0).integers(0, 256, 768).tolist())
    picture.save(tmp_path / "a.png")
    picture.convert("RGB").save(tmp_path / "b.png")
    np.testing.assert_array_equal(read_indices(tmp_path / "a.png"), indices)
    with pytest.raises(DanyError, match=r"b\.png: is a colour picture"):
        read_indices(tmp_path / "b.png")
    with pytest.raises(DanyError, match="JPEG"):
        read_indices(save(tmp_path / "c.jpg", indices))


def test_pickles_never_run(tmp_path):
    marker = tmp_path / "ran"
    save(tmp_path / "a.npy", np.array([[Marker(marker)]]))
    save(tmp_path / "b.npy", pickle.dumps(Marker(marker)))
    for name in ("a.npy", "b.npy"):
        with pytest.raises(DanyError, match=name):
            read_map(tmp_path / name)
    assert not marker.exists()


def test_hdf5_does_not_read_other_files(tmp_path):
    other = save(tmp_path / "other.bin", ramp().tobytes())
    with h5py.File(tmp_path / "a.h5", "w") as file:
        file.create_dataset("depth", (6, 8), "f4", external=[(str(other), 0, 192)])
    with pytest.raises(DanyError, match="stored in this file"):
        read_map(tmp_path / "a.h5")


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@pytest.mark.parametrize("side", [12_000, 2**31 - 1])
def test_huge_headers_are_refused_before_allocating(tmp_path, side):
    save(tmp_path / "a.pfm", b"Pf\n%d %d\n-1\n" % (side, side))
    save(tmp_path / "a.dpt", b"PIEH" + struct.pack("<ii", side, side))
    with (tmp_path / "a.npy").open("wb") as file:
        np.lib.format.write_array_header_1_0(file, {"descr": "<f4", "fortran_order": False, "shape": (side, side)})
    with h5py.File(tmp_path / "a.h5", "w") as file:
        file.create_dataset("depth", (side, side), "u1", chunks=(8, 8))
    png = save(tmp_path / "a.png", full(1)).read_bytes()
    header = b"IHDR" + struct.pack(">II", side, side) + png[24:29]
    save(tmp_path / "a.png", png[:12] + header + struct.pack(">I", zlib.crc32(header)) + png[33:])
    tracemalloc.start()
    try:
        for path in tmp_path.iterdir():
            with pytest.raises(DanyError, match=path.name):
                read_map(path)
        assert tracemalloc.get_traced_memory()[1] < 20e6
    finally:
        tracemalloc.stop()


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("suffix", [".pfm", ".dpt", ".npy", ".png"])
def test_damaged_files_give_a_map_or_a_message(tmp_path, suffix):
    path, refused = save(tmp_path / f"a{suffix}", full(900) if suffix == ".png" else ramp()), 0
    for content in mutations(path.read_bytes(), 200, reach=70):
        path.write_bytes(content)
        try:
            assert read_map(path).ndim == 2
        except DanyError as error:
            assert path.name in str(error)
            refused += 1
    assert refused > 50
