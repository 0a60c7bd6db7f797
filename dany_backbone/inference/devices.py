"""Choosing where to run."""

import os

import torch

from ..errors import DanyError


def choose_device(name: str | torch.device | None = None) -> torch.device:
    """The named device, once it is known to work; by default the fastest one present.

    Under torchrun, plain "cuda" is the process's own GPU.
    """
    if name is None:
        name = "cuda" if torch.cuda.is_available() else "mps" if torch.backends.mps.is_available() else "cpu"
    if name == "cuda" and "LOCAL_RANK" in os.environ and torch.cuda.is_available():
        name = f"cuda:{int(os.environ['LOCAL_RANK']) % torch.cuda.device_count()}"
    try:
        return torch.empty(1, device=name).device
    except (RuntimeError, AssertionError, ImportError) as error:  # Which one depends on the backend and the build.
        cause = str(error).partition("\n")[0].partition(". ")[0]
        raise DanyError(f"The device {str(name)!r} cannot be used: {cause}") from error
