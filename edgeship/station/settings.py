"""The settings of a watcher."""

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
    """The inbox, the outbox, and how a frame in the one becomes reports in the other.

    settle_s: how long a file must stay unchanged before it is scanned.
    chips: a folder for the ships' chips, which mirrors the inbox as the outbox does.
    redo: whether to scan again what was finished with another model or other options.
    metrics: the address at which to serve metrics.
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
        if any(map(self.inbox.resolve().is_relative_to, self.output_folders)):
            raise UsageError("The inbox cannot be an output folder, or lie in one. Choose another.")
        self.refuse_pictures_as_frames()
        for folder in filter(None, (self.outbox, self.chips)):
            require_writable(folder, is_folder=True)

    @property
    def output_folders(self) -> set[Path]:
        return {folder.resolve() for folder in (self.outbox, self.chips) if folder}

    def refuse_pictures_as_frames(self) -> None:
        """Raises `UsageError` if the inbox is, or lies in, a folder of a watcher's pictures."""
        inbox = self.inbox.resolve()
        for folder in (inbox, *inbox.parents):
            if (mark := folder / PICTURES_MARK).exists():
                raise UsageError(
                    f"{self.inbox} holds a watcher's pictures, which are no frames. Choose another "
                    f"inbox or, if no watcher writes there any more, delete {mark}."
                )

    def compute_hash(self) -> str:
        """Returns a hash of everything that decides a report, other than the frame.

        The files of areas are hashed on every call, since they may be edited while the watcher
        runs. Raises `AreaError` while one is missing or half written.
        """
        predictor = self.job.predictor
        options = asdict(self.job.options)
        provenance = predictor.provenance.as_json()
        for name in ("aoi", "exclude"):
            options[name] = " ".join(map(_checked_sha256, as_paths(options[name]))) or None
        del provenance["edgeship"]
        for name in ("engine", "screener"):  # the two give the same reports
            provenance[name] = provenance[name].replace("native-cuda", "native")
        endings = sorted(form.endings[0] for form in self.formats)
        # The AIS files are left out, since tomorrow's must not undo today's matches.
        parts = [provenance, options, *endings, bool(self.ais), bool(self.chips)]
        if isinstance(predictor, Detector):
            coarse = predictor.for_pixel_size(10)
            if coarse is not predictor:
                parts.append(coarse.bundle.sha256)
        return hashlib.sha256(json.dumps(parts, default=str).encode()).hexdigest()


def _checked_sha256(areas: Path) -> str:
    """Returns the hash of a file of areas, or raises `AreaError` if it does not load."""
    from edgeship.frames.geo.areas import load_areas

    load_areas(areas)
    try:
        return file_sha256(areas)
    except OSError as error:
        raise AreaError(f"{areas} cannot be read: {error.strerror}.") from error
