"""CUDA's runtime, with every status checked, and its memory and streams freed with their owners."""

import ctypes
import math
import weakref
from contextlib import nullcontext, suppress
from typing import Any

import numpy as np
from cuda.bindings import runtime
from numpy.typing import DTypeLike, NDArray

from edgeship.errors import BrokenEngineError


def call(name: str, *arguments: Any) -> Any:
    """The bindings return (status, value) and never raise."""
    status, *values = getattr(runtime, name)(*arguments)
    if status != runtime.cudaError_t.cudaSuccess:
        raise BrokenEngineError(
            f"CUDA's {name} failed with {status.name}. Check the driver and the GPU's free memory "
            "with nvidia-smi."
        )
    return values[0] if values else None


def gpu_model() -> str:
    """Exact enough to tell whether a TensorRT engine was built for it."""
    gpu = call("cudaGetDeviceProperties", call("cudaGetDevice"))
    return (
        f"{gpu.name.partition(bytes(1))[0].decode()} (compute capability {gpu.major}.{gpu.minor})"
    )


class Stream:
    """At the end of a `with` block nothing is in flight, even after a fault."""

    def __init__(self) -> None:
        self.handle = call("cudaStreamCreateWithFlags", runtime.cudaStreamNonBlocking)
        _release(self, "cudaStreamDestroy", self.handle)

    def wait(self) -> None:
        call("cudaStreamSynchronize", self.handle)

    def __enter__(self) -> None:
        pass

    def __exit__(self, fault: object, *_: object) -> None:
        # The first fault is the one to report.
        with suppress(BrokenEngineError) if fault else nullcontext():
            self.wait()


class Mirror:
    """A flat array in pinned host memory, and as much memory on the device."""

    def __init__(self, count: int, dtype: DTypeLike) -> None:
        size = count * np.dtype(dtype).itemsize
        self._pinned = call("cudaMallocHost", size)
        _release(self, "cudaFreeHost", self._pinned)
        self.address = call("cudaMalloc", size)
        _release(self, "cudaFree", self.address)
        memory = (ctypes.c_uint8 * size).from_address(self._pinned)
        self.host: NDArray[Any] = np.frombuffer(memoryview(memory), dtype)

    def upload(self, count: int, stream: Stream) -> None:
        size, kind = count * self.host.itemsize, runtime.cudaMemcpyKind.cudaMemcpyHostToDevice
        call("cudaMemcpyAsync", self.address, self._pinned, size, kind, stream.handle)

    def download(self, shape: tuple[int, ...], stream: Stream) -> NDArray[Any]:
        """The array holds the values once the stream has been waited for."""
        values, kind = self.host[: math.prod(shape)], runtime.cudaMemcpyKind.cudaMemcpyDeviceToHost
        call("cudaMemcpyAsync", self._pinned, self.address, values.nbytes, kind, stream.handle)
        return values.reshape(shape)


def _release(owner: object, name: str, handle: Any) -> None:
    # At exit the runtime may be gone before us, and the driver frees everything anyway.
    weakref.finalize(owner, call, name, handle).atexit = False
