"""Chips cut from a frame and scored in batches."""

from queue import Empty, SimpleQueue

import numpy as np
from numpy.typing import ArrayLike

from edgeship import _native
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


def cut_chips(pixels: Pixels, cuts: Integers, size_px: int, threads: int = 1) -> Pixels:
    chips = np.empty((len(cuts), size_px, size_px, 3), np.uint8)
    if len(cuts):
        _native.gather(pixels[None], cuts, chips, threads)
    return chips


class ChipScorer:
    """An engine, fed with chips from the host's memory one batch at a time."""

    def __init__(self, engine: Engine, size_px: int) -> None:
        self.engine, self.size_px = engine, size_px
        self._spare: SimpleQueue[Pixels] = SimpleQueue()  # a batch for each caller at a time

    def score(self, pixels: Pixels, cuts: Integers, threads: int = 1) -> Outputs:
        try:
            buffer = self._spare.get_nowait()
        except Empty:
            buffer = np.empty((self.engine.batch, self.size_px, self.size_px, 3), np.uint8)
        results = []
        for start in range(0, len(cuts), len(buffer)):
            batch = cuts[start : start + len(buffer)]
            _native.gather(pixels[None], batch, buffer[: len(batch)], threads)
            results.append(self.engine.run(buffer[: len(batch)]))
        self._spare.put(buffer)
        return {name: np.concatenate([result[name] for result in results]) for name in results[0]}
