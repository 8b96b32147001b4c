"""What a watcher is asked to do."""

import hashlib
import json
from collections.abc import Sequence
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import TYPE_CHECKING

from edgeship.bundle import file_sha256
from edgeship.errors import AreaError, UsageError
from edgeship.frames.options import as_paths
from edgeship.jobs.job import Job
from edgeship.reports.formats import Format
from edgeship.scan.detector import Detector
from edgeship.station.metrics import Address
from edgeship.station.outbox import PICTURES_MARK
from edgeship.storage import require_writable

if TYPE_CHECKING:
    from edgeship.reports.ais import Ais


@dataclass(frozen=True)
class WatchSettings:
    """An inbox, an outbox, and how a frame in the one becomes reports in the other.

    chips: a folder for the ships' chips, which mirrors the inbox as the outbox does.
    redo: whether to scan again what was finished with another model or other options.
    metrics: where to serve them.
    """

    inbox: Path
    outbox: Path
    job: Job
    formats: Sequence[Format]
    settle_s: float = 2.0
    ais: "Ais | None" = None
    chips: Path | None = None
    redo: bool = False
    metrics: Address | None = None

    def __post_init__(self) -> None:
        if not self.inbox.is_dir():
            raise UsageError(f"{self.inbox} is not a folder. Create the inbox first.")
        if any(map(self.inbox.resolve().is_relative_to, self.outputs)):
            raise UsageError("The inbox cannot be an output folder, or lie in one. Choose another.")
        self.refuse_pictures_as_frames()
        for folder in filter(None, (self.outbox, self.chips)):
            require_writable(folder, is_folder=True)

    @property
    def outputs(self) -> set[Path]:
        return {folder.resolve() for folder in (self.outbox, self.chips) if folder}

    def refuse_pictures_as_frames(self) -> None:
        inbox = self.inbox.resolve()
        for folder in (inbox, *inbox.parents):
            if (mark := folder / PICTURES_MARK).exists():
                raise UsageError(
                    f"{self.inbox} holds a watcher's pictures, which are no frames. Choose another "
                    f"inbox or, if no watcher writes there any more, delete {mark}."
                )

    def setup(self) -> str:
        """A hash of all that decides a report, other than the frame.

        Raises `AreaError` while a file of areas is missing, or is half written.
        """
        options, provenance = asdict(self.job.options), self.job.predictor.provenance.as_json()
        for name in ("aoi", "exclude"):
            options[name] = " ".join(map(_checked_sha256, as_paths(options[name]))) or None
        del provenance["edgeship"]
        for name in ("engine", "screener"):  # the two give the same reports
            provenance[name] = provenance[name].replace("native-cuda", "native")
        endings = sorted(form.endings[0] for form in self.formats)
        # Not the AIS file itself: tomorrow's must not undo today's matches.
        parts = [provenance, options, *endings, bool(self.ais), bool(self.chips)]
        predictor = self.job.predictor
        if (
            isinstance(predictor, Detector)
            and (coarse := predictor.for_pixel_size(10)) is not predictor
        ):
            parts.append(coarse.bundle.sha256)
        return hashlib.sha256(json.dumps(parts, default=str).encode()).hexdigest()


def _checked_sha256(areas: Path) -> str:
    from edgeship.frames.geo.areas import load_areas

    load_areas(areas)
    try:
        return file_sha256(areas)
    except OSError as error:
        raise AreaError(f"{areas} cannot be read: {error.strerror}.") from error
