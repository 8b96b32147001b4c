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
from edgeship.engines.gpu.lanes import DeviceArray, Lane
from edgeship.geometry import Integers, Pixels

_MAX_CUT_BYTES = 16 << 20  # downloaded at a time
_GATHERED_ROWS = 8  # by a thread


class Gpu:
    """The kernels and idle lanes that the engines on a GPU share.

    Through it, each engine can read what was uploaded for another.
    """

    def __init__(self) -> None:
        self.model = device.gpu_model()
        self.kernels = Library("pictures")
        self.gather = Kernel(self.kernels, "gather", "Q2i2Q4i")
        self._idle: list[Lane] = []

    def take_lane(self) -> Lane:
        """Returns an idle lane. Each takes memory, so one is added only when all are in use."""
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


_shared = WeakValueDictionary[int, Gpu]()
_opening = Lock()


def shared_gpu() -> Gpu:
    """Returns the current device's one `Gpu`, which is freed with the last engine that uses it."""
    with _opening:
        number = device.call("cudaGetDevice")
        gpu = _shared[number] = _shared.get(number) or Gpu()
        return gpu


class Picture(NamedTuple):
    """An RGB picture in packed rows, in one of a lane's buffers."""

    gpu: Gpu
    lane: Lane
    address: int
    height: int
    width: int

    def gather(self, cuts: Integers, shape: tuple[int, ...]) -> DeviceArray:
        """Queues the cutting of chips into the lane's input buffer, and returns where they will be.

        `shape` is (count, height, width, 3 or 4), and may have room for more chips than there are
        cuts. Cuts are those of `scan.chips.cuts_at`.
        """
        lane = self.lane
        _, height, width, pixel_bytes = shape
        table = lane.upload(cuts.astype(np.int32), lane.buffer("cuts", 4 * cuts.size))
        chips = lane.buffer("input", math.prod(shape))
        sizes = (len(cuts), height, width, pixel_bytes)
        threads = len(cuts) * -(-height // _GATHERED_ROWS) * width
        self.gpu.gather.launch(lane.stream, threads, *self.fields, table, chips, *sizes)
        return DeviceArray(chips, shape, np.uint8)

    def cut(self, cuts: Integers, size_px: int) -> Pixels:
        """Cuts chips on the device, and downloads them."""
        chips = np.empty((len(cuts), size_px, size_px, 3), np.uint8)
        step = max(1, _MAX_CUT_BYTES // (3 * size_px**2))
        for start in range(0, len(cuts), step):
            part = slice(start, start + step)
            (chips[part],) = self.lane.download([self.gather(cuts[part], chips[part].shape)])
        return chips

    @property
    def fields(self) -> tuple[int, int, int]:
        """The picture's fields in a kernel's struct."""
        return self.address, self.height, self.width
