"""The options by which a user adds to, or overrules, what a frame's file says."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime
from os import PathLike
from pathlib import Path

from edgeship.errors import UsageError

Files = Path | str | Sequence[Path | str]


def as_paths(files: Files | None) -> list[Path]:
    """Returns one file, several or none as a list of paths."""
    if not files:
        return []
    return [Path(files)] if isinstance(files, str | PathLike) else list(map(Path, files))


@dataclass(frozen=True)
class FrameOptions:
    """Options for reading a frame. Each field mirrors the flag of the same name.

    gsd_m: the size of a pixel on the ground.
    bands: the numbers of the red, green and blue bands, counted from 1.
    scale: the values that become black and white.
    aoi, exclude: a GIS file, or several, of the only areas to scan, and of areas to leave out.
    crs: the coordinate system of a file that has coordinates but does not name theirs.
    time: when the frame was taken; UTC unless it has a time zone.
    """

    gsd_m: float | None = None
    bands: tuple[int, int, int] | None = None
    scale: tuple[float, float] | None = None
    aoi: Files | None = None
    exclude: Files | None = None
    crs: str | None = None
    time: datetime | None = None

    def __post_init__(self) -> None:
        if self.gsd_m is not None and not 0 < self.gsd_m < math.inf:
            raise UsageError(f"--gsd is {self.gsd_m}. Give the pixel size in metres, such as 3.")
        if self.bands is not None and (len(self.bands) != 3 or min(self.bands) < 1):
            raise UsageError("--bands takes red, green and blue, counted from 1, such as 3,2,1.")
        if self.scale is not None and not (
            len(self.scale) == 2 and -math.inf < self.scale[0] < self.scale[1] < math.inf
        ):
            raise UsageError("--scale takes the values of black and white, such as 0,4095.")
