"""A user's own dataset: images/ beside any of depth/, disparity/, labels/ and sky/, paired by stem."""

import os
from collections.abc import Collection, Iterator
from pathlib import Path
from unicodedata import normalize

from ..errors import DanyError
from .images import IMAGE_SUFFIXES, walk_files
from .layout import IMAGE_FOLDERS, TARGETS, Entry, Layout
from .maps import DECODERS, reading

SPLIT_FOLDERS = {"train": ("train", "training"), "val": ("val", "valid", "validation")}


def child(folder: Path, *names: str) -> Path | None:
    """The first of `names` that is in `folder`, in any letter case."""
    with reading(folder):
        present = {name.lower(): name for name in os.listdir(folder)}
    return next((folder / present[name.lower()] for name in names if name.lower() in present), None)


def split_folder(folder: Path, split: str) -> Path | None:
    found = child(folder, *SPLIT_FOLDERS.get(split, (split,)))
    return found if found and found.is_dir() else None


def is_divided(root: Path) -> bool:
    """Whether the user has made splits, as train/images/ or as images/train/."""
    return any(has_split(root, split) for split in SPLIT_FOLDERS)


def has_split(root: Path, split: str) -> bool:
    return split_folder(child(root, *IMAGE_FOLDERS) or root, split) is not None


def has_images_and_targets(root: Path) -> bool:
    """Whether the folder, or its training part, is laid out as a user's own."""
    folders = (root, split_folder(root, "train")) if root.is_dir() else ()
    return any(folder and child(folder, *IMAGE_FOLDERS) and child(folder, *TARGETS) for folder in folders)


def pairing_key(name: str) -> str:
    """Names pair whatever their letter case, and however the file system stores accents."""
    return normalize("NFC", name).casefold()


def pair_files(root: Path, split: str) -> Iterator[Entry]:
    """Yield every stem. A file that it lacks is given as a pattern, which does not exist and so is reported."""
    folders = _folders(root, split)
    images = _by_stem(folders["images"], IMAGE_SUFFIXES)
    maps = {kind: _by_stem(folders[kind], DECODERS, f".{kind}") for kind in TARGETS if kind in folders}
    maps = {kind: files for kind, files in maps.items() if files}
    if not maps.keys() - {"sky"}:
        raise DanyError(
            f"{folders['images'].parent}: there is no depth/, disparity/ or labels/ to go with the images, "
            f"or they hold no file of a known type ({', '.join(DECODERS)})"
        )
    for key, (name, image) in images.items():
        found = {kind: files.pop(key)[1] for kind, files in maps.items() if key in files}
        if not found.keys() - {"sky"}:
            kind = next(iter(maps))
            found[kind] = f"{folders[kind]}{os.sep}{name}.*"
        yield Entry(name, image, *map(found.get, TARGETS))  # type: ignore[arg-type]
    for name in sorted({name for files in maps.values() for name, _ in files.values()}):
        yield Entry(name, f"{folders['images']}{os.sep}{name}.*")


def _folders(root: Path, split: str) -> dict[str, Path]:
    inner_split = split != "all" and child(root, *IMAGE_FOLDERS)
    outer = root if inner_split or split == "all" else split_folder(root, split) or root
    folders = {"images": child(outer, *IMAGE_FOLDERS)} | {kind: child(outer, kind) for kind in TARGETS}
    if inner_split:
        folders = {kind: folder and split_folder(folder, split) for kind, folder in folders.items()}
    if not folders["images"]:
        if inside := sorted(images.parent.name for images in outer.glob("*/images")):
            raise DanyError(
                f"{outer}: has no images/ folder. Choose one of the datasets in it: {', '.join(inside[:9])}."
            )
        raise DanyError(
            f"{outer}: has no images/ folder. A dataset is a folder with images/ and any of depth/, disparity/ and "
            "labels/, a folder with train/ and val/ of that form, or a list file. For a public set, give --dataset."
        )
    return {kind: folder for kind, folder in folders.items() if folder}


def _by_stem(folder: Path, suffixes: Collection[str], ending: str = "") -> dict[str, tuple[str, str]]:
    """Each file's name and path. `ending` is what `dany predict` adds to a stem."""
    files: dict[str, tuple[str, str]] = {}
    start = len(os.path.join(folder, ""))
    for path in map(str, walk_files(folder, tuple(suffixes))):
        name = path[start : path.rindex(".")].replace(os.sep, "/").removesuffix(ending)
        first = files.setdefault(pairing_key(name), (name, path))[1]
        if first != path:
            raise DanyError(f"{first} and {path} have the same stem, so it is unclear which to pair. Keep one.")
    return files


# Renderers write 65504, the largest half float, or 1e10 where a ray hits nothing.
OWN = Layout("own", {}, valid=(0.0, 65504.0))
