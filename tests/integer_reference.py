"""The native engine's arithmetic in plain NumPy, and random cases to compare the two on."""

import numpy as np
from hypothesis import strategies as st

from edgeship.engines.native import IntegerLayer


def reference_logits(layers, images):
    values = images.astype(np.int64)
    for weights, bias, scale, stride in layers:
        size = len(weights)
        rows, columns = (max(0, (side - size) // stride + 1) for side in values.shape[1:3])
        sums = np.zeros((len(values), rows, columns, len(bias)), np.int64) + bias
        for y, x in np.ndindex(size, size):
            sums += values[:, y::stride, x::stride][:, :rows, :columns] @ weights[y, x].astype(
                np.int64
            )
        scaled = sums.astype(np.float32) * scale
        values = np.clip(np.rint(scaled), 0, 255).astype(np.int64)
    return scaled


def reference_chips(frame, cuts, size):
    margin = 400
    padded = np.pad(frame.astype(int), ((margin, margin), (margin, margin), (0, 0)))
    chips = []
    for top, left, shrink, flips in cuts:
        chip = padded[top + margin :, left + margin :][: shrink * size, : shrink * size]
        chip = (
            chip.reshape(size, shrink, size, shrink, 3).sum(axis=(1, 3)) + shrink**2 // 2
        ) // shrink**2
        chip = chip[:: -1 if flips & 2 else 1, :: -1 if flips & 1 else 1]
        chips.append(chip.swapaxes(0, 1) if flips & 4 else chip)
    return np.array(chips, np.uint8).reshape(-1, size, size, 3)


def some_marked(logits):
    """Marks that are few or many, and the logits with the other windows blanked."""
    rng = np.random.default_rng(logits.size)
    marks = rng.random(logits.shape[:3]) < rng.choice([0.02, 0.2, 0.9])
    return marks, np.where(marks[..., None], logits, np.float32(-np.inf))


def reference_features(frame, cell_px, cells, cutoffs):
    rows, columns = (side // cell_px for side in frame.shape[:2])
    pixels = frame[: rows * cell_px, : columns * cell_px].astype(float)
    means = pixels.reshape(rows, cell_px, columns, cell_px, 3)[:, 1::2].mean(axis=(1, 3))
    beside = [(np.roll(means, 1, axis) + np.roll(means, -1, axis)) / 2 for axis in (0, 1)]
    bands = (means.sum(axis=-1) // 3 * len(cutoffs) // 256).astype(int)
    busy = np.abs(means - beside).max(axis=(0, 3)) > cutoffs[bands]
    marks = np.zeros([max(0, count - cells + 1) for count in (rows, columns)], bool)
    rim = max(1, 3 * cells // 10)
    for y, x in np.ndindex(marks.shape):
        marks[y, x] = busy[y + rim : y + cells - rim, x + rim : x + cells - rim].any()
    return marks


@st.composite
def feature_cases(draw):
    """A frame of noise on a ramp, a grid of windows, cut-offs near its contrast, and threads."""
    rng = np.random.default_rng(draw(st.integers(0, 2**32)))
    shape = draw(st.sampled_from([(790, 790), *[rng.integers(4, 130, 2)] * 9]))
    frame = rng.integers(0, 40, (*shape, 3)) + np.linspace(0, 215, shape[1])[:, None]
    cell_px, cells = draw(st.sampled_from([(8, 10), (4, 5), (8, 3)]))
    cutoffs = (rng.integers(16, 32, draw(st.sampled_from([1, 8]))) * 2 / cell_px).astype(np.float32)
    return frame.astype(np.uint8), cell_px, cells, cutoffs, draw(st.integers(1, 3))


def random_layers(rng, shapes, inputs=3, largest_weight=63):
    layers = []
    for kernel, stride, outputs in shapes:
        weights = rng.integers(
            -largest_weight, largest_weight + 1, (kernel, kernel, inputs, outputs)
        )
        if rng.random() < 0.3:  # the extremes, where 16 bits overflow first
            weights = largest_weight * np.sign(weights[:1, :1, :1]) * np.ones_like(weights)
        typical = 60 * largest_weight * kernel * inputs**0.5
        bias = rng.normal(typical / 2, typical, outputs).astype(np.int32)
        # A power of two gives exact halves, which show how a path rounds.
        scale = rng.choice(
            [rng.uniform(30, 200) / typical, 2.0 ** round(np.log2(100 / typical))], outputs
        )
        layers.append(IntegerLayer(weights.astype(np.int8), bias, scale.astype(np.float32), stride))
        inputs = outputs
    return layers


@st.composite
def stack_cases(draw):
    """Layers, pictures and a number of threads."""
    rng = np.random.default_rng(draw(st.integers(0, 2**32)))
    channels = [1, 2, 3, 4, 7, 8, 16, 16, 16, 17, 32, 48, 64, 96]
    depth = draw(st.integers(1, 4))
    shapes = [
        (int(rng.integers(1, 5)), int(rng.choice([1, 1, 2, 3, 4])), rng.choice(channels))
        for _ in range(depth)
    ]
    inputs = draw(st.sampled_from([3, 3, 3, 1, 4]))
    layers = random_layers(rng, shapes, inputs, draw(st.sampled_from([16, 21, 22, 17, 63])))
    field, stride = 1, 1
    for kernel, step, _ in shapes:
        field, stride = field + (kernel - 1) * stride, stride * step
    height = max(1, field + int(rng.integers(-1, 3 * stride + 1)))
    width = field + int(rng.integers(0, min(60 * stride, 500)))
    images = rng.integers(0, 256, (draw(st.integers(1, 3)), height, width, inputs), np.uint8)
    images[:, :, : width // 3] = draw(st.sampled_from([255, 0]))
    return layers, images, draw(st.integers(1, 4))


@st.composite
def gather_cases(draw):
    """A frame, cuts that may hang over its edges or miss it, and a chip size."""
    rng = np.random.default_rng(draw(st.integers(0, 2**32)))
    frame = rng.integers(1, 256, (*rng.integers(1, 60, 2), 3), np.uint8)
    cuts = rng.integers((-50, -50, 1, 0), (70, 70, 3, 8), (draw(st.integers(0, 20)), 4))
    return frame, cuts, int(rng.integers(1, 30))


SCREENER = [(4, 4, 16), (2, 2, 16), (2, 1, 16), (3, 1, 16), (3, 1, 16), (3, 1, 16), (3, 1, 1)]


def screener_case(shape, threads, largest_weight=15):
    """Large enough to be shared among threads, and cut into patches."""
    rng = np.random.default_rng(sum(shape))
    layers = random_layers(rng, SCREENER, largest_weight=largest_weight)
    return layers, rng.integers(0, 256, (*shape, 3), np.uint8), threads
