"""The native kernel against the same arithmetic in NumPy, and its checks on what it is handed."""

import threading
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

from edgeship import _native
from edgeship.engines.operations import (
    Add,
    KernelWindow,
    MaxPool,
    SumPool,
    is_stack,
    load_operations,
    save_operations,
)
from edgeship.scan.chips import cut_chips
from support.integer_reference import (
    SCREENER,
    feature_cases,
    gather_cases,
    network_cases,
    random_convolution,
    random_layers,
    reference_chips,
    reference_features,
    reference_logits,
    reference_rows,
    row_cases,
    screener_case,
    some_marked,
    stack_cases,
)


def run(layers, images, threads=1, instruction_set="portable", marks=None):
    stack = _native.Stack(layers, instruction_set)
    shape = (len(images), *map(stack.windows, images.shape[1:3]), len(layers[-1].bias))
    logits = np.full(shape, np.nan, np.float32)
    stack.run(images, logits, threads, marks)
    return logits


@settings(max_examples=150)
@given(stack_cases())
@example(screener_case((1, 100, 4500), threads=3))
@example(screener_case((1, 700, 130), threads=2, largest_weight=63))
@example(screener_case((9, 80, 80), threads=2))
def test_every_instruction_set_agrees_with_numpy_bit_for_bit(case):
    layers, images, threads = case
    expected = reference_logits(layers, images)
    marks, blanked = some_marked(expected)
    for name in _native.instruction_sets():
        np.testing.assert_array_equal(
            run(layers, images, threads, name), expected, name, strict=True
        )
        np.testing.assert_array_equal(run(layers, images, threads, name, marks), blanked, name)


def run_network(operations, chips, threads=1, instruction_set="portable"):
    network = _native.Network(chips.shape[1:], operations, instruction_set)
    logits = np.full((len(chips), *network.output_shape), np.nan, np.float32)
    network.run(chips, logits, threads)
    return logits


@settings(max_examples=200)
@given(network_cases())
def test_networks_agree_with_numpy_bit_for_bit_on_every_instruction_set(tmp_path, case):
    operations, chips, threads = case
    expected = reference_logits(operations, chips)
    save_operations(tmp_path / "network.npz", operations)
    for name in _native.instruction_sets():
        logits = run_network(load_operations(tmp_path / "network.npz"), chips, threads, name)
        np.testing.assert_array_equal(logits, expected, name, strict=True)


@pytest.mark.parametrize(
    ("operation", "message"),
    [
        (MaxPool(2, KernelWindow(2, 2)), "not yet made"),
        (MaxPool(-1, KernelWindow(2, 2)), "not yet made"),
        (MaxPool(1, KernelWindow(9, 2)), "larger than its input"),
        (MaxPool(1, KernelWindow(2, 2, 0)), "stride"),
        (MaxPool(1, KernelWindow(2, 2, 1, 2)), "padding"),
        (MaxPool(1.5, KernelWindow(2, 2)), "wrong type"),
        (MaxPool(0, KernelWindow(2, 2)), "a byte for each input channel"),
        (SumPool(1, KernelWindow(2, 2), np.inf), "not finite"),
        (Add(0, 1, 1, 1, 0, 0), "differ in shape"),
        (Add(1, 1, 2**24, 1, 0, 0), "out of range"),
    ],
)
def test_operations_that_do_not_fit_are_refused(operation, message):
    rng = np.random.default_rng(0)
    first, last = (
        random_convolution(rng, n, KernelWindow(1, 1), c, 8) for n, c in ((0, 3), (2, 8))
    )
    with pytest.raises(ValueError, match=message):
        _native.Network((8, 8, 3), [first, operation, last], "portable")


def test_network_takes_only_chips_of_its_size():
    network = _native.Network(
        (8, 8, 3), random_layers(np.random.default_rng(0), [(8, 1, 1)]), "portable"
    )
    with pytest.raises(ValueError, match="network's size"):
        network.run(np.zeros((1, 8, 9, 3), np.uint8), np.empty((1, 1, 1, 1), np.float32), 1)
    with pytest.raises(ValueError, match="wrong size"):
        network.run(np.zeros((2, 8, 8, 3), np.uint8), np.empty((1, 1, 1, 1), np.float32), 1)


@given(feature_cases())
def test_features_agree_with_numpy(case):
    frame, cell_px, cells, cutoffs, marks, threads = case
    expected = marks & reference_features(frame, cell_px, cells, cutoffs)
    _native.unmark_plain(frame[None], cell_px, cells, cutoffs.tolist(), marks, threads)
    np.testing.assert_array_equal(marks, expected)


def test_shipped_weights_agree_with_numpy(detector):
    chips = np.random.default_rng(0).integers(0, 256, (2, 80, 80, 3), np.uint8)
    for stage in detector.bundle.stages.values():
        operations = load_operations(detector.bundle.file(stage, "native.npz"))
        expected = reference_logits(operations, chips)
        for name in _native.instruction_sets():
            logits = (run if is_stack(operations) else run_network)(operations, chips, 1, name)
            np.testing.assert_array_equal(logits, expected)


def test_rows_are_read_where_they_lie():
    layers, images, _ = screener_case((2, 200, 200), 1)
    view = images[::-1, 190:10:-2, 20:150]
    np.testing.assert_array_equal(run(layers, view), reference_logits(layers, view))


@given(gather_cases())
def test_gathered_chips_agree_with_numpy(case):
    np.testing.assert_array_equal(cut_chips(*case), reference_chips(*case))


def test_the_gil_is_released_while_the_kernel_runs():
    layers = random_layers(np.random.default_rng(0), SCREENER)
    stack, images = _native.Stack(layers, "portable"), np.zeros((1, 4000, 2000, 3), np.uint8)
    logits = np.full((1, stack.windows(4000), stack.windows(2000), 1), np.nan, np.float32)
    worker = threading.Thread(target=stack.run, args=(images, logits, 1))
    worker.start()
    seen_half_done = False
    while worker.is_alive():
        seen_half_done |= not np.isnan(logits[0, 0, 0, 0]) and np.isnan(logits[0, -1, -1, 0])
    assert seen_half_done


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda layer: replace(layer, weights=np.full_like(layer.weights, 64)), "-63 to 63"),
        (lambda layer: replace(layer, padding=layer.padding[:5]), "inputs are not"),
        (lambda layer: replace(layer, weights=layer.weights[:, :1].copy()), "window's size"),
        (lambda layer: replace(layer, window=KernelWindow(2, 2, 1, 1)), "without padding"),
        (lambda layer: replace(layer, bias=layer.bias[:3].copy()), "differ in size"),
        (lambda layer: replace(layer, scale=layer.scale * np.nan), "not finite"),
        (lambda layer: replace(layer, bias=np.full_like(layer.bias, 2**31 - 1)), "overflow"),
        (lambda layer: replace(layer, window=KernelWindow(2, 2, 0)), "stride"),
    ],
)
def test_layers_that_do_not_fit_are_refused(change, message):
    layers = random_layers(np.random.default_rng(0), SCREENER)
    layers[1] = change(layers[1])
    with pytest.raises(ValueError, match=message):
        _native.Stack(layers, "portable")


def test_arrays_that_do_not_fit_are_refused():
    layers, images, _ = screener_case((1, 88, 88), 1)
    stack, logits = _native.Stack(layers, "portable"), np.empty((1, 2, 2, 1), np.float32)
    with pytest.raises(ValueError, match="wrong size"):
        stack.run(images, logits[:, :1], 1)
    with pytest.raises(ValueError, match="channels"):
        stack.run(images[..., :1].copy(), logits, 1)
    with pytest.raises(ValueError, match="side by side"):
        stack.run(images[..., ::-1], logits, 1)
    with pytest.raises(ValueError, match="instruction set"):
        _native.Stack(layers, "sse9")


@given(st.integers(1, 5), st.integers(1, 150), st.sampled_from([1, -1]))
def test_planes_are_interleaved_from_any_view(height, width, step):
    planes = np.random.default_rng(width).integers(0, 256, (4, height, width + 3), np.uint8)
    view, pixels = planes[:3, :, 3:][::step, ::step], np.empty((height, width, 3), np.uint8)
    _native.interleave(view[..., None], pixels)
    np.testing.assert_array_equal(pixels, view.transpose(1, 2, 0))
    with pytest.raises(ValueError, match="shaped"):
        _native.interleave(view[..., None], np.empty((height + 1, width, 3), np.uint8))


@given(row_cases(), st.booleans())
def test_rows_are_placed_and_probed_as_in_numpy(case, past_cache):
    rows, left, right, step, threads = case
    expected, expected_black, is_dead = reference_rows(rows, left, right, step)
    placed, black = np.full_like(expected, 9), np.full(expected_black.shape, 9, np.uint8)
    _native.place_rows(rows[None], left, placed, threads, past_cache)
    _native.mark_black(rows[None], 0, 0, step, black, threads)
    np.testing.assert_equal((placed, black), (expected, expected_black))
    assert _native.may_have_dead_lines(rows[None], step, 2 * step, threads) == is_dead


def test_fault_on_any_thread_is_raised_and_the_threads_work_on():
    frame, chips = np.full((1, 90, 90, 3), 7, np.uint8), np.zeros((64, 80, 80, 3), np.uint8)
    cuts = np.tile([0, 0, 1, 0], (64, 1))
    cuts[-1, 2] = 3
    with pytest.raises(ValueError, match="out of range"):
        _native.gather(frame, cuts, chips, 4)
    cuts[-1, 2] = 1
    _native.gather(frame, cuts, chips, 4)
    assert (chips == 7).all()
