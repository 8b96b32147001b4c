"""Pictures that lie on the GPU, and the chips that are cut from them there."""

import math
from collections.abc import Iterator
from contextlib import contextmanager
from threading import Lock
from typing import NamedTuple
from weakref import WeakValueDictionary

import numpy as np

from edgeship.engines.gpu import device
from edgeship.engines.gpu.kernels import Kernel, Library
from edgeship.engines.gpu.lanes import Lane, Tensor
from edgeship.geometry import Integers, Pixels

_MOST_CUT_BYTES = 16 << 20  # on their way to the host at a time
_GATHERED_ROWS = 8  # by a thread


class Gpu:
    """What the engines on the GPU share, so that each can read what another's lane has uploaded."""

    def __init__(self) -> None:
        self.model, self.kernels = device.gpu_model(), Library("pictures")
        self.gather = Kernel(self.kernels, "gather", "Q2i2Q4i")
        self._idle: list[Lane] = []

    def take_lane(self) -> Lane:
        """Each takes memory, so one is added only when all the others are in use."""
        try:
            return self._idle.pop()
        except IndexError:
            return Lane()

    def give_back(self, lane: Lane) -> None:
        self._idle.append(lane)

    @contextmanager
    def lane(self) -> Iterator[Lane]:
        lane = self.take_lane()
        try:
            yield lane
        finally:
            self.give_back(lane)


_shared, _opening = WeakValueDictionary[int, Gpu](), Lock()


def shared_gpu() -> Gpu:
    """The current GPU. Its memory is freed with the last engine that uses it."""
    with _opening:
        number = device.call("cudaGetDevice")
        gpu = _shared[number] = _shared.get(number) or Gpu()
        return gpu


class Picture(NamedTuple):
    """RGB in packed rows, in one of a lane's buffers."""

    gpu: Gpu
    lane: Lane
    address: int
    height: int
    width: int

    def gather(self, cuts: Integers, shape: tuple[int, ...]) -> Tensor:
        """Chips in the lane's input buffer, with room for `shape`, which is (count, height, width,
        3 or 4). Cuts are those of `scan.chips.cuts_at`."""
        lane, (_, height, width, pixel_bytes) = self.lane, shape
        table = lane.upload(cuts.astype(np.int32), lane.buffer("cuts", 4 * cuts.size))
        chips = lane.buffer("input", math.prod(shape))
        sizes = (len(cuts), height, width, pixel_bytes)
        threads = len(cuts) * -(-height // _GATHERED_ROWS) * width
        self.gpu.gather.launch(lane.stream, threads, *self.fields, table, chips, *sizes)
        return Tensor(chips, shape, np.uint8)

    def cut(self, cuts: Integers, size_px: int) -> Pixels:
        """Chips, brought to the host."""
        chips = np.empty((len(cuts), size_px, size_px, 3), np.uint8)
        for start in range(0, len(cuts), step := max(1, _MOST_CUT_BYTES // (3 * size_px**2))):
            part = slice(start, start + step)
            (chips[part],) = self.lane.download([self.gather(cuts[part], chips[part].shape)])
        return chips

    @property
    def fields(self) -> tuple[int, int, int]:
        """As a kernel takes it."""
        return self.address, self.height, self.width
