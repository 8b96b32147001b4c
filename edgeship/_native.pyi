from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from edgeship.engines.operations import Operation

WEIGHT_ONE: int

def instruction_sets() -> list[str]: ...
def gather(
    frame: NDArray[np.uint8], cuts: NDArray[np.int64], chips: NDArray[np.uint8], threads: int = 1
) -> None: ...
def place_rows(
    rows: NDArray[np.uint8], left: int, target: NDArray[np.uint8], threads: int, past_cache: bool
) -> None: ...
def may_have_dead_lines(
    rows: NDArray[np.uint8], column_px: int, row_px: int, threads: int
) -> bool: ...
def mark_black(
    rows: NDArray[np.uint8], top: int, left: int, step: int, marks: NDArray[np.uint8], threads: int
) -> None: ...
def interleave(planes: NDArray[np.uint8], pixels: NDArray[np.uint8], threads: int = 1) -> None: ...
def average(
    rows: NDArray[np.uint8], down: int, across: int, means: NDArray[np.uint8], threads: int
) -> None: ...
def filter_across(
    rows: NDArray[np.uint8],
    first: NDArray[np.int64],
    weights: NDArray[np.int16],
    pixels: NDArray[np.uint8],
    threads: int,
) -> None: ...
def filter_down(
    rows: NDArray[np.uint8],
    first: NDArray[np.int64],
    weights: NDArray[np.int16],
    pixels: NDArray[np.uint8],
    threads: int,
) -> None: ...
def unmark_plain(
    frame: NDArray[np.uint8],
    cell_px: int,
    cells: int,
    cutoffs: Sequence[float],
    marks: NDArray[np.bool_],
    threads: int,
) -> None: ...

class Stack:
    def __init__(self, layers: Sequence[Operation], instruction_set: str) -> None: ...
    @property
    def outputs(self) -> int: ...
    def windows(self, extent: int) -> int: ...
    def run(
        self,
        images: NDArray[np.uint8],
        logits: NDArray[np.float32],
        threads: int,
        marks: NDArray[np.bool_] | None = None,
    ) -> None: ...

class Network:
    def __init__(
        self,
        chip_shape: tuple[int, int, int],
        operations: Sequence[Operation],
        instruction_set: str,
    ) -> None: ...
    @property
    def output_shape(self) -> tuple[int, int, int]: ...
    def run(self, chips: NDArray[np.uint8], logits: NDArray[np.float32], threads: int) -> None: ...
