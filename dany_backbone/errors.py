"""The error for anything that a user can put right."""

from importlib import import_module
from types import ModuleType


class DanyError(ValueError):
    """Bad input. The message names the file or option and the cause; the command line prints it without a traceback."""


class FolderError(DanyError):
    """An output folder takes no more, so there is no use in going on to the next input."""


def require(module: str, extra: str, purpose: str) -> ModuleType:
    """Import an optional dependency, or say which extra brings it."""
    try:
        return import_module(module)
    except ModuleNotFoundError as error:
        raise DanyError(
            f"{purpose} needs {error.name}, which is not installed. Install dany-backbone with its [{extra}] extra."
        ) from error
