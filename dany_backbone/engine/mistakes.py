"""Naming a config's misspelt entries, which mmengine would ignore or answer with a traceback."""

import re
from collections.abc import Collection, Iterator, Mapping
from contextlib import contextmanager
from difflib import get_close_matches
from typing import Any

import torch
from mmengine.config import Config

from ..errors import DanyError

RUNNER_ARGUMENTS = (
    *("model", "train_dataloader", "val_dataloader", "train_cfg", "optim_wrapper", "randomness", "launcher"),
    *("default_hooks", "custom_hooks", "visualizer", "log_processor", "default_scope"),
)
TRAINING_KEYS = (
    *RUNNER_ARGUMENTS,
    *("param_scheduler", "val_evaluator", "precision", "fsdp", "work_dir", "resume", "load_from", "log_level"),
    # The runner looks these up in the config.
    *("env_cfg", "sync_bn", "model_wrapper_cfg", "find_unused_parameters", "compile", "activation_checkpointing"),
)
SELF_TRAINING_KEYS = ("labelled", "unlabelled", "augmentation", "perturbations", "teacher", "pseudo_labels", "student")
LOADER_KEYS = {
    "train_dataloader": (
        "dataset",
        "num_workers",
        "batch_size",
        "total_batch_size",
        "micro_batch_size",
        "cached_views",
    ),
    "val_dataloader": ("dataset", "num_workers"),
}
# MM users write these by habit. They would change no result, and are ignored.
HARMLESS_LOADER_KEYS = ("batch_size", "persistent_workers", "pin_memory", "drop_last")


def leaves(settings: Any, prefix: str = "") -> Iterator[tuple[str, Any]]:
    """Every value in nested settings, by its dotted name."""
    if isinstance(settings, Mapping | list | tuple):
        for key, item in settings.items() if isinstance(settings, Mapping) else enumerate(settings):
            yield from leaves(item, f"{prefix}{key}.")
    else:
        yield prefix.removesuffix("."), settings


def check_is_read(config: Config, key: str) -> None:
    """Refuse an override that would change nothing, such as one of a variable that the config file has used up."""
    first, *rest = key.split(".")
    known: tuple[str, ...] = TRAINING_KEYS + SELF_TRAINING_KEYS * ("student" in config)
    if first not in known or (first in ("teacher", "student") and rest and rest[0] not in TRAINING_KEYS):
        places = _places_of(key.rpartition(".")[2], config, known)
        raise DanyError(f"--cfg-options {key}: training reads no such entry.{_guess(first, known, places[:3])}")


def check_loaders(config: Config) -> None:
    for loader, known in LOADER_KEYS.items():
        for key in config.get(loader) or ():
            if key not in known + HARMLESS_LOADER_KEYS:
                raise DanyError(f"{loader} has no {key}. It has {', '.join(known)}.{_guess(key, known)}")


@contextmanager
def naming_mistakes(config: Config) -> Iterator[None]:
    """Turn a failure into a DanyError where it can be traced to an entry of the config."""
    try:
        yield
    except TypeError as error:
        found = re.search(r"([\w.]+)\(\) got an unexpected keyword argument '(\w+)'", str(error))
        if not found or not (places := _places_of(found[2], config, TRAINING_KEYS)):
            raise
        raise DanyError(f"{places[0]}: {found[1].removesuffix('.__init__')} takes no {found[2]}.") from error
    except KeyError as error:
        if not (found := re.search(r"([\w.]+) is not in the \S+ registry", str(error))):
            raise
        raise DanyError(f"The config names the type {found[1]}, and there is none of that name.") from error
    except torch.cuda.OutOfMemoryError as error:
        raise DanyError(
            "The GPU ran out of memory. Add --cfg-options train_dataloader.micro_batch_size=1, and if that is not "
            "enough, model.encoder.gradient_checkpointing=True. Neither changes the recipe."
        ) from error


def _places_of(key: str, config: Config, under: Collection[str]) -> list[str]:
    """The dotted names of the entries called `key`, at any depth below the top-level ones in `under`."""
    names = (name.split(".") for name, _ in leaves({top: config[top] for top in under if top in config}))
    places = (".".join(parts[: end + 1]) for parts in names for end in range(1, len(parts)) if parts[end] == key)
    return list(dict.fromkeys(places))


def _guess(key: str, known: Collection[str], places: Collection[str] = ()) -> str:
    close = places or get_close_matches(key, known, n=1)
    return f" Did you mean {' or '.join(close)}?" if close else ""
