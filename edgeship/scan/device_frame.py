"""A frame that is held on the GPU. Each row goes up once, and little but scores comes back."""

import weakref
from typing import cast

import numpy as np

from edgeship.engines.gpu.engine import GpuEngine
from edgeship.engines.gpu.native_cuda import NativeCudaEngine
from edgeship.engines.gpu.pictures import Gpu, Picture
from edgeship.engines.protocol import Outputs
from edgeship.geometry import Floats, Integers, Pixels
from edgeship.scan.chips import ChipScorer
from edgeship.scan.holding import DATA_PX, HeldFrame
from edgeship.scan.screening import DenseScreener, ExhaustiveScreener, Screener, is_peak

_BAND_PX = 80_000_000


class DeviceFrame(HeldFrame):
    """A frame in a GPU's memory, for a model all of whose stages run there."""

    def __init__(
        self, gpu: Gpu, screener: Screener, width_px: int, threads: int, height_px: int = 0
    ) -> None:
        self._gpu, self._lane, self._address = gpu, gpu.take_lane(), 0
        self._give_back = weakref.finalize(self, gpu.give_back, self._lane)
        super().__init__(screener, width_px, threads, height_px)

    def peaks(self, ended: bool) -> Integers:
        screener = self.screener
        if not (
            isinstance(screener, DenseScreener) and isinstance(screener.engine, NativeCudaEngine)
        ):
            return super().peaks(ended)
        # The last two rows of windows are scored again, which is cheaper than keeping them.
        first_row, first_new = max(0, self.screened - 2), self.screened - 1
        picture = self._picture(self._place_of(self._top_of(first_row)))
        self.screened = first_row + screener.windows(picture.height)
        if self.screened == first_row:
            return np.empty((0, 2), np.int64)
        places, around = screener.engine.possible_peaks(
            picture, screener.threshold, DATA_PX, screener.cutoffs
        )
        places[:, 1] += first_row
        is_new = (places[:, 1] >= first_new) & (ended | (places[:, 1] < self.screened - 1))
        return places[is_new & is_peak(around, screener.threshold)] * screener.stride_px

    def close(self) -> None:
        self._give_back()

    def _band_px(self, threads: int) -> int:
        return _BAND_PX

    @property
    def _pitch(self) -> int:
        return 3 * self._bordered_width_px

    def _picture(self, start: int) -> Picture:
        """The rows from that one of the block on."""
        address = self._address + start * self._pitch
        return Picture(self._gpu, self._lane, address, self._end - start, self._bordered_width_px)

    def _move_to_top(self) -> None:
        lane, kept = self._lane, self._picture(self._start)
        size = kept.height * self._pitch
        aside = lane.buffer("kept rows", size)  # a copy must not overlap its source
        lane.stream.copy(aside, kept.address, size)
        self._address = lane.buffer("frame", self._capacity * self._pitch)
        lane.stream.copy(self._address, aside, size)

    def _write(self, rows: Pixels) -> None:
        room = self._picture(self._end)
        self._lane.upload_rows(rows, room.address, self._border_px, room.width, self._threads)

    def _score_map(self, top: int) -> Floats:
        screener, picture = self.screener, self._picture(self._place_of(top))
        rows, columns = screener.windows(picture.height), screener.windows(picture.width)
        if isinstance(screener, ExhaustiveScreener):
            engine, cuts = screener.scorer.engine, screener.cuts(rows, columns)
            size_px = (screener.size_px, screener.size_px)
        else:
            engine, cuts = cast(DenseScreener, screener).engine, np.array([(0, 0, 1, 0)])
            size_px = (picture.height, picture.width)
        outputs = cast(GpuEngine, engine).score(picture, cuts, *size_px)
        return outputs["score"].reshape(rows, columns)

    def _cut(self, cuts: Integers, size_px: int) -> Pixels:
        return self._picture(self._start).cut(cuts, size_px)

    def _score(self, scorer: ChipScorer, cuts: Integers) -> Outputs:
        engine, size_px = cast(GpuEngine, scorer.engine), scorer.size_px
        return engine.score(self._picture(self._start), cuts, size_px, size_px)
