"""Thin wrappers over CUDA, which check every status and free each resource with its owner."""

import ctypes
import weakref
from typing import Any, NamedTuple

import numpy as np
from cuda.bindings import driver, runtime

from edgeship.errors import BrokenEngineError


def call(name: str, *arguments: Any) -> Any:
    """Calls a function of CUDA's runtime or driver, which returns (status, value)."""
    try:
        status, *values = _function(name)(*arguments)
    except RuntimeError as error:  # an old driver lacks the function
        raise BrokenEngineError(f"CUDA's {name} failed ({error}). Update the driver.") from error
    if status:
        raise BrokenEngineError(
            f"CUDA's {name} failed with {status.name}. Check the driver and the GPU's free memory "
            "with nvidia-smi."
        )
    return values[0] if values else None


class GpuModel(NamedTuple):
    """A GPU's product name and compute capability, which tell whether code was built for it."""

    name: str
    capability: tuple[int, int]

    def __str__(self) -> str:
        return f"{self.name} (compute capability {self.capability[0]}.{self.capability[1]})"


def gpu_model() -> GpuModel:
    gpu = call("cudaGetDeviceProperties", call("cudaGetDevice"))
    return GpuModel(gpu.name.partition(bytes(1))[0].decode(), (gpu.major, gpu.minor))


class CudaStream:
    """A queue of work for the GPU."""

    def __init__(self) -> None:
        self.handle = call("cudaStreamCreateWithFlags", runtime.cudaStreamNonBlocking)
        release(self, "cudaStreamDestroy", self.handle)

    def copy(self, target: int, source: int, size: int) -> None:
        """Queues a copy between any two addresses, pinned or on the device."""
        if size:
            kind = runtime.cudaMemcpyKind.cudaMemcpyDefault
            call("cudaMemcpyAsync", target, source, size, kind, self.handle)

    def wait(self) -> None:
        call("cudaStreamSynchronize", self.handle)


class CudaEvent:
    """A point in a stream's queue that the host can wait for."""

    def __init__(self) -> None:
        self._handle = call("cudaEventCreateWithFlags", runtime.cudaEventDisableTiming)
        release(self, "cudaEventDestroy", self._handle)

    def record(self, stream: CudaStream) -> None:
        call("cudaEventRecord", self._handle, stream.handle)

    def wait(self) -> None:
        call("cudaEventSynchronize", self._handle)


class DeviceMemory:
    """A block of `size` bytes on the GPU."""

    def __init__(self, size: int) -> None:
        self.size = size
        self.address = int(call("cudaMalloc", size))
        release(self, "cudaFree", self.address)


class PinnedMemory:
    """A block of host memory that the GPU can copy from and to while the host works on."""

    def __init__(self, size: int) -> None:
        self.size = size
        self.address = int(call("cudaMallocHost", size))
        release(self, "cudaFreeHost", self.address)
        memory = (ctypes.c_uint8 * size).from_address(self.address)
        self.bytes = np.frombuffer(memoryview(memory), np.uint8)


def release(owner: object, name: str, handle: Any) -> None:
    """Arranges for the named CUDA function to free the handle when its owner is collected.

    Its status is not checked, since nothing can be done about it. It is not called at exit, when
    the runtime may be gone already, and the driver frees everything anyway.
    """
    weakref.finalize(owner, _function(name), handle).atexit = False


def _function(name: str) -> Any:
    return getattr(runtime if name.startswith("cuda") else driver, name)
