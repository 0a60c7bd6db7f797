"""Measure what self-training costs: the input pipeline on one core, start-up on long lists, storage and arithmetic.

Times are CPU times of one thread.
"""

import argparse
import multiprocessing
import resource
import tarfile
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from dataclasses import replace
from itertools import cycle, islice, pairwise
from pathlib import Path

import cv2
import torch
from torch.utils.flop_counter import FlopCounterMode

import dany_backbone as dany
from dany_backbone.data.images import IMAGE_SUFFIXES, walk_files
from dany_backbone.encoder.sizes import SIZES
from dany_backbone.engine.batches import Batches, Source
from dany_backbone.engine.hardware import tuned_cpu
from dany_backbone.engine.selftrain_sources import Labelled, Unlabelled
from dany_backbone.selftrain.labelling import label_shard
from dany_backbone.selftrain.pool import ImagePool
from dany_backbone.selftrain.store import LabelStore

VIEW = {"size": 518, "crop": (518, 518)}


def rate(source: Source, steps: int) -> float:
    batches, started = Batches([source], [8], seed=0), time.process_time()
    for step in range(steps):
        batches[step]
    return 8 * steps / (time.process_time() - started)


def start_up(folder: Path, listed: Path | None) -> str:
    """In a new process: the cells for its imports, its indexing, its first batch and its peak memory."""
    cv2.setNumThreads(0)
    times = [0, time.process_time()]
    if listed:
        ImagePool.create(folder, [listed])
    times.append(time.process_time())
    Batches([Unlabelled(str(folder), VIEW)], [8], seed=0)[0]
    times.append(time.process_time())
    cells = [f"{end - start:.2f} s" for start, end in pairwise(times)]
    return " | ".join([*cells, f"{resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024:.0f} MB"])


def forward_tflop(size: str) -> float:
    """By torch's counter: the benchmark's, fvcore, would have to run the giant model for real."""
    with torch.device("meta"), FlopCounterMode(display=False) as counter:
        dany.Network(dany.DepthAnythingViT(size), {"disparity": {"type": "dpt"}})(torch.empty(1, 3, 518, 518))
    return counter.get_total_flops() / 1e12


def measure_start_up(folder: Path, photos: list[Path], counts: list[int]) -> None:
    print("| Listed images | Start | Imports | Indexing | First batch | Peak memory |\n|---|---|---|---|---|---|")
    for count in counts:
        with (folder / "list.txt").open("w") as listed:
            listed.writelines(f"{photo}\n" for photo in islice(cycle(photos), count))
        for name, source in (("first", folder / "list.txt"), ("later", None)):
            with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as fresh:
                print(f"| {count:,} | {name} | {fresh.submit(start_up, folder / 'index', source).result()} |")
    print(f"The index takes {sum(x.stat().st_size for x in (folder / 'index').iterdir()) / count:.0f} bytes an image.")


def measure_rates(folder: Path, photos: list[Path], args: argparse.Namespace) -> None:
    teacher = dany.load(args.teacher, device="cpu")
    teacher.preprocessing = replace(teacher.preprocessing, size=518)
    store = LabelStore.create(ImagePool.create(folder / "store", photos), teacher.name, "timing", 518)
    for shard in store.shards:
        label_shard(teacher, store, shard)
    stored = sum(store.path_of(shard).stat().st_size for shard in store.shards)
    print(f"A pseudo-label takes {stored / len(photos) / 1000:.0f} kB.\n\n| Source | Views a second |\n|---|---|")
    with tarfile.open(folder / "photos.tar", "w") as tar:
        for photo in photos:
            tar.add(photo, photo.name)
    ImagePool.create(folder / "tar", [folder / "photos.tar"])
    sources: dict[str, Source] = {
        "Labelled": Labelled([{"path": args.labelled, "depth_scale": args.depth_scale}], VIEW),
        "Unlabelled, with stored labels": Unlabelled(str(store.folder), VIEW, fingerprint=store.fingerprint),
        "Unlabelled, for an online teacher": Unlabelled(str(store.folder), VIEW),
        "The same, from a tar shard": Unlabelled(str(folder / "tar"), VIEW),
    }
    for name, source in sources.items():
        print(f"| {name} | {rate(source, args.steps):.0f} |")


@tuned_cpu()
def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--labelled", required=True, metavar="DIR")
    parser.add_argument("--depth-scale", type=float)
    parser.add_argument("--unlabelled", required=True, type=Path, metavar="DIR")
    parser.add_argument("--teacher", required=True, metavar="MODEL")
    parser.add_argument("--images", type=int, default=40, help="how many photos to label")
    parser.add_argument("--steps", type=int, default=40, help="how many batches of 8 to time")
    parser.add_argument("--listed", type=int, nargs="+", default=[100_000, 1_000_000])
    args = parser.parse_args()
    photos = walk_files(args.unlabelled.resolve(), IMAGE_SUFFIXES)
    torch.set_num_threads(1)
    cv2.setNumThreads(0)
    with tempfile.TemporaryDirectory() as folder:
        # First, because a new process inherits its parent's peak memory.
        measure_start_up(Path(folder), photos, args.listed)
        measure_rates(Path(folder), photos[:: max(len(photos) // args.images, 1)], args)
    print("\nTFLOP in a forward pass:", ", ".join(f"{size} {forward_tflop(size):.2f}" for size in SIZES))


if __name__ == "__main__":
    main()
