"""Cuts chips from a frame, and scores them in batches."""

from queue import Empty, SimpleQueue

import numpy as np
from numpy.typing import ArrayLike

from edgeship import _native
from edgeship.engines.protocol import Engine, Outputs
from edgeship.geometry import Integers, Pixels


def cuts_at(
    centres: Integers, size_px: int, shrink: ArrayLike = 1, flips: ArrayLike = 0
) -> Integers:
    """Returns a cut for the chip around each (x, y) centre.

    A cut is a row of (top, left, shrink, flips), as cpp_ext/images.hpp describes.
    """
    half = np.multiply(shrink, size_px) // 2
    cuts = np.empty((*np.broadcast(centres[..., 0], half, flips).shape, 4), np.int64)
    cuts[..., 0], cuts[..., 1] = centres[..., 1] - half, centres[..., 0] - half
    cuts[..., 2], cuts[..., 3] = shrink, flips
    return cuts.reshape(-1, 4)


def cut_chips(pixels: Pixels, cuts: Integers, size_px: int, threads: int = 1) -> Pixels:
    """Returns the chips at those cuts. Whatever lies outside the picture is black."""
    chips = np.empty((len(cuts), size_px, size_px, 3), np.uint8)
    if len(cuts):
        _native.gather(pixels[None], cuts, chips, threads)
    return chips


class ChipScorer:
    """Cuts chips from the host's memory, and feeds them to an engine one batch at a time."""

    def __init__(self, engine: Engine, size_px: int) -> None:
        self.engine = engine
        self.size_px = size_px
        # Threads share a scorer, so each call takes a buffer of its own.
        self._buffers: SimpleQueue[Pixels] = SimpleQueue()

    def score(self, pixels: Pixels, cuts: Integers, threads: int = 1) -> Outputs:
        try:
            buffer = self._buffers.get_nowait()
        except Empty:
            buffer = np.empty((self.engine.batch, self.size_px, self.size_px, 3), np.uint8)
        results = []
        for start in range(0, len(cuts), len(buffer)):
            batch = cuts[start : start + len(buffer)]
            _native.gather(pixels[None], batch, buffer[: len(batch)], threads)
            results.append(self.engine.run(buffer[: len(batch)]))
        self._buffers.put(buffer)
        return {name: np.concatenate([result[name] for result in results]) for name in results[0]}
