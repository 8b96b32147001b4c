"""What every engine on a GPU does: it scores parts of a picture that is already there."""

from abc import ABC, abstractmethod
from typing import ClassVar

import numpy as np

from edgeship.bundle import Stage
from edgeship.engines.gpu.lanes import Lane, Tensor
from edgeship.engines.gpu.pictures import Picture, shared_gpu
from edgeship.engines.gpu.pieces import Cutter, window_grid
from edgeship.engines.protocol import Outputs
from edgeship.geometry import Integers, Pixels

_UPLOAD_PX = 1 << 26  # at a time, unless one picture is larger


class GpuEngine(ABC):
    """An `Engine` that can also read a frame on the device."""

    name: str
    detail: str
    batch = 1024
    pixel_bytes: ClassVar[int] = 3

    def __init__(self, stage: Stage, precision: str, threads: int) -> None:
        self.stage, self.precision, self.threads = stage, precision, threads
        self.gpu = shared_gpu()

    def run(self, images: Pixels) -> Outputs:
        count, height, width, _ = images.shape
        if self.stage.stride_px is None and not height == width == self.stage.input_px:
            raise ValueError("the chips are not of the network's size")
        results, step = [], max(1, _UPLOAD_PX // (height * width))
        with self.gpu.lane() as lane:
            for start in range(0, count, step):
                rows = images[start : start + step].reshape(-1, width, 3)
                address = lane.buffer("frame", rows.size)
                lane.upload_rows(rows, address, 0, width, self.threads)
                cuts = np.array([(top, 0, 1, 0) for top in range(0, len(rows), height)])
                picture = Picture(self.gpu, lane, address, len(rows), width)
                results.append(self.score(picture, cuts, height, width))
        return {name: np.concatenate([part[name] for part in results]) for name in results[0]}

    def score(self, picture: Picture, cuts: Integers, height_px: int, width_px: int) -> Outputs:
        """As `run`, for the parts of that size that lie at those cuts."""
        grid = window_grid(self.stage, height_px, width_px)
        leading, whole = (len(cuts), *grid), Outputs()
        cutter = self._cutter(height_px, width_px)
        if not (grid or cutter.pads) and 0 < len(cuts) <= cutter.batch:  # as most looks are
            shape = (len(cuts), height_px, width_px, self.pixel_bytes)
            return self._score(picture.lane, picture.gather(cuts, shape))
        for piece in cutter.pieces(cuts, grid):
            pixels = picture.gather(piece.cuts, (*piece.shape, self.pixel_bytes))
            for name, values in self._score(picture.lane, pixels).items():
                if name not in whole:
                    whole[name] = np.empty(leading + values.shape[len(leading) :], np.float32)
                target = whole[name][piece.place]
                target[:] = values[tuple(map(slice, target.shape))]
        return whole or {name: np.empty((*leading, 1), np.float32) for name in self.stage.outputs}

    def _cutter(self, height_px: int, width_px: int) -> Cutter:
        return Cutter.for_library(self.stage)

    @abstractmethod
    def _score(self, lane: Lane, pixels: Tensor) -> Outputs:
        """The outputs for one piece, once the lane's stream has gathered it."""
