"""The `native-cuda` engine, which does the native engine's integer arithmetic on tensor cores."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from edgeship.bundle import Bundle, Stage
from edgeship.engines import native
from edgeship.engines.gpu import device
from edgeship.engines.gpu.chunks import Chunker, window_grid
from edgeship.engines.gpu.engine import GpuEngine
from edgeship.engines.gpu.kernels import Kernel
from edgeship.engines.gpu.lanes import DeviceArray, Lane
from edgeship.engines.gpu.network import INPUT_BYTES, CudaNetwork
from edgeship.engines.gpu.pictures import Picture
from edgeship.engines.protocol import Outputs, sigmoid
from edgeship.errors import EngineError
from edgeship.geometry import Floats, Integers

_OLDEST_CAPABILITY = (8, 0)
# The limits of one chunk.
_CHUNK_BYTES = 512 << 20
_MAX_CHIPS = 8192
_CHUNK_WIDTH_PX = 16384

_PEAK = np.dtype([("place", "i4", 2), ("logits", "f4", 9)])
_LEFT_OUT = np.float32(-1e30)


class NativeCudaEngine(GpuEngine):
    """Runs a stage on edgeship's own kernels, with the same bits as the native engine."""

    name = "native-cuda"
    pixel_bytes = INPUT_BYTES

    def __init__(self, bundle: Bundle, stage: Stage, precision: str, threads: int) -> None:
        model = device.gpu_model()
        if model.capability < _OLDEST_CAPABILITY:
            raise EngineError(
                f"The {self.name} engine needs compute capability 8.0 or later, and this GPU is "
                f"{model}. Use the cuda or tensorrt engine."
            )
        operations, _ = native.load_network(bundle, stage, self.name)
        super().__init__(stage, precision, threads)
        self.detail = f"tensor cores of {model}"
        with self.gpu.lane() as lane:
            self._network = CudaNetwork(operations, lane)
        self._chip_bytes = self._network.bytes_for(stage.input_px, stage.input_px)
        self._sift = Kernel(self.gpu.kernels, "sift", "Q2i3Q9if")
        self._find_peaks = Kernel(self.gpu.kernels, "find_peaks", "3Q2i")

    def _chunker(self, height_px: int, width_px: int) -> Chunker:
        stage = self.stage
        if stage.stride_px is None:
            chips = min(max(1, _CHUNK_BYTES // self._chip_bytes), _MAX_CHIPS)
            return Chunker(stage, chips, (1, 1), pads=False)
        # As many rows as there is room for, and then as many pictures.
        height_px = max(height_px, 1)
        width_px = min(width_px, stage.input_px + _CHUNK_WIDTH_PX)
        share = _CHUNK_BYTES / max(1, self._network.bytes_for(height_px, width_px))
        rows, columns = window_grid(stage, int(min(share, 1) * height_px), width_px)
        return Chunker(stage, max(1, int(share)), (max(1, rows), max(1, columns)), pads=False)

    def _score(self, lane: Lane, pixels: DeviceArray) -> Outputs:
        (logits,) = lane.download([self._network.run(lane, pixels)])
        return native.outputs_of(logits, self.stage)

    def possible_peaks(
        self, picture: Picture, threshold: float, data_px: int, cutoffs: Sequence[float]
    ) -> tuple[Integers, Floats]:
        """Finds the windows of a dense stage that no neighbour clearly beats, in reading order.

        Returns the (column, row) of each, and the nine scores around it. A window counts as −1 if
        it is well under the threshold, is black in `data_px` from its centre, or has less contrast
        than the `cutoffs`.
        """
        lane = picture.lane
        size_px = (picture.height, picture.width)
        grid = window_grid(self.stage, *size_px)
        windows = grid[0] * grid[1]
        scores = lane.buffer("map", 4 * windows)
        peaks = lane.buffer("peaks", _PEAK.itemsize * windows)
        count = lane.upload(np.zeros(1, np.int32), lane.buffer("count", 4))
        limits = 0
        if cutoffs:
            table = _contrast_limits(cutoffs, self.stage.step_px)
            limits = lane.upload(table, lane.buffer("limits", table.nbytes))
        settings = (grid[1], self.stage.input_px, self.stage.step_px, data_px, threshold)
        for chunk in self._chunker(*size_px).chunks(np.array([(0, 0, 1, 0)]), grid):
            logits = self._network.run(
                lane, picture.gather(chunk.cuts, (*chunk.shape, INPUT_BYTES))
            )
            _, down, across = chunk.place
            _, rows, columns, channels = logits.shape
            part = (down.start, across.start, rows, columns, channels)
            addresses = (logits.address, scores, limits)
            self._sift.launch(
                lane.stream, rows * columns, *picture.fields, *addresses, *part, *settings
            )
        self._find_peaks.launch(lane.stream, windows, scores, peaks, count, *grid)
        (total,) = lane.download([DeviceArray(count, (), np.int32)])
        (found,) = lane.download([DeviceArray(peaks, (int(total),), _PEAK)])
        found = found.take(np.argsort(found["place"] @ (1, grid[1])))
        logits_around = found["logits"].copy()
        around = np.where(logits_around == _LEFT_OUT, -1, sigmoid(logits_around))
        return found["place"].astype(np.int64), around


def _contrast_limits(cutoffs: Sequence[float], cell_px: int) -> NDArray[np.int32]:
    """Returns each brightness's cut-off, in the units and rounding of cpp_ext/features.cpp."""
    levels = np.array(cutoffs, np.float32)[np.arange(256) * len(cutoffs) // 256]
    return (levels * cell_px**2).astype(np.int32)
