"""Reads GeoTIFF, JPEG 2000, NITF, VRT, DIMAP and the other formats that GDAL reads in parts."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import rasterio
import rasterio.shutil
from rasterio.enums import ColorInterp, Interleaving, MaskFlags

from edgeship.errors import InputError
from edgeship.frames import gdal
from edgeship.frames.deliveries import names
from edgeship.frames.deliveries.indexes import IndexContents, read_index
from edgeship.frames.deliveries.locations import Location
from edgeship.frames.geo.georeference import Georeference
from edgeship.frames.regions import Region
from edgeship.frames.sources.blocks import BlockLayout, BlockReader
from edgeship.frames.sources.gdal_files import GdalFile, image_paths
from edgeship.frames.sources.missing_files import find_missing_files
from edgeship.frames.sources.source import Booleans, FrameHeader, Rows, Source, select_bands
from edgeship.frames.sources.unwritten import find_unwritten

# GDAL holds a block packed, unpacked and cached, beside our own copy.
MAX_BLOCK_MB = 800

_STREAMS = ("PNG", "JPEG", "GIF", "WEBP")
_INDEXES = ("VRT", "DIMAP", "TIL")
_INDEX_DAMAGE_UNIT_PX = 64


class RasterSource(Source):
    """Reads a file or URL through GDAL."""

    def __init__(self, location: Location, name: str, crs: str | None, threads: int = 1) -> None:
        with gdal.calling():
            file, dataset = _open_dataset(location, name)
            try:
                if not location.image and (images := image_paths(dataset)):
                    _refuse_several(name, len(_full_images(images)[0]))
                self._palette = _palette(dataset)
                self.header = _header(dataset, location, name, crs)
                self._stored_dtype = np.dtype(self.header.dtype)
                if self._palette is not None:
                    self._stored_dtype = np.dtype(dataset.dtypes[0])
                layout = _layout(dataset, name)
                if dataset.driver in _INDEXES:
                    layout = self._index_layout(location, crs, layout)
                    known_unreadable = find_missing_files(dataset, location)
                    layout = replace(
                        layout, known_unreadable=known_unreadable, is_shared=dataset.driver != "VRT"
                    )
                elif location.path and _is_plain_tiff(dataset, location):
                    layout = replace(
                        layout, known_unreadable=find_unwritten(dataset, location.path)
                    )
            except BaseException:
                dataset.close()
                raise
        self.header = replace(self.header, block_rows=layout.block[0])
        self._reader = BlockReader(file, dataset, layout, threads)
        self._is_in_tiles = not layout.is_stream and layout.block[1] < self.header.width_px

    def read(self, bands: Sequence[int], top: int, count: int) -> Rows:
        return self._read(bands, [Region(top, top + count, 0, self.header.width_px)])[0]

    def read_regions(self, bands: Sequence[int], regions: Sequence[Region]) -> list[Rows]:
        if self._is_in_tiles and regions:
            return self._read(bands, regions)
        return super().read_regions(bands, regions)

    def cancel(self) -> None:
        super().cancel()
        self._reader.cancel()

    def close(self) -> None:
        self._reader.close()

    def _read(self, bands: Sequence[int], regions: Sequence[Region]) -> list[Rows]:
        stored = bands if self._palette is None else [1]
        parts = self._reader.read(stored, regions, self._stored_dtype, self.header.has_mask)
        self.damage = self._reader.damage
        if self._palette is None:
            return parts
        return [
            p._replace(values=select_bands(self._palette[p.values[..., 0]], bands)) for p in parts
        ]

    def _index_layout(
        self, location: Location, crs: str | None, layout: BlockLayout
    ) -> BlockLayout:
        """Returns an index's layout, which is that of its first tile that opens.

        A vendor's index leaves much else to its tiles too, so this also completes the header.
        """
        layout = replace(
            layout, damage_unit=(_INDEX_DAMAGE_UNIT_PX, _INDEX_DAMAGE_UNIT_PX), is_index=True
        )
        index = read_index(location)
        for number, image in enumerate(index.images):
            if not (image.path and image.path.is_file()):
                continue
            with suppress(InputError), GdalFile(image, image.name).open() as tile:
                own = _layout(tile, image.name)
                if self.header.format != "VRT":
                    self.header = _complete_header(
                        self.header, index, number, _header(tile, image, image.name, crs)
                    )
                is_striped = own.block[1] >= tile.width
                block = (own.block[0], self.header.width_px) if is_striped else own.block
                return replace(own, block=block, damage_unit=layout.damage_unit, is_index=True)
        return layout


def read_sidecars(
    location: Location, name: str, crs: str | None
) -> tuple[FrameHeader, Booleans | None]:
    """Returns the header and the mask that a picture's sidecars give, for its pixels as stored."""
    file = GdalFile(location, name)
    with gdal.calling(), file.open() as dataset:
        header = _header(dataset, location, name, crs)
        try:
            return header, dataset.read_masks(1) == 0 if header.has_mask else None
        except gdal.GDAL_ERRORS as error:
            raise file.read_error("its mask cannot be read") from error


def image_numbers(location: Location) -> tuple[list[int], list[int]]:
    """Returns the numbers of a file's pages or segments that are frames, and of the others."""
    with gdal.calling(), GdalFile(location, location.name).open() as dataset:
        return _full_images(image_paths(dataset))


def copy_files(location: Location, target: Path) -> None:
    """Fetches a picture and its sidecars from a bucket."""
    file = GdalFile(location, location.name)
    with gdal.calling(CPL_VSIL_CURL_NON_CACHED=file.path):
        try:
            rasterio.shutil.copyfiles(file.path, str(target))
        except gdal.GDAL_ERRORS as error:
            raise file.read_error(str(error)) from error


def _open_dataset(location: Location, name: str) -> tuple[GdalFile, Any]:
    file = GdalFile(location, name)
    if location.stands_alone:
        file = replace(file, stands_alone=True)
    elif location.url and not names.is_index(location.file_name) and not file.has_sidecars():
        alone = replace(file, stands_alone=True)
        dataset = alone.open()
        if dataset.crs or dataset.rpcs:
            return alone, dataset
        dataset.close()  # its position may yet be in a world file or in RPCs
    return file, file.open()


def _is_plain_tiff(dataset: Any, location: Location) -> bool:
    """Returns whether this is a local TIFF of one image, uncompressed and in whole bytes."""
    is_file = not (location.member or location.image)
    is_packed = dataset.compression or "NBITS" in dataset.tags(1, "IMAGE_STRUCTURE")
    is_raw = dataset.driver == "GTiff" and not is_packed and "complex" not in dataset.dtypes[0]
    return is_file and is_raw


def _full_images(paths: Sequence[str]) -> tuple[list[int], list[int]]:
    """Returns the numbers of the images that are frames, and of thumbnails and cloud masks."""
    frames = list[int]()
    others = list[int]()
    sizes = list[tuple[int, int]]()
    for number, path in enumerate(paths, 1):
        try:
            with rasterio.DatasetReader(path, driver=["GTiff", "NITF"]) as image:
                width, height = image.width, image.height
                is_cloud_mask = image.tags().get("NITF_ICAT") == "CLOUD"
        except gdal.GDAL_ERRORS:
            frames.append(number)  # it fails with its cause when it is scanned
            continue
        is_thumbnail = any(
            width <= wide / 2 + 1 and abs(height - width * high / wide) <= 1 for wide, high in sizes
        )
        if is_cloud_mask or is_thumbnail:
            others.append(number)
        else:
            frames.append(number)
        sizes.append((width, height))
    return frames, others


def _refuse_several(name: str, count: int) -> None:
    if count > 1:
        raise InputError(f"{name} holds {count} images. Name each, from {name}#1 on.")


def _header(dataset: Any, location: Location, name: str, crs: str | None) -> FrameHeader:
    if not dataset.count:
        raise InputError(f"{name} has no bands. Give the image that it refers to.")
    dtype = np.dtype(complex) if "complex" in dataset.dtypes[0] else np.dtype(dataset.dtypes[0])
    flags = set(dataset.mask_flag_enums[0])
    header = FrameHeader(
        dataset.driver,
        dataset.width,
        dataset.height,
        dtype,
        tuple(colour.name for colour in dataset.colorinterp),
        has_mask=MaskFlags.per_dataset in flags and MaskFlags.alpha not in flags,
        tags=dataset.tags() | dataset.tags(ns="IMAGERY"),
        georeference=Georeference.of_dataset(dataset, location, name, crs),
    )
    if header.colours[0] == "palette":
        return replace(header, colours=("red", "green", "blue", "alpha"), dtype=np.dtype(np.uint8))
    return replace(
        header,
        descriptions=dataset.descriptions,
        nodata=dataset.nodata,
        scales=dataset.scales,
        offsets=dataset.offsets,
    )


def _layout(dataset: Any, name: str) -> BlockLayout:
    rows, columns = block = dataset.block_shapes[0]
    is_planar = dataset.count > 1 and dataset.interleaving == Interleaving.band
    sample_bytes = 8 if "complex" in dataset.dtypes[0] else np.dtype(dataset.dtypes[0]).itemsize
    if rows * columns * dataset.count * sample_bytes > MAX_BLOCK_MB * 1e6:
        raise InputError(
            f"{name} is stored in blocks that are over the limit of {MAX_BLOCK_MB} MB. "
            "Tile it with gdal_translate -co TILED=YES."
        )
    is_stream = dataset.driver in _STREAMS
    if dataset.driver == "GTiff" and rows == 1 < dataset.height and dataset.compression:
        # GDAL shows one large strip as rows, of which only the first has a place in the file.
        offsets = (dataset.get_tag_item(f"BLOCK_OFFSET_0_{row}", "TIFF", 1) for row in (0, 1))
        is_stream = [offset is not None for offset in offsets] == [True, False]
    return BlockLayout(block, block, is_stream, is_planar and dataset.driver == "GTiff")


def _complete_header(
    header: FrameHeader, index: IndexContents, number: int, tile: FrameHeader
) -> FrameHeader:
    """Completes the header of a DIMAP or a TIL with what only its tile `number` says."""
    count = len(header.colours)
    colours = header.colours
    if "red" not in colours:
        colours = tile.colours
    is_dimap_2 = header.format == "DIMAP" and index.images[0].file_name.startswith("IMG_")
    if "red" not in colours and is_dimap_2 and count >= 3:  # Pléiades, and SPOT from 6 on
        colours = ("red", "green", "blue")
    place = header.georeference
    # GDAL puts a TIL at the origin of its grid, unless the IMD happens to say otherwise.
    if header.format == "TIL" and tile.georeference and tile.georeference.is_transform:
        region = index.regions[number] if index.regions else Region(0, 0, 0, 0)
        place = tile.georeference.shifted(region.left, region.top)
    return replace(
        header,
        colours=(*colours, *["undefined"] * count)[:count],
        nodata=tile.nodata if header.nodata is None else header.nodata,
        georeference=place or tile.georeference,
    )


def _palette(dataset: Any) -> Any:
    """Returns an RGBA row for each palette index, or None if the bands hold colours already."""
    if dataset.colorinterp[:1] != (ColorInterp.palette,):
        return None
    table = np.zeros((np.iinfo(dataset.dtypes[0]).max + 1, 4), np.uint8)
    for index, colour in dataset.colormap(1).items():
        table[index] = (0, 0, 0, 0) if index == dataset.nodata else colour
    return table
