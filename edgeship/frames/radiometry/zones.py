"""Gives a tone curve to each zone of a mosaic whose scenes differ in haze or exposure."""

import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass

import numpy as np

from edgeship.frames.radiometry.runs import dilate
from edgeship.frames.radiometry.sample import sample_patches
from edgeship.frames.radiometry.tone import (
    LEAST_BLUE,
    WATER,
    Tone,
    Units,
    brightness_of,
    dark_level,
    percentile,
)
from edgeship.frames.radiometry.validity import NoData, in_all_bands
from edgeship.frames.sources.source import Booleans, Rows, Values, mask_union
from edgeship.geometry import Floats, Integers, Pixels

# These are in levels of the curve that was fitted to the whole frame.
_FLAT_LEVELS = 12  # the most that a patch of water varies
_GAP_LEVELS = 24  # the gap that tells two kinds of water apart
_STEP_LEVELS = 50  # the step between them that is worth a second curve
_SMALLEST_SHARE = 0.04
_MOST_ZONES = 4
_SAMPLE_ROWS = 64
_BRIGHTEST_HAZE = 12  # times the frame's contrast of water; cloud and ice are brighter
_CELLS_A_HULL = 16
_MOST_CELLS = 8_000_000


@dataclass(frozen=True)
class Zone:
    """A part of a frame in which even the water is brighter than `floor`, in the mean of its bands.

    `cells` has its outline, on a grid of `cell_px`, and reaches a little beyond it.
    """

    tone: Tone
    floor: float
    cells: Booleans
    cell_px: int

    def apply(self, pixels: Pixels, values: Values, missing: Booleans | None, top: int) -> Pixels:
        """Returns the pixels of some rows, with the zone's own tone applied inside the zone."""
        inside = _inside(values, top + np.arange(len(values)), self.cells, self.cell_px, self.floor)
        if not inside.any():
            return pixels
        return np.where(inside[..., None], self.tone.apply(values, missing), pixels)


def find_floors(sample: Floats, tone: Tone, units: Units, is_picture: bool) -> list[float]:
    """Returns the brightnesses that separate one kind of water from the next in a sample.

    A brighter kind must be white or blue beside the darkest, as haze is. Mud and sand are red.
    """
    brightness = brightness_of(sample)
    # The clearest scene may be a corner of land, which shows itself only by its shadows.
    dark = dark_level(sample, percent=0.5)
    span = percentile(brightness, 100) - percentile(brightness, 0)
    level = _level_of_water(tone, dark_level(sample), span if span > 0 else 0)
    # A scene that was exposed for longer has more noise, too.
    exposure = np.clip(brightness.mean(axis=1) / (WATER.mean() * level), 1, 3)
    is_flat = np.ptp(brightness, axis=1) < _FLAT_LEVELS * level * exposure
    colours = np.einsum("npb->nb", sample[is_flat]) / sample.shape[1]
    colours = colours[np.argsort(brightness_of(colours))]
    # Gaps are measured across a few patches, so that strays on a seam or a roof bridge none.
    stray = max(1, round(_SMALLEST_SHARE / 8 * len(sample)))
    ladder = colours[::stray].mean(axis=1)
    gaps = np.flatnonzero(np.diff(ladder) > _GAP_LEVELS * level) + 1
    # A picture's own curve sets its shadows far below its water, so there only two waters count.
    floors = []
    last = math.nan if is_picture else float(dark.mean())
    for water in np.split(colours, gaps * stray):
        if len(water) < _SMALLEST_SHARE * len(sample):
            continue
        low, high = brightness_of(water[[len(water) // 10, len(water) * 9 // 10]]).tolist()
        red, _, blue = units.apply(water[len(water) // 2]) - units.apply(dark)
        dark_red, _, dark_blue = np.maximum(units.apply(dark), 1e-30)
        is_haze = (
            blue > LEAST_BLUE * red * np.clip(dark_blue / dark_red, 0.7, 1)
            and low - dark.mean() < _BRIGHTEST_HAZE * WATER.mean() * level
        )
        if low - last > _STEP_LEVELS * level and is_haze:
            floors.append(float(low + last) / 2)
        if is_haze or math.isnan(last):
            last = high
    return floors[: _MOST_ZONES - 1]


def map_zones(
    all_rows: Callable[[], Iterable[Rows]],
    size_px: tuple[int, int],
    floors: Sequence[float],
    no_data: NoData,
    choose_tone: Callable[[Floats], Tone],
) -> tuple[Tone | None, list[Zone]]:
    """Returns the tone of a frame's darkest part, and its brighter zones. It reads every row."""
    cell_px = max(
        1, no_data.hull_px // _CELLS_A_HULL, math.isqrt(math.prod(size_px) // _MOST_CELLS)
    )
    step = max(1, size_px[1] // _SAMPLE_ROWS)
    grid = []
    parts = []
    top = 0
    for rows in all_rows():
        grid.append(
            _cell_brightness(rows.part(slice(-top % cell_px, None, cell_px)), cell_px, no_data)
        )
        parts.append(rows.part(slice(-top % step, None, step)).copy())
        top += len(rows.values)
    brightness = np.concatenate(grid)
    sample = Rows.joined(parts)
    outlines = [_outline(brightness >= floor) for floor in floors]
    numbers = np.zeros(sample.values.shape[:2], int)  # of the brightest zone that holds each pixel
    for cells, floor in zip(outlines, floors, strict=True):
        numbers += _inside(sample.values, np.arange(0, top, step), cells, cell_px, floor)

    def tone_of(number: int) -> Tone | None:
        patches = sample_patches(
            [sample._replace(masked=mask_union(sample.masked, numbers != number))], no_data
        )
        return choose_tone(patches) if len(patches) else None

    darkest, *tones = map(tone_of, range(len(floors) + 1))
    triples = zip(tones, floors, outlines, strict=True)
    return darkest, [Zone(tone, floor, cells, cell_px) for tone, floor, cells in triples if tone]


def _cell_brightness(rows: Rows, cell_px: int, no_data: NoData) -> Floats:
    """Returns the brightness of one pixel in each cell. Blank ones are bright, to break no zone."""
    blank, missing = no_data.find(rows)
    brightness = brightness_of(rows.values[:, ::cell_px])
    unknown = mask_union(blank, None if missing is None else ~in_all_bands(~missing))
    if unknown is not None:
        brightness[unknown[:, ::cell_px]] = np.inf
    return brightness


def _level_of_water(tone: Tone, dark: Floats, span: float) -> float:
    """Returns the step in stored values that makes one level of the picture, just above water."""
    assert tone.curve is not None
    step = max(span, 1e-30) / 1000
    return step / max(float(np.mean(tone.curve(dark + step) - tone.curve(dark))), 1e-30)


def _inside(
    values: Values, rows: Integers, cells: Booleans, cell_px: int, floor: float
) -> Booleans:
    near = cells[rows // cell_px].repeat(cell_px, axis=1)
    return np.asarray(near[:, : values.shape[1]] & ~(brightness_of(values) < floor))


def _outline(is_bright: Booleans) -> Booleans:
    """Marks the bright cells that lie in a bright square larger than any ship, with a margin."""
    reach = _CELLS_A_HULL // 2 + 1
    return dilate(~dilate(~is_bright, reach), reach + 1)
