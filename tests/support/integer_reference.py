"""The native engine's arithmetic in plain NumPy, and random cases to compare the two on."""

import numpy as np
from hypothesis import strategies as st

from edgeship.engines.operations import ADD_UNIT, Add, Convolution, KernelWindow, MaxPool, SumPool
from edgeship.frames.resampling import bicubic, scaled


def reference_logits(operations, images):
    tensors = [images.astype(np.int64)]
    for operation in operations:
        if isinstance(operation, Add):
            sums = sum((tensors[n] - zero) * factor for n, factor, zero in operation.terms)
            values = (sums + ADD_UNIT // 2) // ADD_UNIT
        elif isinstance(operation, MaxPool):
            values = np.max(list(taps(tensors[operation.source], operation.window)), axis=0)
        elif isinstance(operation, SumPool):
            sums = sum(taps(tensors[operation.source], operation.window))
            values = sums.astype(np.float32) * np.float32(operation.scale)
        else:
            inputs = taps(tensors[operation.source], operation.window, operation.padding)
            # Sums of this size are exact in float64, which NumPy multiplies far faster.
            weights = operation.weights.reshape(-1, *operation.weights.shape[2:]).astype(float)
            sums = sum(map(np.matmul, inputs, weights)) + operation.bias
            values = sums.astype(np.float32) * operation.scale
        tensors.append(np.clip(np.rint(values), 0, 255).astype(np.int64))
    return values


def taps(values, window, padding=0):
    """Yields, for each pixel of the window, the values that it lies on as the window slides."""
    height, width, stride, top, left, bottom, right = window
    padded = np.pad(values - padding, ((0, 0), (top, bottom), (left, right), (0, 0))) + padding
    rows, columns = np.maximum(0, np.subtract(padded.shape[1:3], (height, width)) // stride + 1)
    for y, x in np.ndindex(height, width):
        yield padded[:, y::stride, x::stride][:, :rows, :columns]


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
    """Returns random marks, few or many, and the logits with the unmarked windows blanked."""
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
    """Draws noise on a ramp, a grid of windows, cut-offs near its contrast, marks and threads."""
    rng = np.random.default_rng(draw(st.integers(0, 2**32)))
    shape = draw(st.sampled_from([(790, 790), *[rng.integers(4, 130, 2)] * 9]))
    frame = rng.integers(0, 40, (*shape, 3)) + np.linspace(0, 215, shape[1])[:, None]
    cell_px, cells = draw(st.sampled_from([(8, 10), (4, 5), (8, 3)]))
    cutoffs = (rng.integers(16, 32, draw(st.sampled_from([1, 8]))) * 2 / cell_px).astype(np.float32)
    windows = [max(0, side // cell_px - cells + 1) for side in shape]
    marks = rng.random(windows) < draw(st.sampled_from([0.02, 0.5, 1]))
    return frame.astype(np.uint8), cell_px, cells, cutoffs, marks, draw(st.integers(1, 3))


def random_convolution(rng, source, window, inputs, outputs, largest_weight=63):
    shape = (window.height, window.width, inputs, outputs)
    weights = rng.integers(-largest_weight, largest_weight + 1, shape)
    if rng.random() < 0.3:  # the extremes, where 16 bits overflow first
        weights = largest_weight * np.sign(weights[:1, :1, :1]) * np.ones_like(weights)
    typical = 60 * largest_weight * (window.height * window.width * inputs) ** 0.5
    bias = rng.normal(typical / 2, typical, outputs).astype(np.int32)
    # A power of two gives exact halves, which show how a path rounds.
    scales = [rng.uniform(30, 200) / typical, 2.0 ** round(np.log2(100 / typical))]
    scale = rng.choice(scales, outputs).astype(np.float32)
    padding = rng.integers(0, 256, inputs, np.uint8)
    return Convolution(source, window, padding, weights.astype(np.int8), bias, scale)


def random_layers(rng, shapes, inputs=3, largest_weight=63):
    layers = []
    for kernel, stride, outputs in shapes:
        window = KernelWindow(kernel, kernel, stride)
        layers.append(random_convolution(rng, len(layers), window, inputs, outputs, largest_weight))
        inputs = outputs
    return layers


@st.composite
def network_cases(draw):
    """Draws operations of every kind, chips and a number of threads."""
    rng = np.random.default_rng(draw(st.integers(0, 2**32)))
    largest_weight = draw(st.sampled_from([16, 22, 63]))
    count = draw(st.sampled_from([1, 2, 3, 19]))
    chips = rng.integers(0, 256, (count, *rng.integers(1, 24, 2), rng.choice([3, 3, 1])), np.uint8)
    shapes = [chips.shape[1:]]
    operations = []

    def any_window(height, width):
        if rng.random() < 0.15:
            return KernelWindow(height, width)
        size = rng.integers(1, np.minimum((height, width), 6) + 1)
        pads = rng.integers(0, np.tile(size, 2)) * (rng.random() < 0.7)
        return KernelWindow(*size.tolist(), int(rng.choice([1, 1, 2, 3])), *pads.tolist())

    def append(operation, channels):
        operations.append(operation)
        slid = next(taps(np.zeros((1, *shapes[operation.source]), int), operation.window))
        shapes.append((*slid.shape[1:3], channels))

    def convolve(source, window, outputs):
        inputs = shapes[source][2]
        append(random_convolution(rng, source, window, inputs, outputs, largest_weight), outputs)

    kinds = draw(
        st.lists(st.sampled_from([Convolution, Convolution, MaxPool, SumPool, Add]), max_size=5)
    )
    for kind in [*kinds, Convolution]:
        source = len(operations) if rng.random() < 0.85 else int(rng.integers(len(shapes)))
        window, channels = any_window(*shapes[source][:2]), shapes[source][2]
        if kind is Convolution:
            convolve(source, window, int(rng.choice([1, 3, 7, 16, 17, 32, 48, 64, 96])))
        elif kind is MaxPool:
            append(MaxPool(source, window), channels)
        elif kind is SumPool:
            scale = rng.choice([0.5, rng.uniform(0.5, 3) / (window.height * window.width)])
            append(SumPool(source, window, float(scale)), channels)
        else:
            convolve(source, KernelWindow(3, 3, 1, 1, 1, 1, 1), channels)
            factors = rng.integers(0, 2 * ADD_UNIT, 2).tolist()
            operations.append(
                Add(source, len(operations), *factors, *rng.integers(0, 150, 2).tolist())
            )
            shapes.append(shapes[source])
    return operations, chips, draw(st.integers(1, 3))


@st.composite
def stack_cases(draw):
    """Draws a stack's layers, pictures and a number of threads."""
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
    """Draws a frame, cuts that may hang over its edges or miss it, and a chip size."""
    rng = np.random.default_rng(draw(st.integers(0, 2**32)))
    frame = rng.integers(1, 256, (*rng.integers(1, 60, 2), 3), np.uint8)
    cuts = rng.integers((-50, -50, 1, 0), (70, 70, 3, 8), (draw(st.integers(0, 20)), 4))
    return frame, cuts, int(rng.integers(1, 30))


@st.composite
def row_cases(draw):
    """Draws rows with some black and white, a border for each side, a step and threads."""
    rng = np.random.default_rng(draw(st.integers(0, 2**32)))
    shape = draw(st.sampled_from([(900, 1200), *[rng.integers(1, 40, 2)] * 9]))
    rows = rng.integers(1, 255, (*shape, 3), np.uint8)
    for value in (0, 0, 255):
        top, left = rng.integers(shape)
        rows[top:, left:][: rng.integers(12), : rng.integers(40), rng.integers(2) :] = value
    return rows, *rng.integers(0, 9, 2).tolist(), int(rng.integers(2, 9)), draw(st.integers(1, 3))


def reference_rows(rows, left, right, step):
    """Returns the rows with borders, their black probes, and whether they may have dead lines."""
    extreme = (rows == 0) | (rows == 255)
    is_dead = (rows[:, :: 2 * step] == 255).all(axis=1).any()
    for axis, length in ((0, step), (1, 2 * step)):
        starts = np.arange(0, rows.shape[axis], length)
        is_flat = np.logical_and.reduceat(extreme, starts, axis)
        is_dead |= (is_flat & (rows.take(starts, axis) == 0)).any()
    placed = np.pad(rows, ((0, 0), (left, right), (0, 0)))
    return placed, ~rows[::step, ::step].any(axis=2), is_dead


SCREENER = [(4, 4, 16), (2, 2, 16), (2, 1, 16), (3, 1, 16), (3, 1, 16), (3, 1, 16), (3, 1, 1)]


def screener_case(shape, threads, largest_weight=15):
    """Returns a stack case large enough to be shared among threads, and cut into patches."""
    rng = np.random.default_rng(sum(shape))
    layers = random_layers(rng, SCREENER, largest_weight=largest_weight)
    return layers, rng.integers(0, 256, (*shape, 3), np.uint8), threads


def reference_means(rows, down, across):
    def added(values):
        values = np.add.reduceat(values, range(0, rows.shape[0], down), axis=0)
        return np.add.reduceat(values, range(0, rows.shape[1], across), axis=1)

    counts = added(np.ones(rows.shape, int))
    return ((added(rows.astype(int)) + counts // 2) // counts).astype(np.uint8, order="C")


def reference_resampled(rows, down, across):
    for first, weights in (across, down):
        lines = rows[:, first[:, None] + np.arange(weights.shape[1])].astype(int)
        sums = np.einsum("ot,yotc->oyc", weights.astype(int), lines)
        rows = ((sums + 1024) >> 11).clip(0, 255)
    return rows.astype(np.uint8, order="C")


@st.composite
def resample_cases(draw):
    """Draws noise or harsh edges, a group's sides, filters down and across, and threads."""
    rng = np.random.default_rng(draw(st.integers(0, 2**32)))
    shape = draw(st.sampled_from([(500, 450), *[rng.integers(1, 70, 2)] * 9]))
    levels = draw(st.sampled_from([range(256), [0, 255], [255]]))
    rows = rng.choice(np.array(levels, np.uint8), (*shape, 3))
    zooms = np.exp(rng.uniform(-1.4, 0.9, 2))
    taps = [bicubic(range(scaled(n, z)), z, n) for n, z in zip(shape, zooms, strict=True)]
    return rows, rng.integers(1, 17, 2).tolist(), *taps, draw(st.integers(1, 3))
