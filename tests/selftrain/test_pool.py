"""Folders, lists and tar shards of unlabelled images."""

import io
import pickle
import shutil
import tarfile
import tracemalloc

import numpy as np
import pytest
from PIL import Image

from dany_backbone.errors import DanyError
from dany_backbone.selftrain import listing
from dany_backbone.selftrain.pool import ImagePool

NAMES = ["a.png", "sub/b, c.PNG", "sub/é d.png"]


@pytest.fixture
def photos(tmp_path):
    """Image n is filled with the value n."""
    (tmp_path / "photos/sub").mkdir(parents=True)
    for number, name in enumerate(NAMES):
        Image.new("RGB", (8, 6), (number,) * 3).save(tmp_path / "photos" / name, "PNG")
    return tmp_path / "photos"


def values(folder, *sources):
    pool = pickle.loads(pickle.dumps(ImagePool.create(folder / "index", sources)))
    return [int(pool.read(index).image[0, 0, 0]) for index in range(len(pool))]


def write_tar(path, members, mode="w"):
    with tarfile.open(path, mode) as tar:
        for name, content in members.items():
            info = tarfile.TarInfo(name)
            info.size = len(content)
            tar.addfile(info, io.BytesIO(content))
    return path


def test_a_folder_gives_its_photos_and_nothing_else(photos, tmp_path):
    for name in (".hidden.png", "__MACOSX/._a.png", "notes.txt", "backup.tar.gz"):
        (photos / name).parent.mkdir(exist_ok=True)
        (photos / name).write_text("x")
    (photos / "sub/up").symlink_to(photos)
    assert values(tmp_path, photos) == [0, 1, 2]


def test_a_labelled_sets_maps_are_not_taken_for_photos(toy, tmp_path):
    assert len(ImagePool.create(tmp_path, [toy / "labelled"])) == 10
    scans = shutil.copytree(toy / "labelled", tmp_path / "scans")
    next(scans.rglob("images")).rename(next(scans.rglob("images")).with_name("RGB"))
    assert len(ImagePool.create(tmp_path, [scans])) == 10


@pytest.mark.parametrize(
    "text",
    [
        "a.png\nsub/b, c.PNG\nsub/é d.png",
        "\ufeffa.png\r\n\r\n# a comment.png\r\nsub\\b, c.PNG \r\n  ./sub/é d.png\r\n,,\r\n",
        'image,depth\na.png,sub/é d.png\n"sub/b, c.PNG",a.png\nsub/é d.png,\n',
        "id;file\r1;a.png\r2;sub/b, c.PNG\r3;sub/é d.png\r",
        "a.png sub/é d.png 518.8\nsub/b, c.PNG\ta.png\n'sub/é d.png'\n",
    ],
)
@pytest.mark.parametrize("chunk", [5, 1000])
def test_lists_read_the_same_however_they_were_saved(text, chunk, photos, tmp_path, monkeypatch):
    monkeypatch.setattr(listing, "CHUNK_BYTES", chunk)
    (photos / "list.txt").write_bytes(text.encode())
    assert values(tmp_path, photos / "list.txt") == [0, 1, 2]


def test_a_lost_image_is_not_replaced_by_its_depth_file(photos, tmp_path):
    (photos / "list.txt").write_text("lost.png,a.png\n")
    with pytest.raises(DanyError, match=r"lost\.png: cannot be read"):
        values(tmp_path, photos / "list.txt")


def test_tar_shards_are_read_alone_in_folders_and_from_lists(photos, tmp_path):
    files = [(photos / name).read_bytes() for name in NAMES]
    (tmp_path / "shards").mkdir()
    first = write_tar(tmp_path / "shards/0.tar", {"./x.png": files[2], "x.json": b"{}", "._x.png": b"x"})
    write_tar(tmp_path / "shards/1.tar", {"long/" * 40 + "y.png": files[1], "z.png": files[0]})
    (tmp_path / "list.txt").write_text("shards/1.tar\nphotos/a.png\n")
    assert values(tmp_path, first, tmp_path / "shards", tmp_path / "list.txt") == [2, 2, 1, 0, 1, 0, 0]


def test_exif_rotation_is_applied_also_in_a_shard_and_when_decoding_smaller(tmp_path):
    exif = Image.Exif()
    exif[0x0112] = 6
    Image.new("RGB", (320, 160)).save(tmp_path / "a.jpg", exif=exif)
    shard = write_tar(tmp_path / "a.tar", {"a.jpg": (tmp_path / "a.jpg").read_bytes()})
    pool = ImagePool.create(tmp_path / "index", [tmp_path / "a.jpg", shard])
    assert [pool.read(index, 70).image.shape for index in range(2)] == [(160, 80, 3)] * 2


def test_sources_that_cannot_be_used_are_named(photos, tmp_path):
    (tmp_path / "empty").mkdir()
    (tmp_path / "wide.txt").write_text("a.png\n", encoding="utf-16")
    (tmp_path / "long.txt").write_text("a" * 10**6)
    write_tar(tmp_path / "a.tar.gz", {"a.png": b"x"}, "w:gz")
    shutil.copy(tmp_path / "a.tar.gz", tmp_path / "b.tar")
    whole = write_tar(tmp_path / "cut.tar", {"a.png": bytes(5000), "b.png": bytes(5000)}).read_bytes()
    (tmp_path / "cut.tar").write_bytes(whole[:3000])
    causes = {"empty": "no images", "absent": "no such", "wide.txt": "UTF-8", "long.txt": "limit"}
    for name, cause in {**causes, "a.tar.gz": "compressed", "b.tar": "damaged", "cut.tar": "damaged"}.items():
        with pytest.raises(DanyError, match=f"{name}: .*{cause}"):
            ImagePool.create(tmp_path / "index", [photos, tmp_path / name])
        assert not list((tmp_path / "index").glob("*"))


def test_damaged_shard_members_raise_nothing_but_dany_errors(tmp_path):
    rng, encoded = np.random.default_rng(0), io.BytesIO()
    Image.fromarray(rng.integers(0, 255, (24, 24, 3), dtype=np.uint8)).save(encoded, "JPEG")
    members = {}
    for number in range(200):
        content = np.frombuffer(encoded.getvalue(), np.uint8).copy()
        content[rng.integers(len(content), size=4)] = rng.integers(256, size=4)
        members[f"{number}.jpg"] = content[: rng.integers(2 * len(content))].tobytes()
    pool, refused = ImagePool.create(tmp_path, [write_tar(tmp_path / "a.tar", members)]), []
    for index in range(200):
        try:
            assert pool.read(index).image.dtype == np.uint8
        except DanyError as error:
            refused.append(f"a.tar/{index}.jpg: " in str(error))
    assert 50 < sum(refused) == len(refused) < 200


def test_memory_does_not_grow_with_the_list(photos, tmp_path):
    peaks = []
    for count in (20_000, 200_000):
        (tmp_path / "list.txt").write_text(f"{photos}/a.png\n" * count)
        tracemalloc.start()
        pool = ImagePool.create(tmp_path / "index", [tmp_path / "list.txt"])
        assert (len(pool), pool.read(count - 1).image.shape) == (count, (6, 8, 3))
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    assert peaks[1] < 1.2 * peaks[0]
