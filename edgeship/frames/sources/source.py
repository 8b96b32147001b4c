"""The interface that all decoders share: a header, and rows of values as they are stored."""

import math
import mmap
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from itertools import groupby
from typing import TYPE_CHECKING, Any, Literal, NamedTuple

import numpy as np
from numpy.typing import DTypeLike, NDArray

from edgeship.errors import InputError
from edgeship.frames.deliveries.locations import DnOffset
from edgeship.frames.regions import Region
from edgeship.frames.times import AcquisitionTime

if TYPE_CHECKING:
    from edgeship.frames.geo.georeference import Georeference

Values = NDArray[Any]
Booleans = NDArray[np.bool_]

MAX_WIDTH_PX = 250_000
MAX_GPX = 20
# A row of blocks is decoded at once, so that no block is decoded twice.
MAX_BLOCK_ROW_MB = 1600
_FEWEST_MAPPED_BYTES = 500_000


@dataclass(frozen=True)
class FrameHeader:
    """A frame's size, bands and metadata.

    colours: each band's colour interpretation, such as `red`, `alpha` or `undefined`.
    scales, offsets: for each band, if the file declares that it means `scale × value + offset`.
    block_rows: how many rows are stored together, and so cost as much to read as one of them.
    acquired, offset: the time and Sentinel-2's offset, as the frame's product states them.
    """

    format: str
    width_px: int
    height_px: int
    dtype: np.dtype[Any]
    colours: Sequence[str]
    descriptions: Sequence[str | None] = ()
    nodata: float | None = None
    scales: Sequence[float] = ()
    offsets: Sequence[float] = ()
    has_mask: bool = False
    block_rows: int = 1
    tags: Mapping[str, str] = field(default_factory=dict)
    georeference: "Georeference | None" = None
    acquired: AcquisitionTime | None = None
    offset: DnOffset | None = None

    def pixel_size_m(self) -> tuple[float, float] | None:
        """Returns the pixel size along a row and down a column at the centre, if georeferenced."""
        if not (self.georeference and self.georeference.crs):
            return None
        middle = np.array([[self.width_px / 2, self.height_px / 2]])
        across, down = np.hypot(*self.georeference.ground_steps(middle)[0]).round(4).tolist()
        return across, down

    def refuse_if_too_large(self, name: str) -> None:
        if self.width_px > MAX_WIDTH_PX or self.width_px * self.height_px > MAX_GPX * 1e9:
            raise InputError(
                f"{name} is {self.width_px}×{self.height_px} pixels, over the limit of "
                f"{MAX_WIDTH_PX} across and {MAX_GPX} Gpx in all. Cut it into parts."
            )
        pixel_bytes = max(3, min(4, len(self.colours))) * self.dtype.itemsize
        if self.has_mask:
            pixel_bytes += 1
        rows = min(self.block_rows, self.height_px)
        if rows * self.width_px * pixel_bytes > MAX_BLOCK_ROW_MB * 1e6:
            raise InputError(
                f"{name} has rows of blocks that are over the limit of {MAX_BLOCK_ROW_MB} MB. "
                "Give it smaller blocks, with gdal_translate -co TILED=YES."
            )


class Rows(NamedTuple):
    """Some rows of a frame's stored values.

    `values` is (rows, columns, bands), in any order in memory. `masked` and `unreadable` are (rows,
    columns), or None if they mark nothing.
    """

    values: Values
    masked: Booleans | None = None
    unreadable: Booleans | None = None

    def part(self, rows: slice | tuple[slice, slice]) -> "Rows":
        return Rows(self.values[rows], *(m if m is None else m[rows] for m in self[1:]))

    def copy(self) -> "Rows":
        return Rows(self.values.copy("K"), *(m if m is None else m.copy() for m in self[1:]))

    @staticmethod
    def joined(parts: Sequence["Rows"]) -> "Rows":
        """Stacks the parts one below the other."""

        def stacked(masks: list[Booleans | None]) -> Booleans | None:
            if all(mask is None for mask in masks):
                return None
            shapes = (rows.values.shape[:2] for rows in parts)
            pairs = zip(masks, shapes, strict=True)
            return np.concatenate([np.zeros(s, bool) if m is None else m for m, s in pairs])

        return Rows(
            np.concatenate([rows.values for rows in parts]),
            stacked([rows.masked for rows in parts]),
            stacked([rows.unreadable for rows in parts]),
        )


class CloudMask(NamedTuple):
    """A product's own cloud mask.

    Its source covers the same ground as the frame, perhaps in larger pixels, and is closed with the
    frame's. `band` is SCL's only band, or UDM2's band for cloud.
    """

    kind: Literal["SCL", "UDM2"]
    source: "Source"
    band: int


class Source(ABC):
    """Decodes one frame. `damage` is the cause of the first unreadable pixels, if any."""

    header: FrameHeader
    damage: str | None = None
    cloud_mask: CloudMask | None = None

    @abstractmethod
    def read(self, bands: Sequence[int], top: int, count: int) -> Rows:
        """Reads whole rows of the bands, which are counted from 1. The values may be read-only."""

    def read_regions(self, bands: Sequence[int], regions: Sequence[Region]) -> list[Rows]:
        """Reads regions of the bands. Neighbours with the same rows are cut from one read."""
        parts = []
        for (top, bottom), row in groupby(regions, lambda region: region[:2]):
            rows = self.read(bands, top, bottom - top)
            parts += [rows.part(np.s_[:, left:right]).copy() for _, _, left, right in row]
        return parts

    def cancel(self) -> None:
        """Makes a `read` that waits on another thread give up, and one of the cloud mask too."""
        if self.cloud_mask and self.cloud_mask.source is not self:
            self.cloud_mask.source.cancel()

    def close(self) -> None:  # noqa: B027
        """Closes the frame's files."""


def mapped_zeros(shape: tuple[int, ...], dtype: DTypeLike) -> Values:
    """Does what `np.zeros` does, in memory that returns to the system as soon as it is freed.

    On the heap, the regions of a large frame leave holes that double the process's size.
    """
    size_bytes = math.prod(shape) * np.dtype(dtype).itemsize
    if size_bytes < _FEWEST_MAPPED_BYTES:
        return np.zeros(shape, dtype)
    return np.ndarray(shape, dtype, mmap.mmap(-1, size_bytes, flags=mmap.MAP_PRIVATE))


def select_bands(values: Values, bands: Sequence[int]) -> Values:
    """Selects bands, counted from 1, as a view if they are neighbours in either order."""
    first = bands[0] - 1
    last = bands[-1] - 1
    step = 1 if last >= first else -1
    if list(bands) == list(range(first + 1, last + 1 + step, step)):
        return values[..., min(first, last) : max(first, last) + 1][..., ::step]
    return values[..., [band - 1 for band in bands]]


def mask_union(first: Booleans | None, second: Booleans | None) -> Booleans | None:
    """Returns the union of two masks, where None stands for a mask that marks nothing."""
    if first is None:
        return second
    if second is None:
        return first
    return first | second
