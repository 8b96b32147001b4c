"""A model and its settings, as one record that can be compared and sent to another process."""

from dataclasses import dataclass
from pathlib import Path


@dataclass(frozen=True)
class ModelSettings:
    """The arguments of `Detector`, whose docstring explains them. A `Segmenter` takes six."""

    model: str | Path | None = None
    engine: str = "auto"
    precision: str | None = None
    threshold: float | None = None
    threads: int | None = None
    min_length_m: float | None = None
    exhaustive: bool = False
    stride_px: int | None = None
    skip_water: bool = True
