"""Mixed precision, on the processors where it pays."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import keras

from edgeship.engines.reference import device

_CPU_INFO = Path("/proc/cpuinfo")


@contextmanager
def mixed_precision(*networks: keras.Model) -> Iterator[None]:
    """Makes the networks compute in bfloat16 within the block, if the processor has it.

    Their weights and their last layers stay in float32, so nothing of it remains afterwards.
    """
    has_bfloat16 = _CPU_INFO.exists() and "avx512_bf16" in _CPU_INFO.read_text()
    pays = has_bfloat16 and device() == "CPU"
    layers = [layer for network in networks for layer in network.layers[1:-1]] if pays else []
    for layer in layers:
        layer.dtype_policy = "mixed_bfloat16"
    try:
        yield
    finally:
        for layer in layers:
            layer.dtype_policy = "float32"
