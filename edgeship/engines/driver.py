"""A quick look for an NVIDIA GPU, which spares machines without one from loading its libraries."""

import ctypes
import sys
from functools import cache

from edgeship.errors import EngineError


@cache
def gpu_fault() -> str | None:
    """Why no GPU can be used, or None if one can."""
    try:
        driver = ctypes.CDLL("nvcuda.dll" if sys.platform == "win32" else "libcuda.so.1")
    except OSError:
        return "there is no NVIDIA driver"
    status = driver.cuInit(0)
    return f"the NVIDIA driver finds none (CUDA error {status})" if status else None


def require_driver(engine: str) -> None:
    if fault := gpu_fault():
        raise EngineError(
            f"The {engine} engine needs a GPU, and {fault}. "
            "Install a driver until nvidia-smi shows the GPU, or use --engine auto."
        )
