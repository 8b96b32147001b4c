"""Measuring time and memory, and naming the machine that they were measured on."""

import os
import platform
import re
import resource
import sys
import time
from collections.abc import Callable
from contextlib import suppress
from importlib import metadata
from pathlib import Path

import edgeship

_LIBRARIES = (
    "numpy",
    "onnxruntime",
    "onnxruntime-gpu",
    "keras",
    "tensorflow",
    "tensorrt",
    "openvino",
)


def times_s(work: Callable[[], object], budget_s: float, at_least: int = 3) -> list[float]:
    """Times repeated calls for about `budget_s`, after one warm-up call that is not counted."""
    work()
    times: list[float] = []
    deadline = time.perf_counter() + budget_s
    while len(times) < at_least or time.perf_counter() < deadline:
        started = time.perf_counter()
        work()
        times.append(time.perf_counter() - started)
    return times


def peak_memory_mb() -> float:
    """Returns this process's peak memory. On Linux, `getrusage` would count the parent's too."""
    if peak := _from_proc("self/status", "VmHWM"):
        return int(peak.split()[0]) * 1024 / 1e6
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e6


def machine() -> dict[str, object]:
    """Describes this machine, and the versions of the libraries that matter for speed."""
    versions = {"edgeship": edgeship.__version__, "python": platform.python_version()}
    for name in _LIBRARIES:
        with suppress(metadata.PackageNotFoundError):
            versions[name] = metadata.version(name)
    processor = _from_proc("cpuinfo", "model name") or platform.processor() or platform.machine()
    return {
        "processor": processor,
        "cores": os.cpu_count(),
        "system": f"{sys.platform} on {platform.machine()}",
        "versions": versions,
    }


def _from_proc(file: str, key: str) -> str | None:
    with suppress(OSError):
        if found := re.search(rf"^{key}\s*:\s*(.*)", Path("/proc", file).read_text(), re.MULTILINE):
            return found[1]
    return None
