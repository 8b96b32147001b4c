"""A lane is all that one thread needs to work on the GPU.

That is a stream, buffers on the device, and pinned memory for every upload and download.
"""

import math
from collections.abc import Hashable, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import DTypeLike, NDArray

from edgeship.engines.gpu import device
from edgeship.engines.native import place_rows
from edgeship.geometry import Pixels

_STAGING_BYTES = 16 << 20
_GROWTH = 1.5


class DeviceArray(NamedTuple):
    """An array on the device."""

    address: int
    shape: tuple[int, ...]
    dtype: DTypeLike = np.float32

    @property
    def size_bytes(self) -> int:
        return math.prod(self.shape) * np.dtype(self.dtype).itemsize


class Lane:
    """A stream with its buffers. Only `download` and `wait` wait for the work that is queued."""

    def __init__(self) -> None:
        self.stream = device.CudaStream()
        self._buffers: dict[Hashable, device.DeviceMemory] = {}
        self._results: device.PinnedMemory | None = None
        # The host fills one while the GPU takes the other.
        self._filling, self._leaving = _Staging(), _Staging()

    def buffer(self, purpose: Hashable, size: int) -> int:
        """Returns the address of the buffer for that purpose, of at least `size` bytes.

        Its content is lost if it has to grow.
        """
        old_size = self._buffers[purpose].size if purpose in self._buffers else 0
        if old_size < size or not old_size:
            if old_size:
                self.wait()
                del self._buffers[purpose]
            self._buffers[purpose] = device.DeviceMemory(max(size, int(_GROWTH * old_size), 1))
        return self._buffers[purpose].address

    def upload(self, values: NDArray[Any], address: int) -> int:
        """Queues a copy to the address, and returns that. The array may be changed at once."""
        flat = np.ascontiguousarray(values).reshape(-1).view(np.uint8)
        for start in range(0, len(flat), _STAGING_BYTES):
            part = flat[start : start + _STAGING_BYTES]
            staged, source = self._stage(len(part))
            staged[:] = part
            self.stream.copy(address + start, source, len(part))
        return address

    def upload_rows(
        self, rows: Pixels, address: int, left_px: int, width_px: int, threads: int
    ) -> None:
        """Uploads rows, widened with black to `width_px`.

        It takes `threads` because one could not fill pinned memory as fast as the bus empties it.
        """
        pitch = 3 * width_px
        step = max(1, _STAGING_BYTES // pitch)
        for top in range(0, len(rows), step):
            part = rows[top : top + step]
            staged, source = self._stage(len(part) * pitch)
            place_rows(
                part, staged.reshape(len(part), width_px, 3), left_px, threads, past_cache=True
            )
            self.stream.copy(address + top * pitch, source, len(staged))

    def download(self, arrays: Sequence[DeviceArray]) -> list[NDArray[Any]]:
        """Waits for the queued work, and returns copies of the arrays on the host."""
        sizes = [array.size_bytes for array in arrays]
        old_size = self._results.size if self._results else 0
        if self._results is None or old_size < sum(sizes):
            self._results = device.PinnedMemory(max(sum(sizes), int(_GROWTH * old_size), 1 << 20))
        start = 0
        parts = []
        for array, size in zip(arrays, sizes, strict=True):
            self.stream.copy(self._results.address + start, array.address, size)
            parts.append(self._results.bytes[start : start + size])
            start += size
        self.wait()
        return [
            part.copy().view(array.dtype).reshape(array.shape)
            for part, array in zip(parts, arrays, strict=True)
        ]

    def wait(self) -> None:
        self.stream.wait()
        self._filling.used = self._leaving.used = 0

    def _stage(self, size: int) -> tuple[NDArray[np.uint8], int]:
        """Returns `size` bytes of pinned memory that no queued copy reads, and their address."""
        if self._filling.used + size > self._filling.memory.size:
            self._filling.emptied.record(self.stream)
            if self._leaving.used:
                self._leaving.emptied.wait()
                self._leaving.used = 0
            self._filling, self._leaving = self._leaving, self._filling
        memory, start = self._filling.memory, self._filling.used
        self._filling.used += size
        return memory.bytes[start : start + size], memory.address + start


class _Staging:
    """A block of pinned memory for uploads, of which the first `used` bytes are taken."""

    def __init__(self) -> None:
        self.memory = device.PinnedMemory(_STAGING_BYTES)
        self.emptied = device.CudaEvent()
        self.used = 0
