"""GeoTIFF, JPEG 2000, VRT and 16-bit PNG, which GDAL reads by windows."""

import math
import warnings
from collections.abc import Sequence
from threading import Lock
from typing import Any

import numpy as np
import rasterio
from rasterio.enums import ColorInterp, MaskFlags
from rasterio.errors import NotGeoreferencedWarning, RasterioError
from rasterio.windows import Window

from edgeship.errors import InputError
from edgeship.frames.arrays import choose_bands
from edgeship.frames.georeference import Georeference
from edgeship.frames.locations import Location
from edgeship.frames.source import Header, Rows

MAX_BLOCK_MB = 4000

_SETTINGS = {
    "GDAL_CACHEMAX": 32 * 2**20,  # each block is read once
    "GDAL_ERROR_ON_LIBJPEG_WARNING": "TRUE",  # or a truncated JPEG comes back padded with grey
    "GDAL_PNG_WHOLE_IMAGE_OPTIM": "NO",  # that path does not notice a truncated file
    "GDAL_DISABLE_READDIR_ON_OPEN": "TRUE",  # a folder may hold many thousands of files
    "GDAL_HTTP_CONNECTTIMEOUT": "30",
    "GDAL_HTTP_LOW_SPEED_TIME": "60",
    "GDAL_HTTP_LOW_SPEED_LIMIT": "100",
    "GDAL_HTTP_MAX_RETRY": "2",
    "GDAL_HTTP_RETRY_DELAY": "1",
}
_URL_FAILURES = 2
# GDAL hands each block to a thread, which for a thin strip costs more than decoding it.
_BLOCK_WORTH_A_THREAD_PX, _FRAME_WORTH_THREADS_PX = 8000, 250_000
_DRIVERS = ["GTiff", "JP2OpenJPEG", "NITF", "PNG", "JPEG", "WEBP", "BMP", "GIF"]
# Opening any dataset, even one in memory, swaps the warning filters, which are global.
opening_lock = Lock()


class RasterSource:
    def __init__(self, location: Location, crs: str | None, threads: int = 1) -> None:
        self._location = location
        self._dataset = _open(location, threads if location.url else 1)
        if threads > 1 and not location.url and _gains_from_threads(self._dataset):
            self._dataset.close()  # the number of threads is fixed on opening
            self._dataset = _open(location, threads)
        self.close = self._dataset.close
        try:
            self._palette = _palette(self._dataset)
            self.header = _header(self._dataset, location, crs)
        except BaseException:
            self.close()
            raise

    def read(self, bands: Sequence[int], top: int, count: int) -> Rows:
        with rasterio.Env(**_SETTINGS):
            try:
                return self._window(bands, Window(0, top, self.header.width_px, count))
            except RasterioError:
                return self._salvage(bands, top, count)

    def _window(self, bands: Sequence[int], window: Window) -> Rows:
        dataset = self._dataset
        if self._palette is not None:
            return Rows(choose_bands(self._palette[dataset.read(1, window=window)], bands))
        values = np.empty((window.height, window.width, len(bands)), self.header.dtype)
        planes = values.transpose(2, 0, 1)
        if len(set(dataset.dtypes)) == 1:
            dataset.read(list(bands), window=window, out=planes)
        else:  # a VRT may put an 8-bit alpha band beside 16-bit colours
            planes[:] = [dataset.read(band, window=window) for band in bands]
        masked = dataset.read_masks(1, window=window) == 0 if self.header.has_mask else None
        return Rows(values, masked)

    def _salvage(self, bands: Sequence[int], top: int, count: int) -> Rows:
        """Read block by block, and mark those that fail."""
        width, (block_rows, block_columns) = self.header.width_px, self._dataset.block_shapes[0]
        values = np.zeros((count, width, len(bands)), self.header.dtype)
        masked, unreadable = np.zeros((2, count, width), bool)
        failures = 0
        for row in range(top - top % block_rows, top + count, block_rows):
            first, end = max(row, top), min(row + block_rows, top + count)
            for left in range(0, width, block_columns):
                right = min(left + block_columns, width)
                block = np.s_[first - top : end - top, left:right]
                try:
                    rows = self._window(bands, Window(left, first, right - left, end - first))
                except RasterioError as error:
                    unreadable[block], failures = True, failures + 1
                    if self._location.url and failures > _URL_FAILURES:  # each may wait a minute
                        raise _refusal(error, self._location) from error
                else:
                    values[block] = rows.values
                    masked[block] = False if rows.masked is None else rows.masked
        return Rows(values, masked, unreadable)


def sidecar_header(location: Location, crs: str | None) -> Header:
    """What a picture's world file or .aux.xml says about its pixels as they are stored."""
    with _open(location, upright=False) as dataset:
        return _header(dataset, location, crs)


def _open(location: Location, threads: int = 1, upright: bool = True) -> Any:
    # A VRT can point at any other file or URL, so nothing that is named otherwise is read as one.
    drivers = ["VRT"] if location.file_name.lower().endswith(".vrt") else _DRIVERS
    # With an @, a driver that lacks the option passes over it in silence.
    options = {"@NUM_THREADS": threads, "@APPLY_ORIENTATION": "YES" if upright else "NO"}
    fresh = {"CPL_VSIL_CURL_NON_CACHED": location.gdal_path} if location.url else {}
    with opening_lock, warnings.catch_warnings(), rasterio.Env(**_SETTINGS, **fresh):
        warnings.simplefilter("ignore", NotGeoreferencedWarning)
        try:
            path = rasterio._path._UnparsedPath(location.gdal_path)
            return rasterio.DatasetReader(path, driver=drivers, **options)
        except (RasterioError, UnicodeError) as error:
            raise _refusal(error, location) from error


def _gains_from_threads(dataset: Any) -> bool:
    block_px = max(map(math.prod, dataset.block_shapes), default=0)
    frame_px: int = dataset.width * dataset.height
    return block_px >= _BLOCK_WORTH_A_THREAD_PX and frame_px >= _FRAME_WORTH_THREADS_PX


def _refusal(error: Exception, location: Location) -> InputError:
    return InputError(f"{location.name} {_cause(error, location)}")


def _cause(error: Exception, location: Location) -> str:
    if isinstance(error, UnicodeError):
        return "has a name that is not UTF-8, which GDAL cannot open. Rename it."
    message = " ".join(str(error).replace(location.gdal_path, location.file_name).split())
    if "not recognized as" in message:
        return "is not an image. Give a PNG, JPEG, TIFF, JPEG 2000 or VRT file."
    if location.url:
        secret = location.url.partition("?")[2] or location.url
        return f"cannot be fetched ({message.replace(secret, '')}). Check the address."
    return f"is truncated or damaged ({message}). Copy or download it again."


def _header(dataset: Any, location: Location, crs: str | None) -> Header:
    if not dataset.count:
        raise InputError(f"{location.name} has no bands. Give the image that it refers to.")
    colours = tuple(colour.name for colour in dataset.colorinterp)
    dtype = np.dtype(complex) if "complex" in dataset.dtypes[0] else np.dtype(dataset.dtypes[0])
    block_rows, block_columns = dataset.block_shapes[0]
    if block_rows * block_columns * dataset.count * dtype.itemsize > MAX_BLOCK_MB * 1e6:
        raise InputError(
            f"{location.name} is stored in blocks of over {MAX_BLOCK_MB} MB. "
            "Tile it with gdal_translate -co TILED=YES."
        )
    flags = set(dataset.mask_flag_enums[0])
    nodata, descriptions = dataset.nodata, dataset.descriptions
    if colours[0] == "palette":
        colours, dtype = ("red", "green", "blue", "alpha"), np.dtype(np.uint8)
        nodata, descriptions = None, ()
    with rasterio.Env(**_SETTINGS):
        return Header(
            dataset.driver,
            dataset.width,
            dataset.height,
            dtype,
            colours,
            descriptions,
            nodata,
            has_mask=MaskFlags.per_dataset in flags and MaskFlags.alpha not in flags,
            block_rows=block_rows,
            tags=dataset.tags() | dataset.tags(ns="IMAGERY"),
            georeference=Georeference.of_dataset(dataset, location, crs),
        )


def _palette(dataset: Any) -> Any:
    """An RGBA row for each index, or None if the bands hold colours already."""
    if dataset.colorinterp[:1] != (ColorInterp.palette,):
        return None
    table = np.zeros((np.iinfo(dataset.dtypes[0]).max + 1, 4), np.uint8)
    for index, colour in dataset.colormap(1).items():
        table[index] = (0, 0, 0, 0) if index == dataset.nodata else colour
    return table
