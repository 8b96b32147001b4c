"""Every fault that is not a bug. The message names the input, the cause and the fix."""

from collections.abc import Iterator
from contextlib import contextmanager


class EdgeshipError(Exception):
    """A fault that the user can act on; `exit_code` is what the command line returns for it."""

    exit_code = 1


class InputError(EdgeshipError):
    """A frame, data set, recipe or run cannot be used."""


class AreaError(InputError):
    """A file of areas cannot be used, which is no fault of the frame that needed it."""


class OutputError(EdgeshipError):
    """A result cannot be written."""


class DriftError(EdgeshipError):
    """An exported model strays too far from its Keras reference."""


class UsageError(EdgeshipError, ValueError):
    """The options make no sense, alone or together."""

    exit_code = 2


class BundleError(EdgeshipError):
    """A model bundle is missing, damaged or made for another task."""

    exit_code = 3


class EngineError(EdgeshipError):
    """An engine cannot run here."""

    exit_code = 3


class BrokenEngineError(EngineError):
    """An engine is here, but fails on a model or gives wrong answers."""


@contextmanager
def needs_extra(extra: str, purpose: str) -> Iterator[None]:
    """Turn a failed import of an optional dependency into the line that says what to install."""
    try:
        yield
    except ImportError as error:
        missing = isinstance(error, ModuleNotFoundError)
        cause = (
            f"needs {error.name}, which is not installed" if missing else f"cannot load ({error})"
        )
        # pip takes an extra from the edgeship that is installed, wherever that came from.
        fix = f'Run: pip install "edgeship[{extra}]"' if extra else "Install edgeship again."
        raise EngineError(f"{purpose} {cause}. {fix}") from error
