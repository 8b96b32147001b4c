"""Pieces on their way through a GPU, several at a time.

One thread cannot copy pixels into pinned memory as fast as the bus takes them. So each lane has a
thread, a stream and buffers of its own, and while one lane computes the others fill and upload.
"""

import math
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from threading import Lock, Semaphore

import numpy as np

from edgeship.bundle import Stage
from edgeship.engines import device, pieces
from edgeship.engines.protocol import Outputs
from edgeship.geometry import Pixels

Network = Callable[[pieces.Shape], Outputs]
"""Runs once its stream has uploaded an input of that shape. The next run may reuse the outputs."""
Binder = Callable[[int, device.Stream], Network]
"""Gives a network that reads from that address on the device."""

_FEWEST_LANES, _MOST_LANES = 2, 8


class Lanes:
    """Each takes memory on the GPU, so one is added only when all the others are busy."""

    def __init__(self, stage: Stage, bind: Binder, threads: int) -> None:
        most = min(max(_FEWEST_LANES, threads // 2), _MOST_LANES)
        self._stage, self._new_lane = stage, partial(_Lane, stage, bind)
        self._pool, self._room = ThreadPoolExecutor(most, "edgeship-gpu"), Semaphore(most)
        self._idle, self._taking = list[_Lane](), Lock()

    def run(self, images: Pixels) -> Outputs:
        whole, work = pieces.Results(images, self._stage), list(pieces.cut_up(images, self._stage))
        list((self._pool.map if len(work) > 1 else map)(partial(self._send, whole), work))
        return whole.outputs

    def _send(self, whole: pieces.Results, piece: pieces.Piece) -> None:
        with self._room:
            with self._taking:
                lane = self._idle.pop() if self._idle else self._new_lane()
            try:
                whole.add(piece, lane.run(piece))
            finally:
                self._idle.append(lane)


class _Lane:
    def __init__(self, stage: Stage, bind: Binder) -> None:
        self._stream = device.Stream()
        self._input = device.Mirror(math.prod(pieces.shape_range(stage)[1]), np.uint8)
        self._input.host[:] = 0
        self._network = bind(self._input.address, self._stream)

    def run(self, piece: pieces.Piece) -> Outputs:
        with self._stream:
            self._input.upload(piece.copy_into(self._input.host).size, self._stream)
            return self._network(piece.shape)
