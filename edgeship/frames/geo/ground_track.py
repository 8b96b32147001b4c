"""A pass's ground track: where the ends of the sensor's lines lie on the Earth."""

import csv
import math
import re
from array import array
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from itertools import chain, islice
from pathlib import Path

import numpy as np
from numpy.typing import ArrayLike, NDArray

from edgeship.errors import InputError
from edgeship.geometry import EARTH_RADIUS_M, Floats, east_north_m, lonlat_of_normals, to_normals

COLUMNS = ("line", "first_lon", "first_lat", "last_lon", "last_lat")
MAX_FILE_MB = 200

_LIMITS = {"line": 1e12, "first_lon": 360, "first_lat": 90, "last_lon": 360, "last_lat": 90}
# A step on the ground is measured over twice this, so that a row's rounding does not show in it.
_REACH_PX = 32
_SAMPLES = 101
_MOST_TITLE_ROWS = 20
_ROUNDING_M = 50
_MOST_SPEED_UP = 3  # times the usual step from line to line
_LONGEST_PIXEL = 5  # times a pixel's size across the track
_MAY_BE_THOUSANDS = re.compile(r"[1-9]\d{0,2}\.\d{3}")


@dataclass(frozen=True, eq=False)
class GroundTrack:
    """Places a pass's lines on the Earth, from the positions of the ends of some of them.

    `lines` are the numbers of those lines, in ascending order. `ends` has the Earth's unit normals
    at the first and last pixel of each. Other pixels are interpolated along great circles, so the
    antimeridian and the poles need no special care.
    """

    width_px: int
    lines: Floats
    ends: Floats

    def covers(self, y_px: ArrayLike) -> NDArray[np.bool_]:
        """Returns whether each y is within the track, or at most one row's step beyond it."""
        line = np.subtract(y_px, 0.5)
        gaps = np.maximum(self.lines[[1, -1]] - self.lines[[0, -2]], _REACH_PX)
        return np.asarray((line >= self.lines[0] - gaps[0]) & (line <= self.lines[-1] + gaps[1]))

    def to_lonlat(self, x_px: ArrayLike, y_px: ArrayLike) -> tuple[Floats, Floats]:
        return lonlat_of_normals(self._normals(x_px, y_px))

    def ground_steps(self, points: Floats) -> Floats:
        """Returns, for each (x, y), the 2×2 matrix from pixel steps to metres east and north."""
        span = self.lines[[0, -1]] + 0.5
        x = points[:, 0]
        y = points[:, 1].clip(*span)
        above = (y - _REACH_PX).clip(*span)
        below = (y + _REACH_PX).clip(*span)
        across = self._normals(x + 0.5, y) - self._normals(x - 0.5, y)
        along = (self._normals(x, below) - self._normals(x, above)) / (below - above)[:, None]
        here = self._normals(*points.T)
        steps = [
            east_north_m(*lonlat_of_normals(here - step / 2), *lonlat_of_normals(here + step / 2))
            for step in (across, along)
        ]
        return np.stack(steps, axis=-1)

    @cached_property
    def pixel_size_m(self) -> tuple[float, float]:
        """The median pixel size down the middle of the swath, across and along the track."""
        y_px = np.linspace(self.lines[0], self.lines[-1], _SAMPLES)
        steps = self.ground_steps(np.column_stack([np.full(_SAMPLES, self.width_px / 2), y_px]))
        across, along = np.median(np.linalg.norm(steps, axis=1), axis=0).round(4).tolist()
        return across, along

    def _normals(self, x_px: ArrayLike, y_px: ArrayLike) -> Floats:
        line = np.subtract(y_px, 0.5)
        column = np.subtract(x_px, 0.5)
        after = np.searchsorted(self.lines, line).clip(1, len(self.lines) - 1)
        share = (line - self.lines[after - 1]) / (self.lines[after] - self.lines[after - 1])
        ends = _slerp(self.ends[after - 1], self.ends[after], share[..., None])
        return _slerp(ends[..., 0, :], ends[..., 1, :], column / (self.width_px - 1))


def read_track(path: str | Path, width_px: int) -> GroundTrack:
    """Reads a track from a CSV file with the `COLUMNS`, in any order, and at least two rows."""
    try:
        if Path(path).stat().st_size > MAX_FILE_MB * 1e6:
            raise ValueError(f"it is over the limit of {MAX_FILE_MB} MB. Keep every tenth row")
        table = np.frombuffer(array("d", chain.from_iterable(_rows(Path(path))))).reshape(-1, 5)
        table = table[np.argsort(table[:, 0], kind="stable")]
        is_new = np.diff(table[:, 0], prepend=-np.inf) > 0
        is_other = ~is_new[1:] & (table[1:] != table[:-1]).any(axis=1)
        if is_other.any():
            raise ValueError(f"it puts line {table[is_other.argmax(), 0]:.0f} in two places")
        if is_new.sum() < 2:
            raise ValueError("it needs rows for two or more lines")
        if width_px < 2:
            raise ValueError("it cannot place lines that are one pixel wide")
        ends = to_normals(table[is_new, 1::2], table[is_new, 2::2])
        track = GroundTrack(width_px, table[is_new, 0], ends)
        if not min(track.pixel_size_m) > 0:
            raise ValueError("its lines have no length, or all lie in one place")
        _refuse_stray_rows(track)
    except OSError as error:
        raise InputError(f"{path} cannot be read: {error.strerror}.") from error
    except UnicodeError as error:
        raise InputError(f"{path} is not text in UTF-8. Save it again as UTF-8 CSV.") from error
    except (ValueError, csv.Error) as error:
        raise InputError(f"{path} cannot be used as a track: {error}.") from error
    return track


def _refuse_stray_rows(track: GroundTrack) -> None:
    """Refuses a position that dropped out or was mistyped, which would move ships by kilometres."""
    swaths_m = EARTH_RADIUS_M * np.linalg.norm(track.ends[:, 1] - track.ends[:, 0], axis=-1)
    swath_m = np.median(swaths_m)
    is_odd = np.abs(swaths_m - swath_m) > swath_m / 2 + _ROUNDING_M
    if is_odd.any():
        raise ValueError(
            f"line {track.lines[is_odd.argmax()]:.0f} is {swaths_m[is_odd.argmax()]:.0f} m long, "
            f"and most are {swath_m:.0f} m"
        )
    steps_m = EARTH_RADIUS_M * np.linalg.norm(np.diff(track.ends, axis=0), axis=-1).max(axis=1)
    counts = np.diff(track.lines)
    across_m = swath_m / track.width_px
    usual_m = np.clip(np.median(steps_m / counts), across_m, _LONGEST_PIXEL * across_m)
    is_jump = steps_m > _MOST_SPEED_UP * usual_m * counts + _ROUNDING_M
    if is_jump.any():
        first, second = track.lines[is_jump.argmax() :][:2]
        raise ValueError(
            f"it jumps {steps_m[is_jump.argmax()]:.0f} m from line {first:.0f} to line {second:.0f}"
        )


def _rows(path: Path) -> Iterator[list[float]]:
    with path.open(encoding="utf-8-sig", newline="") as file:
        numbered = (pair for pair in enumerate(file, 1) if _has_cells(pair[1]))
        separator, header = _header(text for _, text in numbered)
        places = list(map(header.index, COLUMNS))
        for number, text in numbered:
            row = _cells(text, separator)
            if len(row) <= max(places) or any(row[len(header) :]):
                raise ValueError(f"row {number} has {len(row)} cells, and not {len(header)}")
            line = row[places[0]]
            if separator != "," and _MAY_BE_THOUSANDS.fullmatch(line):
                raise ValueError(f"the line of row {number} is {line!r}. Write it with no point")
            yield [_number(row[at], name, number) for at, name in zip(places, COLUMNS, strict=True)]


def _header(texts: Iterator[str]) -> tuple[str, list[str]]:
    """Returns the separator and the names of the columns, skipping any title above them."""
    for text in islice(texts, _MOST_TITLE_ROWS):
        separator = max(",;\t", key=text.count)
        names = ["_".join(cell.lower().split()) for cell in _cells(text, separator)]
        if all(names.count(name) == 1 for name in COLUMNS):
            return separator, names
    raise ValueError(f"its header must name the columns {','.join(COLUMNS)}")


def _cells(text: str, separator: str) -> list[str]:
    (row,) = csv.reader([text], delimiter=separator, skipinitialspace=True)
    return [cell.strip() for cell in row]


def _has_cells(text: str) -> bool:
    """Returns False for a blank row or a comment."""
    return text.strip(' ,;"\t\r\n')[:1] not in ("", "#")


def _number(text: str, column: str, row: int) -> float:
    """Parses a cell. Only a position may have a decimal comma: in a line, it may mark thousands."""
    limit = _LIMITS[column]
    try:
        value = float(text if column == "line" else text.replace(",", "."))
    except ValueError:
        value = math.nan
    if not abs(value) <= limit:
        wanted = "a number" if column == "line" else f"degrees from -{limit} to {limit}"
        raise ValueError(f"the {column} of row {row} is {text[:30]!r}, not {wanted}")
    return value


def _slerp(start: Floats, end: Floats, share: Floats) -> Floats:
    """Interpolates unit vectors along great circles, at a `share` of the way."""
    half_turns = 2 * np.arcsin(np.linalg.norm(end - start, axis=-1).clip(0, 2) / 2) / np.pi
    first, second = (
        part * np.sinc(part * half_turns) / np.sinc(half_turns) for part in (1 - share, share)
    )
    return np.asarray(first[..., None] * start + second[..., None] * end)
