"""Work on frames, described so that it can be sent to another process."""

import traceback
from collections.abc import Callable, Generator, Sequence
from dataclasses import dataclass, replace
from functools import lru_cache, partial
from threading import Event, Lock
from typing import TYPE_CHECKING, Any

from edgeship.ahead import side_by_side
from edgeship.errors import EdgeshipError, InputError
from edgeship.frames.deliveries.locations import Location
from edgeship.frames.options import FrameOptions
from edgeship.reports.records import Entry, Report
from edgeship.scan.detector import Detector
from edgeship.scan.scanner import Progress

if TYPE_CHECKING:
    from edgeship.scan.finders import Finder

Result = Report | Entry  # an entry is a frame that failed

# While one frame is opened and decoded, another is scanned. More would only wait for Python's lock.
_FRAMES_AT_ONCE = 2

_loading = Lock()


@dataclass(frozen=True)
class Job:
    """`settings` are the keyword arguments of `kind`, as pairs."""

    settings: tuple[tuple[str, Any], ...]
    options: FrameOptions
    pictures: bool = False
    kind: Callable[..., "Finder"] = Detector

    @property
    def finder(self) -> "Finder":
        """Loaded once in each process."""
        with _loading:
            return _load(self.kind, self.settings)

    @property
    def frames_at_once(self) -> int:
        return min(_FRAMES_AT_ONCE, self.finder.threads)

    def run(self, location: Location, progress: Progress | None = None) -> Result:
        try:
            return self.finder.detect(
                location, self.options, pictures=self.pictures, progress=progress
            )
        except InputError as error:
            return Entry.failed(location.name, str(error))
        except (EdgeshipError, InterruptedError):
            raise
        except MemoryError:
            message = f"{location.name} needs more memory than there is. Cut it into parts."
            return Entry.failed(location.name, message)
        except Exception as error:  # the other frames are still done
            message = f"{location.name} met a bug in edgeship ({error!r}). Please report it."
            return replace(Entry.failed(location.name, message), traceback=traceback.format_exc())

    def run_all(
        self, locations: Sequence[Location], progress: Progress
    ) -> Generator[Result, None, None]:
        """Results in the order of the frames. Closing it stops those that are under way."""
        closed, done = Event(), 0

        def advance(number: int, share: float) -> None:
            if closed.is_set():
                raise InterruptedError
            if number == done:
                progress((done + share) / len(locations))

        def run(number: int) -> Result:
            return self.run(locations[number], partial(advance, number))

        try:
            for result in side_by_side(run, range(len(locations)), self.frames_at_once):
                done += 1
                yield result
        finally:
            closed.set()


def as_entry(result: Result) -> Entry:
    return result.entry() if isinstance(result, Report) else result


@lru_cache(maxsize=1)
def _load(kind: Callable[..., "Finder"], settings: tuple[tuple[str, Any], ...]) -> "Finder":
    return kind(**dict(settings))


def forget_finder() -> None:
    with _loading:
        _load.cache_clear()
