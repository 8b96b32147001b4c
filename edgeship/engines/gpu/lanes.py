"""A lane: all that one thread needs to work on the GPU. That is a stream, buffers on the device,
and pinned memory through which everything goes up and comes back."""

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


class Tensor(NamedTuple):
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
        """The address of at least so many bytes. What they held is lost if they have to grow."""
        had = self._buffers[purpose].size if purpose in self._buffers else 0
        if had < size or not had:
            if had:
                self.wait()
                del self._buffers[purpose]
            self._buffers[purpose] = device.DeviceMemory(max(size, int(_GROWTH * had), 1))
        return self._buffers[purpose].address

    def upload(self, values: NDArray[Any], address: int) -> int:
        """Queues a copy to the address, and returns that. The array may be changed at once."""
        flat = np.ascontiguousarray(values).reshape(-1).view(np.uint8)
        for start in range(0, len(flat), _STAGING_BYTES):
            part = flat[start : start + _STAGING_BYTES]
            room, source = self._stage(len(part))
            room[:] = part
            self.stream.copy(address + start, source, len(part))
        return address

    def upload_rows(
        self, rows: Pixels, address: int, left_px: int, width_px: int, threads: int
    ) -> None:
        """Uploads rows, widened with black to `width_px`. One thread could not fill pinned
        memory as fast as the bus empties it."""
        pitch = 3 * width_px
        for top in range(0, len(rows), step := max(1, _STAGING_BYTES // pitch)):
            part = rows[top : top + step]
            room, source = self._stage(len(part) * pitch)
            place_rows(
                part, room.reshape(len(part), width_px, 3), left_px, threads, past_cache=True
            )
            self.stream.copy(address + top * pitch, source, len(room))

    def download(self, tensors: Sequence[Tensor]) -> list[NDArray[Any]]:
        sizes = [tensor.size_bytes for tensor in tensors]
        had = self._results.size if self._results else 0
        if self._results is None or had < sum(sizes):
            self._results = device.PinnedMemory(max(sum(sizes), int(_GROWTH * had), 1 << 20))
        start, parts = 0, []
        for tensor, size in zip(tensors, sizes, strict=True):
            self.stream.copy(self._results.address + start, tensor.address, size)
            parts.append(self._results.bytes[start : start + size])
            start += size
        self.wait()
        return [
            part.copy().view(tensor.dtype).reshape(tensor.shape)
            for part, tensor in zip(parts, tensors, strict=True)
        ]

    def wait(self) -> None:
        self.stream.wait()
        self._filling.used = self._leaving.used = 0

    def _stage(self, size: int) -> tuple[NDArray[np.uint8], int]:
        """Pinned memory that no queued copy reads, and its address."""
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
    def __init__(self) -> None:
        self.memory, self.emptied = device.PinnedMemory(_STAGING_BYTES), device.Event()
        self.used = 0
