"""Finding samples in the public sets that an index file describes, rather than their paths alone."""

import csv
import json
import os
from collections.abc import Iterator
from pathlib import Path

from ..errors import DanyError, require
from .layout import Entry
from .lists import listed_entries
from .maps import reading
from .patterns import Files
from .text_files import Row, read_list

KITTI_BASES = ("*", "*/train", "*/val")
HYPERSIM_FILES = Files(
    "{scene}/images/scene_{camera}_final_preview/frame.{n}.tonemap.jpg",
    "{scene}/images/scene_{camera}_geometry_hdf5/frame.{n}.depth_meters.hdf5",
)


def find_index(root: Path, what: str, *patterns: str) -> Path:
    """The file that divides a set into splits. Without it, scoring every sample would not be the benchmark."""
    found = next((path for pattern in patterns for path in sorted(root.glob(pattern))), None)
    if found is None:
        raise DanyError(
            f"{root}: the splits are defined by {what}, which is not here. "
            "Put it in this folder, or give --split-file, or use every sample with --split all."
        )
    return found


def nyu_frames(key: str | None, root: Path) -> Iterator[Entry]:
    """The frames of the official .mat that splits.mat lists under `key`, or all of them."""
    for path in sorted(root.glob("*labeled*.mat"))[:1]:
        if key:
            index = find_index(root, "splits.mat", "*splits.mat")
            with reading(index):
                numbers = require("scipy.io", "train", "Reading .mat").loadmat(index)[key].ravel().tolist()
        else:
            with reading(path), require("h5py", "train", "Reading HDF5").File(path, "r") as file:
                numbers = range(1, len(file["images"]) + 1)
        for number in numbers:  # MATLAB counts from 1, and the usual extracted files from 0
            yield Entry(f"rgb_{int(number) - 1:05d}", str(path), str(path), frame=int(number) - 1)


def kitti_frames(root: Path) -> Iterator[Entry]:
    """Every frame of the left colour camera that has annotated depth."""
    tail = "*_drive_*_sync/proj_depth/groundtruth/image_02/*.png"

    def rows() -> Iterator[Row]:
        for depth in (path for base in (".", *KITTI_BASES) for path in root.glob(f"{base}/{tail}")):
            drive = depth.parts[-5]
            image = f"{drive[:10]}/{drive}/image_02/data/{depth.name}"
            yield Row(0, image, {"image": image, "depth": depth.relative_to(root).as_posix()})

    return listed_entries(root, rows(), root, KITTI_BASES)


def kitti_eigen(part: str, root: Path) -> Iterator[Entry]:
    if any(True for _ in kitti_frames(root)):
        source = "from metric_depth/train_test_inputs/ in github.com/LiheYoung/Depth-Anything"
        index = find_index(root, f"kitti_eigen_{part}_files_with_gt.txt ({source})", f"*eigen_{part}_files*.txt")
        yield from listed_entries(index, read_list(index, "depth"), root, KITTI_BASES)


def sunrgbd_scenes(root: Path) -> Iterator[Entry]:
    for folder in root.glob("**/image"):
        yield _sunrgbd_scene(root, folder.parent)


def sunrgbd_split(key: str, root: Path) -> Iterator[Entry]:
    if any(True for _ in sunrgbd_scenes(root)):
        toolbox = "SUNRGBDtoolbox/traintestSUNRGBD/allsplit.mat"
        index = find_index(root, "the toolbox's allsplit.mat", "allsplit.mat", toolbox, f"../{toolbox}")
        with reading(index):
            listed = require("scipy.io", "train", "Reading .mat").loadmat(index)[key].ravel()
            scenes = [str(cell.item()).partition("/SUNRGBD/")[2].strip("/") for cell in listed]
        base = root / "SUNRGBD" if (root / "SUNRGBD").is_dir() else root
        yield from (_sunrgbd_scene(root, base / scene) for scene in scenes)


def _sunrgbd_scene(root: Path, scene: Path) -> Entry:
    """A scene has one image and one depth file, whose stems differ."""
    image, depth = (min(scene.glob(each), default=scene / each) for each in ("image/[!.]*.jpg", "depth/[!.]*.png"))
    return Entry(image.relative_to(root).with_suffix("").as_posix(), str(image), str(depth))


def sunrgbd_repack(root: Path) -> Iterator[Entry]:
    """The test set as ZoeDepth reads it, in which only the images' numbers are padded."""
    for image in root.glob("rgb/img-[0-9]*.jpg"):
        yield Entry(f"rgb/{image.stem}", str(image), str(root / "depth" / f"{image.stem[4:].lstrip('0')}.png"))


def hypersim_split(part: str, root: Path) -> Iterator[Entry]:
    if any(True for _ in HYPERSIM_FILES(root)):
        name = "metadata_images_split_scene_v1.csv"
        index = find_index(root, name, name, f"../{name}", f"../analysis/{name}")
        with reading(index), index.open(encoding="utf-8-sig", newline="") as file:
            for row in csv.DictReader(file):
                if row["split_partition_name"] == part and row["included_in_public_release"].lower() == "true":
                    fields = {"scene": row["scene_name"], "camera": row["camera_name"], "n": row["frame_id"].zfill(4)}
                    yield HYPERSIM_FILES.entry(os.path.join(root, ""), fields)


def da2k_images(root: Path) -> Iterator[Entry]:
    index = root / "annotations.json"
    if index.is_file():
        with reading(index):
            for image, notes in json.loads(index.read_bytes()).items():
                pairs = tuple(_nearer_first(note) for note in notes)
                parts = [part for part in Path(image).with_suffix("").parts if part not in ("/", "..")]
                yield Entry("/".join(parts), str(root / image), pairs=pairs, group=Path(image).parent.name or None)


def _nearer_first(note: dict) -> tuple[int, ...]:
    nearer = note["closer_point"]
    (row, column), (far_row, far_column) = note[nearer], note["point2" if nearer == "point1" else "point1"]
    return int(row), int(column), int(far_row), int(far_column)
