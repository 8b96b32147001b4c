"""Work on frames, described so that it can be sent to another process."""

import errno
import traceback
from collections.abc import Callable
from dataclasses import dataclass
from functools import lru_cache
from threading import Lock
from typing import TYPE_CHECKING

from edgeship.errors import AreaError, EdgeshipError, InputError
from edgeship.frames.deliveries.locations import Location
from edgeship.frames.options import FrameOptions
from edgeship.reports.records import Report
from edgeship.scan.detector import Detector
from edgeship.scan.scanner import Progress
from edgeship.scan.settings import ModelSettings

if TYPE_CHECKING:
    from edgeship.scan.predictors import Predictor

# Faults of the machine or its mounts, which say nothing about a file's content.
_SYSTEM_FAULTS = {
    errno.EACCES, errno.EAGAIN, errno.EDQUOT, errno.EHOSTDOWN, errno.EIO, errno.EMFILE,
    errno.ENFILE, errno.ENOENT, errno.ENOMEM, errno.ENOSPC, errno.ENOTCONN, errno.EPERM,
    errno.EROFS, errno.ESTALE, errno.ETIMEDOUT,
}  # fmt: skip

_loading = Lock()


@dataclass(frozen=True)
class Job:
    """The work to do on each frame. `load` makes the predictor from the settings."""

    settings: ModelSettings
    options: FrameOptions
    pictures: bool = False
    load: Callable[[ModelSettings], "Predictor"] = Detector.of

    @property
    def predictor(self) -> "Predictor":
        """The detector or segmenter, which each process loads once."""
        with _loading:
            return _load_once(self.load, self.settings)

    def run(self, location: Location, progress: Progress | None = None) -> Report:
        """Returns the frame's report, even if it fails. Raises only what would fail any frame."""
        predictor = self.predictor
        try:
            return predictor.detect(
                location, self.options, pictures=self.pictures, progress=progress
            )
        except InputError as error:
            return failure_report(location.name, error)
        except (EdgeshipError, InterruptedError):
            raise
        except Exception as error:
            return failure_report(location.name, error)


def failure_report(frame: str, error: Exception) -> Report:
    """Returns the report of a frame that met an error. An unforeseen error is reported as a bug."""
    if isinstance(error, InputError):
        return Report(frame, error=str(error), is_worth_retrying=_has_outside_cause(error))
    if isinstance(error, MemoryError):
        message = f"{frame} needs more memory than there is. Cut it into parts."
        return Report(frame, error=message, is_worth_retrying=True)
    if isinstance(error, OSError) and _has_outside_cause(error):
        message = f"{frame} cannot be read: {error.strerror}."
        return Report(frame, error=message, is_worth_retrying=True)
    message = f"{frame} met a bug in edgeship ({error!r}). Please report it."
    return Report(frame, error=message, traceback="".join(traceback.format_exception(error)))


def _has_outside_cause(error: BaseException | None) -> bool:
    """Whether the error, or one that led to it, is no fault of the frame."""
    while error:
        if isinstance(error, AreaError | MemoryError):
            return True
        if isinstance(error, OSError) and error.errno in _SYSTEM_FAULTS:
            return True
        error = error.__cause__
    return False


@lru_cache(maxsize=1)
def _load_once(
    load: Callable[[ModelSettings], "Predictor"], settings: ModelSettings
) -> "Predictor":
    return load(settings)


def forget_predictor() -> None:
    """Drops this process's predictor, so that the next job loads its model again."""
    with _loading:
        _load_once.cache_clear()
