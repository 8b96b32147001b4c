"""The base of the GPU engines, which score parts of a picture that is already on the device."""

from abc import ABC, abstractmethod
from typing import ClassVar

import numpy as np

from edgeship.bundle import Stage
from edgeship.engines.gpu.chunks import Chunker, window_grid
from edgeship.engines.gpu.lanes import DeviceArray, Lane
from edgeship.engines.gpu.pictures import Picture, shared_gpu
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
        self.stage = stage
        self.precision = precision
        self.threads = threads
        self.gpu = shared_gpu()

    def run(self, images: Pixels) -> Outputs:
        count, height, width, _ = images.shape
        if self.stage.stride_px is None and not height == width == self.stage.input_px:
            raise ValueError("the chips are not of the network's size")
        step = max(1, _UPLOAD_PX // (height * width))
        results = []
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
        """Works as `run` does, on the parts of a picture on the device that lie at those cuts."""
        grid = window_grid(self.stage, height_px, width_px)

        chunker = self._chunker(height_px, width_px)
        # Most looks fit in one chunk as they are.
        if not grid and not chunker.pads and 0 < len(cuts) <= chunker.batch:
            shape = (len(cuts), height_px, width_px, self.pixel_bytes)
            return self._score(picture.lane, picture.gather(cuts, shape))
        leading = (len(cuts), *grid)
        whole: Outputs = {}
        for chunk in chunker.chunks(cuts, grid):
            pixels = picture.gather(chunk.cuts, (*chunk.shape, self.pixel_bytes))
            for name, values in self._score(picture.lane, pixels).items():
                if name not in whole:
                    whole[name] = np.empty(leading + values.shape[len(leading) :], np.float32)
                target = whole[name][chunk.place]
                target[:] = values[tuple(map(slice, target.shape))]
        return whole or {name: np.empty((*leading, 1), np.float32) for name in self.stage.outputs}

    def _chunker(self, height_px: int, width_px: int) -> Chunker:
        return Chunker.for_library(self.stage)

    @abstractmethod
    def _score(self, lane: Lane, pixels: DeviceArray) -> Outputs:
        """Returns the outputs for one chunk, whose gathering is queued on the lane's stream."""
