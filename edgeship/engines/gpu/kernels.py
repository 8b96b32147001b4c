"""Compiles the kernels of cpp_ext/cuda/ with NVRTC for this GPU, and caches and launches them."""

import ctypes
import json
import struct
from pathlib import Path
from typing import Any

from cuda.bindings import nvrtc

from edgeship import _native
from edgeship.engines.gpu import cache, device
from edgeship.errors import BrokenEngineError

SOURCES = Path(_native.__file__).with_name("cuda")
THREADS = 128  # in a block


def compile_kernels(name: str, capability: tuple[int, int]) -> tuple[bytes, str]:
    """Returns the machine code of a file of kernels, and the assembler's log of their resources."""
    source = (SOURCES / f"{name}.cu").read_bytes()
    program = _nvrtc("nvrtcCreateProgram", source, f"{name}.cu".encode(), 0, [], [])
    try:
        options = [b"-std=c++17", b"-arch=sm_%d%d" % capability, b"--ptxas-options=-v"]
        (status,) = nvrtc.nvrtcCompileProgram(program, len(options), options)
        log = _output(program, "ProgramLog").rstrip(b"\0").decode()
        if status:
            raise BrokenEngineError(
                f"{_compiler()} cannot compile {name}.cu: {' '.join(log.split())}. "
                "Install a version of NVRTC that knows this GPU."
            )
        return _output(program, "CUBIN"), log
    finally:
        nvrtc.nvrtcDestroyProgram(program)


def _compiler() -> str:
    try:
        _, major, minor = nvrtc.nvrtcVersion()
    except RuntimeError as error:  # the bindings load the library at their first call
        raise ModuleNotFoundError(name="NVRTC") from error
    return f"NVRTC {major}.{minor}"


def _nvrtc(function: str, *arguments: Any) -> Any:
    status, *values = getattr(nvrtc, function)(*arguments)
    if status:
        raise BrokenEngineError(f"{function} failed with {status.name}. Install NVRTC again.")
    return values[0] if values else None


def _output(program: Any, kind: str) -> bytes:
    content = bytes(_nvrtc(f"nvrtcGet{kind}Size", program))
    _nvrtc(f"nvrtcGet{kind}", program, content)
    return content


class Library:
    """A file of kernels, loaded on the GPU."""

    def __init__(self, name: str) -> None:
        capability = device.gpu_model().capability
        source = (SOURCES / f"{name}.cu").read_text()
        path = cache.path("cuda", name, json.dumps([source, _compiler(), capability]), "cubin")
        if (code := cache.load(path)) is None:
            code, _ = compile_kernels(name, capability)
            cache.try_save(path, code)
        self._code = code  # CUDA may read it when a kernel is first used
        self.handle = device.call("cuLibraryLoadData", code, None, None, 0, None, None, 0)
        device.release(self, "cuLibraryUnload", self.handle)


class Kernel:
    """A kernel whose one parameter is a struct. `fields` is that struct's format for `struct`."""

    def __init__(self, library: Library, name: str, fields: str) -> None:
        self._library = library  # so that it stays loaded
        self._fields = struct.Struct(f"{fields}0Q")
        self._handle = int(device.call("cuLibraryGetKernel", library.handle, name.encode()))

    def launch(self, stream: device.CudaStream, threads: int, *values: float) -> None:
        """Queues the kernel on at least that many threads, with `values` as its struct."""
        parameters = ctypes.c_char_p(self._fields.pack(*values))
        grid = (-(-threads // THREADS), 1, 1)
        block = (THREADS, 1, 1)
        place = ctypes.addressof(parameters)
        device.call("cuLaunchKernel", self._handle, *grid, *block, 0, int(stream.handle), place, 0)
