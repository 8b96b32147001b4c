"""Finds the pixels that hold no data, whether or not the file says so."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from edgeship.frames.radiometry.runs import PixelRuns
from edgeship.frames.sources.source import Booleans, Rows, Values, mask_union
from edgeship.geometry import Floats

LONGEST_HULL_M = 420

# No brightness is as low, or as high, as the fills that programs use by habit.
_LOWEST = -9998.5
_HIGHEST = np.float32(1e30)  # a plain number would overflow beside float16 values
# Whole numbers may be packed to use their full range, so there only these are fills.
_HABITUAL_FILLS = (-9999, -32767, -32768, -99999, -2147483647, -2147483648)
_SHORTEST_FILL_PX = 32
_PROBE_STEP_PX = 16
_PAST_RINGING_PX = 12
# As shares of a fill's step: the most that its ringing makes, and the least that its edge does.
_RINGING = 0.15
_GENTLEST_FILL = 0.4
_MOST_FILLS = 4
_SMALLEST_SHARE = 0.005


@dataclass(frozen=True)
class NoData:
    """The rules that mark a pixel as empty, besides being black, NaN or far out of range.

    declared: the file's no-data value.
    fills: values that no tag declares, but that lie in flat patches with sharp edges.
    hull_px: the longest ship. Bright decks saturate, and may take the value of a fill. So a run of
    such a value along a row counts only if it is longer than this, or reaches the frame's edge.
    is_clipped: whether dark water may be black too, and so falls under the same rule.
    black: the brightest value that counts as black.
    outlier: a red, green and blue that is far darker than all else, and is a fill in any shape.
    zero_is_missing: whether 0 marks a band as missing from a pixel, as it does for Sentinel-2.
    """

    declared: float | None = None
    fills: tuple[float, ...] = ()
    hull_px: int = 140
    is_clipped: bool = False
    black: float = 0
    outlier: tuple[float, ...] | None = None
    zero_is_missing: bool = False

    @property
    def undeclared(self) -> set[float]:
        """The fill values that were found in the pixels, and that no tag declares."""
        return {*self.fills, *(self.outlier or ())}

    def describe(self, is_float: bool) -> list[str]:
        """Returns a phrase for each kind of value that counts as no data, for the report."""
        marks = ["black", "NaN"] if is_float else ["black"]
        if self.declared and np.isfinite(self.declared):
            marks.append(f"the value {self.declared:g}")
        if self.outlier:
            marks.append("the undeclared fill " + "/".join(f"{value:g}" for value in self.outlier))
        return marks + [f"the undeclared fill {fill:g}" for fill in self.fills]

    def is_dead(self, samples: Values) -> Booleans:
        """Returns whether each value is one that a sensor element without a signal gives."""
        dead = samples == 0
        missing = self._missing(samples)
        for fill in self.undeclared:
            dead |= samples == fill
        return np.asarray(dead if missing is None else dead | missing)

    def any_dead(self, samples: Values) -> bool:
        return bool(self.undeclared) or not samples.all() or self._missing(samples) is not None

    def find(self, rows: Rows, black_too: bool = True) -> tuple[Booleans | None, Booleans | None]:
        """Returns the blank pixels of RGB rows, and the bands that other pixels lack.

        Black needs no mask where the tone curve leaves it black.
        """
        values = rows.values
        masked = missing = self._missing(values)
        if missing is not None:
            masked = in_all_bands(missing)
            missing = missing if np.count_nonzero(missing) > 3 * np.count_nonzero(masked) else None
        if self.black or (black_too and not values.all()):
            black = in_all_bands(values <= self.black if self.black else values == 0)
            if self.is_clipped:
                black = self._beyond_hulls(black, _SHORTEST_FILL_PX)
            masked = mask_union(masked, black)
        if self.outlier:
            masked = mask_union(
                masked, in_all_bands(values == np.array(self.outlier, values.dtype))
            )
        fills = self.fills
        if self.declared and values.dtype == np.uint8:
            fills = (*fills, self.declared)
        for fill in fills:
            masked = mask_union(masked, self._beyond_hulls(in_all_bands(values == fill)))
        return mask_union(masked, mask_union(rows.masked, rows.unreadable)), missing

    def _missing(self, values: Values) -> Booleans | None:
        """Marks the bands that have no value. An 8-bit picture has no spare value to say so."""
        if values.dtype == np.uint8 or not values.size:
            return None
        missing = None
        if values.dtype.kind == "f" and not _LOWEST < values.min() <= values.max() < _HIGHEST:
            missing = ~((values > _LOWEST) & (values < _HIGHEST))  # NaN as well
        if values.dtype.kind == "i":
            lowest = int(values.min())
            for fill in _HABITUAL_FILLS:
                if lowest <= fill:
                    missing = mask_union(missing, values == fill)
        if self.declared:
            is_declared = values == self.declared
            if is_declared.any():
                missing = mask_union(missing, is_declared)
        if self.zero_is_missing and not values.all():
            missing = mask_union(missing, values == 0)
        return missing

    def _beyond_hulls(self, marked: Booleans, shortest_px: int = 1) -> Booleans:
        """Keeps the marked runs that are longer than any hull, or that reach the frame's edge."""
        runs = PixelRuns.of(marked)
        at_edge = (runs.starts == 0) | (runs.ends == marked.shape[1])
        at_edge &= runs.lengths >= shortest_px
        return runs.where(at_edge | (runs.lengths > self.hull_px)).mask(marked.shape)


def find_fills(sample: Sequence[Values]) -> tuple[float, ...]:
    """Returns the fill values in some RGB rows: flat patches with one value in all bands.

    Compression flattens calm water too, but that fades into its surroundings, where a fill ends in
    a step.
    """
    steps: dict[float, list[Values]] = {}
    filled_px = Counter[float]()
    for values in sample:
        for fill in _flat_values(values):
            runs = PixelRuns.of(in_all_bands(values == fill))
            runs = runs.where(runs.lengths >= min(_SHORTEST_FILL_PX, values.shape[1]))
            if len(runs.rows):
                steps.setdefault(fill, []).append(_steps(values, runs, fill))
                filled_px[fill] += int(runs.lengths.sum())
    least_px = _SMALLEST_SHARE * sum(values[..., 0].size for values in sample)
    large = (fill for fill, count in filled_px.most_common() if count >= least_px)
    fills = [fill for fill in large if _is_fill(fill, np.concatenate(steps[fill]), sample)]
    return tuple(fill for fill in fills if not _is_saturated_cloud(fill, sample))[:_MOST_FILLS]


def find_outlier(patches: Floats) -> tuple[float, ...] | None:
    """Returns the darkest valid pixel if it is a fill: many equal it, and almost none is near it.

    Water that was clipped differs in that it has near values.
    """
    pixels = patches.reshape(-1, 3)
    brightness = pixels[:, 0] + pixels[:, 1] + pixels[:, 2]
    if np.isnan(brightness).all():
        return None
    darkest = pixels[np.nanargmin(brightness)]
    is_same = in_all_bands(pixels == darkest)
    count = int(np.count_nonzero(is_same))
    others = np.sort(brightness[~is_same & ~np.isnan(brightness)])
    if count < _SMALLEST_SHARE * len(pixels) or len(others) < 0.1 * len(pixels):
        return None
    low = others[len(others) // 10]
    high = others[-len(others) // 100]
    gap = low - darkest.sum()
    steps = np.diff(others)
    is_wide = gap > max(0.05 * (high - low), 20 * steps[steps > 0].min(initial=np.inf))
    is_apart = is_wide and np.searchsorted(others, darkest.sum() + gap / 4) < 0.02 * count
    return tuple(darkest.tolist()) if is_apart else None


def _is_fill(value: float, steps: Values, sample: Sequence[Values]) -> bool:
    dtype = sample[0].dtype
    least = max(0.02 * abs(value), 0 if dtype.kind == "f" else 3)
    if dtype == np.uint8 and 3 < value < 250:  # which may be water in a coarse JPEG
        if all((values[..., 0] == values[..., 2]).all() for values in sample):
            return False
        least = 12
    if len(steps):
        return bool(np.percentile(steps, 25) > least)
    # It fills whole rows, which in an 8-bit picture of nothing else may be glare.
    return dtype != np.uint8 or any(abs(float(values.mean()) - value) > least for values in sample)


def _is_saturated_cloud(value: float, sample: Sequence[Values]) -> bool:
    """Returns whether a value's flat patches are the brightest of all, and fade at their ends.

    A fill makes most of its step from one pixel to the next. A step to black tells nothing.
    """
    if any((values > value).any() for values in sample):
        return False
    jumps = []
    reach = np.arange(_PAST_RINGING_PX + 1)
    for values in sample:
        runs = PixelRuns.of(in_all_bands(values == value))
        runs = runs.where(runs.lengths >= _SHORTEST_FILL_PX)
        columns = np.concatenate([runs.starts[:, None] - reach, runs.ends[:, None] - 1 + reach])
        inside = (columns[:, -1] >= 0) & (columns[:, -1] < values.shape[1])
        slopes = values[np.tile(runs.rows, 2)[inside, None], columns[inside], 1].astype(float)
        slopes = slopes[(slopes > 0).all(axis=1) & (slopes < value).any(axis=1)]
        drops = (value - slopes) / np.ptp(slopes, axis=1, keepdims=True)
        jumps.append(drops[np.arange(len(drops)), (drops > _RINGING).argmax(axis=1)])
    shares = np.concatenate(jumps)
    if len(shares):
        return bool(np.median(shares) < _GENTLEST_FILL)
    is_8_bit = sample[0].dtype == np.uint8
    return is_8_bit and value == 255 and all(np.isin(v, (0, 255)).all() for v in sample)


def _flat_values(values: Values) -> list[float]:
    """Returns the commonest values that repeat along rows, except black and out-of-range ones."""
    probes = values[:, :: min(_PROBE_STEP_PX, max(1, values.shape[1] // 3))]
    red = probes[..., 0]
    green = probes[..., 1]
    blue = probes[..., 2]
    is_grey = (red == green) & (green == blue)
    if not is_grey.any():
        return []
    middle = green[:, 1:-1]
    flat = middle[is_grey[:, 1:-1] & (middle == green[:, :-2]) & (middle == green[:, 2:])]
    found, counts = np.unique(
        flat[(flat != 0) & (flat > _LOWEST) & (flat < _HIGHEST)], return_counts=True
    )
    return list(found[np.argsort(-counts)[: 2 * _MOST_FILLS]].tolist())


def _steps(values: Values, runs: PixelRuns, fill: float) -> Values:
    """Returns how far the values differ from the fill, a little beyond each end of each run."""
    columns = np.concatenate([runs.starts - _PAST_RINGING_PX, runs.ends + _PAST_RINGING_PX])
    inside = (columns >= 0) & (columns < values.shape[1])
    beyond = values[np.tile(runs.rows, 2)[inside], columns[inside]].astype(float)
    return np.asarray(np.abs(np.nan_to_num(beyond, nan=np.inf) - fill).max(axis=1))


def in_all_bands(marked: Booleans) -> Booleans:
    return marked[..., 0] & marked[..., 1] & marked[..., 2]
