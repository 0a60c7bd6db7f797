"""Finding configs, and applying what the command line says to them."""

from collections.abc import Mapping, Sequence
from importlib.resources import files
from pathlib import Path
from typing import Any

from mmengine.config import Config, DictAction

from ..data.datasets import holds_layout
from ..data.folders import child, has_images_and_targets, is_divided
from ..data.layout import IMAGE_FOLDERS
from ..errors import DanyError
from .mistakes import check_is_read, leaves

SHIPPED = Path(str(files("dany_configs")))
OUR_DATASETS = ("dany_backbone.Samples", "dany_backbone.MMSegSamples")
# These decide what a run computes. The rest (logging, workers, how often to save) may change between attempts.
RECIPE = ("model", "train_dataloader", "train_cfg", "optim_wrapper", "param_scheduler", "randomness")
INCIDENTAL = ("num_workers", "val_interval", "gradient_checkpointing", "pool_folder", "micro_batch_size")


def load_config(name: str) -> Config:
    """Read a config file, or a shipped one by its name, such as "depth/zoedepth_small_nyu"."""
    shipped = SHIPPED / (name.removeprefix("configs/").removesuffix(".py") + ".py")
    path = next((path for path in (Path(name), shipped) if path.is_file()), None)
    if path is None:
        folders = (path for path in SHIPPED.iterdir() if path.is_dir() and not path.name.startswith(("_", "mm")))
        names = sorted(f"{folder.name}/{path.stem}" for folder in folders for path in folder.glob("[!_]*.py"))
        raise DanyError(f"{name}: no such config file. These ship with the package: {', '.join(names)}.")
    try:
        return Config.fromfile(path)
    except Exception as error:  # A config is the user's own Python, and can raise anything.
        raise DanyError(f"{path}: cannot be read as a config: {type(error).__name__}: {error}") from error


def apply_options(config: Config, options: Sequence[str]) -> None:
    """Merge `--cfg-options`, which are KEY=VALUE in mmengine's syntax."""
    keys = {option.partition("=")[0] for option in options}
    for option in options:
        key, equals, value = option.partition("=")
        if not equals:
            raise DanyError(f"--cfg-options takes KEY=VALUE, and got {option!r}.")
        check_is_read(config, key)
        # The config's own batch_size would overrule a total that is given here.
        if key.endswith(".total_batch_size") and (overruling := key.replace("total_", "")) not in keys:
            config.merge_from_dict({overruling: None})
        config.merge_from_dict({key: DictAction._parse_iterable(value)})


def datasets_of(loader: Mapping[str, Any] | None) -> list[Any]:
    """A loader's `dataset` is one dataset's settings, or a list of them."""
    if loader is None:
        return []
    return list(loader["dataset"]) if isinstance(loader["dataset"], list | tuple) else [loader["dataset"]]


def point_at_data(config: Config, path: str | None, options: Mapping[str, Any]) -> None:
    """Give the config's dataset another place, or other options, for training and validation alike."""
    changes = {key: value for key, value in {"path": path, **options}.items() if value is not None}
    training = datasets_of(config.get("train_dataloader"))
    if changes and len(training) != 1:
        raise DanyError("This config trains on several datasets: set train_dataloader.dataset.0.path=DIR and so on.")
    folder = Path(path).expanduser() if path else None
    needs_our_reader = changes.keys() - {"path"} or (folder and has_images_and_targets(folder))
    if needs_our_reader and training[0]["type"] == "dany_backbone.MMSegSamples" and training[0].get("dataset"):
        _read_without_mmseg(config)
    for dataset in datasets_of(config.get("train_dataloader")) + datasets_of(config.get("val_dataloader")):
        if dataset["type"] not in OUR_DATASETS and (extra := changes.keys() - {"path"}):
            raise DanyError(f"This config's dataset, {dataset['type']}, takes no {' or '.join(sorted(extra))} option.")
        if folder and dataset.get("layout") and _is_own(folder, dataset["layout"]):
            dataset["layout"] = None
        dataset.update(changes)


def _is_own(folder: Path, layout: str) -> bool:
    return (
        folder.is_dir()
        and bool(child(folder, *IMAGE_FOLDERS) or is_divided(folder))
        and not holds_layout(folder, layout)
    )


def _read_without_mmseg(config: Config) -> None:
    """Keep mmsegmentation's transforms, on files that our reader opens and our metrics score."""
    (training,) = datasets_of(config.train_dataloader)
    for key in training.keys() - {"type", "path", "crop", "transforms"}:
        del training[key]
    if config.get("val_dataloader"):
        config.val_dataloader.dataset = {"type": "dany_backbone.Samples", "path": training["path"]}
        config.pop("val_evaluator", None)


def recipe_of(config: Config) -> dict[str, str]:
    return {
        name: str(value)
        for name, value in leaves({name: config.get(name) for name in RECIPE})
        if value is not None and set(name.split(".")).isdisjoint(INCIDENTAL)
    }
