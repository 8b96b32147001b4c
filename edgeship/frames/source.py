"""What a decoder tells about a frame before any of it is interpreted."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, NamedTuple, Protocol

import numpy as np
from numpy.typing import NDArray

if TYPE_CHECKING:
    from edgeship.frames.georeference import Georeference

Values = NDArray[Any]


@dataclass(frozen=True)
class Header:
    """`colours` has each band's colour interpretation, such as `red`, `alpha` or `undefined`."""

    format: str
    width_px: int
    height_px: int
    dtype: np.dtype[Any]
    colours: Sequence[str]
    descriptions: Sequence[str | None] = ()
    nodata: float | None = None
    has_mask: bool = False
    block_rows: int = 1
    tags: Mapping[str, str] = field(default_factory=dict)
    georeference: "Georeference | None" = None


class Rows(NamedTuple):
    """`values` is (rows, columns, bands). The others are (rows, columns), or None for nowhere."""

    values: Values
    masked: NDArray[np.bool_] | None = None
    unreadable: NDArray[np.bool_] | None = None


class Source(Protocol):
    header: Header

    def read(self, bands: Sequence[int], top: int, count: int) -> Rows:
        """Whole rows of the bands, which are counted from 1. The values may be read-only."""

    def close(self) -> None: ...
