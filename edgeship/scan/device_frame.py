"""A held frame on the GPU. Each row is uploaded once, and little but scores comes back."""

import weakref
from typing import cast

import numpy as np

from edgeship.engines.gpu.engine import GpuEngine
from edgeship.engines.gpu.native_cuda import NativeCudaEngine
from edgeship.engines.gpu.pictures import Gpu, Picture
from edgeship.engines.protocol import Outputs
from edgeship.geometry import Floats, Integers, Pixels
from edgeship.scan.chips import ChipScorer
from edgeship.scan.held_frame import DATA_PX, HeldFrame
from edgeship.scan.screeners import DenseScreener, ExhaustiveScreener, Screener, is_peak

_BAND_PX = 80_000_000


class DeviceFrame(HeldFrame):
    """A held frame in a GPU's memory, for a model all of whose stages run there."""

    def __init__(
        self, gpu: Gpu, screener: Screener, width_px: int, threads: int, height_px: int = 0
    ) -> None:
        self._gpu = gpu
        self._lane = gpu.take_lane()
        self._address = 0
        self._release_lane = weakref.finalize(self, gpu.give_back, self._lane)
        super().__init__(screener, width_px, threads, height_px)

    def peaks(self, ended: bool) -> Integers:
        screener = self.screener
        if not (
            isinstance(screener, DenseScreener) and isinstance(screener.engine, NativeCudaEngine)
        ):
            return super().peaks(ended)
        # The last two rows of windows are scored again, which is cheaper than keeping them.
        first_row = max(0, self.screened_rows - 2)
        first_new = self.screened_rows - 1
        picture = self._picture(self._buffer_row(self._top_of(first_row)))
        self.screened_rows = first_row + screener.windows(picture.height)
        if self.screened_rows == first_row:
            return np.empty((0, 2), np.int64)
        places, around = screener.engine.possible_peaks(
            picture, screener.threshold, DATA_PX, screener.cutoffs
        )
        places[:, 1] += first_row
        is_new = (places[:, 1] >= first_new) & (ended | (places[:, 1] < self.screened_rows - 1))
        return places[is_new & is_peak(around, screener.threshold)] * screener.stride_px

    def close(self) -> None:
        self._release_lane()

    def _band_px(self, threads: int) -> int:
        return _BAND_PX

    @property
    def _row_bytes(self) -> int:
        return 3 * self._bordered_width_px

    def _picture(self, start: int) -> Picture:
        """Returns the buffer's rows from row `start` on."""
        address = self._address + start * self._row_bytes
        return Picture(self._gpu, self._lane, address, self._end - start, self._bordered_width_px)

    def _move_to_top(self) -> None:
        lane = self._lane
        kept = self._picture(self._start)
        size = kept.height * self._row_bytes
        aside = lane.buffer("kept rows", size)  # a copy must not overlap its source
        lane.stream.copy(aside, kept.address, size)
        self._address = lane.buffer("frame", self._capacity * self._row_bytes)
        lane.stream.copy(self._address, aside, size)

    def _write(self, rows: Pixels) -> None:
        target = self._picture(self._end)
        self._lane.upload_rows(rows, target.address, self._border_px, target.width, self._threads)

    def _score_map(self, top: int) -> Floats:
        screener = self.screener
        picture = self._picture(self._buffer_row(top))
        rows, columns = screener.windows(picture.height), screener.windows(picture.width)
        if isinstance(screener, ExhaustiveScreener):
            engine = screener.scorer.engine
            cuts = screener.cuts(rows, columns)
            size_px = (screener.size_px, screener.size_px)
        else:
            engine = cast(DenseScreener, screener).engine
            cuts = np.array([(0, 0, 1, 0)])  # the whole picture
            size_px = (picture.height, picture.width)
        outputs = cast(GpuEngine, engine).score(picture, cuts, *size_px)
        return outputs["score"].reshape(rows, columns)

    def _cut(self, cuts: Integers, size_px: int) -> Pixels:
        return self._picture(self._start).cut(cuts, size_px)

    def _score(self, scorer: ChipScorer, cuts: Integers) -> Outputs:
        engine = cast(GpuEngine, scorer.engine)
        return engine.score(self._picture(self._start), cuts, scorer.size_px, scorer.size_px)
