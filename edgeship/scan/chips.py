"""Chips cut from a frame and scored in batches."""

from queue import Empty, SimpleQueue

import numpy as np
from numpy.typing import ArrayLike

from edgeship import _native
from edgeship.ahead import one_ahead
from edgeship.engines.protocol import Engine, Outputs
from edgeship.geometry import Integers, Pixels


def cuts_at(
    centres: Integers, size_px: int, shrink: ArrayLike = 1, flips: ArrayLike = 0
) -> Integers:
    """Rows of (top, left, shrink, flips) around (x, y) centres; see cpp_ext/images.hpp."""
    half = np.multiply(shrink, size_px) // 2
    cuts = np.empty((*np.broadcast(centres[..., 0], half, flips).shape, 4), np.int64)
    cuts[..., 0], cuts[..., 1] = centres[..., 1] - half, centres[..., 0] - half
    cuts[..., 2], cuts[..., 3] = shrink, flips
    return cuts.reshape(-1, 4)


def cut_chips(pixels: Pixels, cuts: Integers, size_px: int) -> Pixels:
    chips = np.empty((len(cuts), size_px, size_px, 3), np.uint8)
    if len(cuts):
        _native.gather(pixels[None], cuts, chips)
    return chips


class ChipScorer:
    """Fills one batch buffer while the engine works on the other."""

    def __init__(self, engine: Engine, size_px: int) -> None:
        self.engine, self.size_px, self._batch = engine, size_px, engine.batch
        self._spare: SimpleQueue[Pixels] = (
            SimpleQueue()
        )  # a pair for each thread that calls at once

    def score(self, pixels: Pixels, cuts: Integers) -> Outputs:
        try:
            buffers = self._spare.get_nowait()
        except Empty:
            buffers = np.empty((2, self._batch, self.size_px, self.size_px, 3), np.uint8)

        def gather(number: int) -> Pixels:
            batch = cuts[number * self._batch :][: self._batch]
            chips: Pixels = buffers[number % 2, : len(batch)]
            _native.gather(pixels[None], batch, chips)
            return chips

        count = -(-len(cuts) // self._batch)
        batches = map(gather, range(count))
        results = [
            self.engine.run(chips) for chips in (one_ahead(batches) if count > 2 else batches)
        ]
        self._spare.put(buffers)
        return {name: np.concatenate([result[name] for result in results]) for name in results[0]}
