"""Samples a frame's valid pixels, from which its bands and its tone are decided."""

import heapq
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from edgeship.frames.radiometry.daylight import BRIGHTEST_DAY
from edgeship.frames.radiometry.repair import LineRepairer
from edgeship.frames.radiometry.tone import DARKEST_WATER, FAINTEST_HAZE, is_underexposed_haze
from edgeship.frames.radiometry.validity import NoData
from edgeship.frames.sources.source import Rows
from edgeship.geometry import Floats

_SAMPLE_PX = 400_000
_FEWEST_ROWS = 16
_PATCH_PX = 16
_MOST_PATCHES = 4000
_SMALLEST_SAMPLE_PX = 4000
_BRIGHTEST_ROWS = 8
# NumPy keeps Python's lock for arrays of up to 500 values, which matters for many small frames.
_SMALL_PROBE_SIDE = 22
_LARGE_PROBE_SIDE = 64


def subsample_rows(strips: Iterable[Rows], count: int) -> Iterator[Rows]:
    """Yields whole rows at even steps, from strips that have `count` rows in all."""
    top = 0
    for rows in strips:
        height, width, _ = rows.values.shape
        wanted_px = min(max(count * width // 8, _SMALLEST_SAMPLE_PX), _SAMPLE_PX)
        step = max(1, min(count * width // wanted_px, count // _FEWEST_ROWS))
        part = rows if step == 1 else rows.part(slice(-top % step, None, step)).copy()
        if len(part.values):
            yield part
        top += height


def subsample_with_brightest(strips: Iterable[Rows], count: int, no_data: NoData) -> list[Rows]:
    """Returns rows at even steps, and those with the brightest valid pixels, which steps miss."""
    brightest: list[tuple[float, Rows]] = []

    def noted() -> Iterator[Rows]:
        for rows in strips:
            green = rows.values[..., 1]
            blank, _ = no_data.find(rows)
            if blank is not None:
                green = np.where(blank, -np.inf, green)
            peaks = np.nan_to_num(np.fmax.reduce(green, axis=1), nan=-np.inf)
            best = [(peaks[n], rows.part(slice(n, n + 1)).copy()) for n in np.argsort(peaks)[-2:]]
            brightest[:] = heapq.nlargest(_BRIGHTEST_ROWS, brightest + best, lambda pair: pair[0])
            yield rows

    return [*subsample_rows(noted(), count), *(rows for _, rows in brightest)]


class PictureCheck(NamedTuple):
    """What a quick look at an 8-bit picture shows. Flat grey may be a fill."""

    is_well_lit: bool
    may_be_hazy: bool
    has_flat_grey: bool


def check_picture(sample: Sequence[Rows]) -> PictureCheck:
    """Probes a few hundred pixels of an 8-bit picture, which spares most the full analysis."""
    height = sum(len(rows.values) for rows in sample)
    width = sample[0].values.shape[1]
    side = _SMALL_PROBE_SIDE if height * width < _SAMPLE_PX / 4 else _LARGE_PROBE_SIDE
    probes = np.s_[:: height // side + 1, :: width // side + 1]
    red, green, blue = (
        np.concatenate([rows.values[..., band][probes] for rows in sample], None, dtype=np.int16)
        for band in range(3)
    )
    total = red + green + blue
    shown = np.count_nonzero((total > 0) & (total < 3 * BRIGHTEST_DAY))
    dark = np.count_nonzero((total > 0) & (total < 3 * DARKEST_WATER))
    clear = np.count_nonzero((total > 0) & (total < 3 * FAINTEST_HAZE))
    grey = np.where((red == green) & (green == blue), total, 0)
    levels = np.array([red, green, blue], np.float32).T[total > 0]
    return PictureCheck(
        is_well_lit=bool(shown > len(total) / 8 and dark < 0.02 * shown),
        may_be_hazy=bool(shown and (clear < 0.02 * shown or is_underexposed_haze(levels))),
        has_flat_grey=bool(((grey[1:] == grey[:-1]) & (grey[1:] > 0)).any()),
    )


def sample_patches(sample: Iterable[Rows], no_data: NoData) -> Floats:
    """Returns short stretches of neighbouring valid pixels, as (patch, pixel, band).

    The brightest pixel is among them. A band that a pixel lacks is NaN.
    """
    parts = [np.empty((0, 3), np.float32)]
    for rows in sample:
        rows = LineRepairer(no_data).push(rows, last=True) or rows
        blank, missing = no_data.find(rows)
        with np.errstate(over="ignore"):
            values = rows.values.astype(np.float32, order="C")
        if missing is not None:
            values[missing] = np.nan
        values = values.reshape(-1, 3)
        parts.append(values if blank is None else values.compress(~blank.ravel(), axis=0))
    pixels = np.concatenate(parts)
    if not len(pixels):
        return pixels.reshape(0, _PATCH_PX, 3)
    stretches = np.resize(pixels, (-(-len(pixels) // _PATCH_PX), _PATCH_PX, 3))
    chosen = np.arange(0, len(stretches), len(stretches) // _MOST_PATCHES + 1)
    return stretches[np.append(chosen, np.nanargmax(stretches) // stretches[0].size)]
