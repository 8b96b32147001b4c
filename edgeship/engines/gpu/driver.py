"""A quick test for an NVIDIA GPU, which spares machines without one from loading its libraries."""

import ctypes
import sys
from functools import cache

from edgeship.errors import EngineError

_LIBRARY = "nvcuda.dll" if sys.platform == "win32" else "libcuda.so.1"


@cache
def gpu_fault() -> str | None:
    """Returns why no GPU can be used, or None if one can."""
    try:
        status = ctypes.CDLL(_LIBRARY).cuInit(0)
    except OSError:
        return "there is no NVIDIA driver"
    return f"the NVIDIA driver finds none (CUDA error {status})" if status else None


def gpu_name() -> str:
    """Returns the name of the first GPU, which is the one that every engine uses."""
    name = ctypes.create_string_buffer(256)
    if gpu_fault() or ctypes.CDLL(_LIBRARY).cuDeviceGetName(name, len(name), 0):
        return "GPU"
    return name.value.decode()


def require_driver(engine: str) -> None:
    if fault := gpu_fault():
        raise EngineError(
            f"The {engine} engine needs a GPU, and {fault}. "
            "Install a driver until nvidia-smi shows the GPU, or use --engine auto."
        )
