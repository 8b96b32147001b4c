"""Reads a product as one frame, where its red, green and blue may be files of their own."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial, reduce

import numpy as np

from edgeship.background import in_background, wait_for_result
from edgeship.errors import InputError
from edgeship.forks import no_fork
from edgeship.frames.deliveries import band_names, safe
from edgeship.frames.deliveries.locations import Location
from edgeship.frames.regions import Region
from edgeship.frames.sources.source import FrameHeader, Rows, Source, mapped_zeros, mask_union

_COLOURS = ("red", "green", "blue")


class BandFilesSource(Source):
    """Reads red, green and blue from the first bands of three sources. It does not close them."""

    def __init__(
        self, files: dict[Location, Source], name: str, is_numbered: bool, threads: int
    ) -> None:
        self._files = list(files)
        self._sources = list(files.values())
        self._threads = threads
        headers = [source.header for source in self._sources]
        first, *others = headers
        for file, other in zip(self._files[1:], others, strict=True):
            if not _share_a_grid(first, other):
                raise InputError(
                    f"{name} has bands that do not fit together: {file.file_name} differs from "
                    f"{self._files[0].file_name} in its size, place or data type. Copy them again."
                )
        self.header = replace(
            first,
            colours=_COLOURS,
            descriptions=band_names.RGB if is_numbered else _COLOURS,
            scales=[scale for header in headers for scale in header.scales[:1] or [1]],
            offsets=[offset for header in headers for offset in header.offsets[:1] or [0]],
            has_mask=any(header.has_mask for header in headers),
        )

    def read(self, bands: Sequence[int], top: int, count: int) -> Rows:
        return self.read_regions(bands, [Region(top, top + count, 0, self.header.width_px)])[0]

    def read_regions(self, bands: Sequence[int], regions: Sequence[Region]) -> list[Rows]:
        reads = {
            band: partial(self._sources[band - 1].read_regions, [1], regions) for band in bands
        }
        if self._threads > 1 or self._files[0].url:  # reading a URL is mostly waiting
            started = {band: in_background(read) for band, read in reads.items()}
            reads = {band: partial(wait_for_result, future) for band, future in started.items()}
        try:
            planes = {band: read() for band, read in reads.items()}
        except BaseException:
            self.cancel()
            raise
        for file, source in zip(self._files, self._sources, strict=True):
            if source.damage and not self.damage:
                self.damage = f"{file.file_name}: {source.damage}"
        # Each region's planes are freed as soon as they are stacked.
        stacked = []
        for _ in regions:
            taken = {band: rows.pop(0) for band, rows in planes.items()}
            stacked.append(_stacked([taken[band] for band in bands]))
        return stacked

    def cancel(self) -> None:
        super().cancel()
        for source in self._sources:
            source.cancel()


def open_product(location: Location, open_file: Callable[..., Source], threads: int) -> Source:
    """Opens a product's files as one source.

    `open_file` takes a file and a number of threads. Closing what it opens is up to its owner.
    """
    product = location.product
    name = location.name
    assert product is not None
    if product.fault:
        raise InputError(f"{name} {product.fault}")
    try:
        each = -(-threads // len(product.bands))
        files = {band: open_file(band, threads=each) for band in product.bands}
    except InputError as error:
        is_named = str(error).startswith(name)
        raise error if is_named else InputError(f"{name}: {error}") from error
    if len(files) == 1:  # a true-colour picture, or a stack
        (source,) = files.values()
    elif len(files) == len(_COLOURS):
        source = BandFilesSource(files, name, product.is_numbered, threads)
    else:
        raise InputError(f"{name} lists one file for two colours. Mend its assets.")
    first = product.bands[0]
    header = source.header
    if len(product.descriptions) == len(header.colours) and not any(header.descriptions):
        header = replace(header, descriptions=product.descriptions)
    if product.grid and not header.georeference:
        with no_fork():
            from edgeship.frames.geo.georeference import Georeference

        place = Georeference.of_grid(product.grid, (header.width_px, header.height_px), name)
        header = replace(header, georeference=place)
    source.header = replace(
        header,
        acquired=product.time or safe.read_time(first),
        offset=product.offset or safe.read_offset(first),
    )
    return source


def _share_a_grid(first: FrameHeader, other: FrameHeader) -> bool:
    size_px = np.array([other.width_px, other.height_px])
    if (first.width_px, first.height_px, first.dtype) != (*size_px, other.dtype):
        return False
    if not (first.georeference and other.georeference and first.georeference.is_transform):
        return True
    corners = first.georeference.pixels_of(other.georeference, size_px)
    return corners is not None and np.allclose(corners, np.outer([0, 1], size_px), rtol=0, atol=0.5)


def _stacked(planes: Sequence[Rows]) -> Rows:
    bands = [rows.values[..., 0] for rows in planes]
    values = mapped_zeros((len(bands), *bands[0].shape), bands[0].dtype)
    return Rows(
        np.stack(bands, out=values).transpose(1, 2, 0),
        reduce(mask_union, (rows.masked for rows in planes)),
        reduce(mask_union, (rows.unreadable for rows in planes)),
    )
