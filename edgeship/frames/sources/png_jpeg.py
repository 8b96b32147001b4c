"""Reads 8-bit PNG and JPEG pictures, which are decoded whole and turned upright."""

import struct
import zlib
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager, suppress
from dataclasses import replace
from typing import IO

import numpy as np
from PIL import ExifTags, Image, PngImagePlugin, TiffImagePlugin

from edgeship.errors import InputError
from edgeship.forks import no_fork
from edgeship.frames.deliveries import names
from edgeship.frames.deliveries.locations import Location
from edgeship.frames.sources import jpeg
from edgeship.frames.sources.arrays import ArraySource
from edgeship.frames.sources.source import Booleans, FrameHeader, Rows, Source, Values, select_bands

# Pillow holds a picture at four bytes a pixel. Some kinds take twice that or more on their way.
MAX_PICTURE_MPX = 500
MAX_COSTLY_PICTURE_MPX = 175

_PNG = b"\x89PNG"
_DECODER_ERRORS = (OSError, SyntaxError, ValueError, EOFError, struct.error, zlib.error)


def is_8_bit_picture(start: bytes) -> bool:
    """Returns whether a file's first 32 bytes are a JPEG's or an 8-bit PNG's.

    A 16-bit PNG is left to GDAL, since Pillow would drop its low bytes.
    """
    return start.startswith(jpeg.START) or (start.startswith(_PNG) and start[24:25] != b"\x10")


class PictureSource(Source):
    """Reads a PNG or JPEG picture. It takes over the open `file`, and closes it."""

    def __init__(self, file: IO[bytes], location: Location, name: str, crs: str | None) -> None:
        self._file = file
        self._location = location
        self._name = name
        self._decoded: Values | Image.Image | None = None
        self._masked: Booleans | None = None
        with self._decoding():
            stored, exif, is_costly = _stored_header(file)
            self._orientation = exif.get(ExifTags.Base.Orientation, 1)
            photo = exif.get_ifd(ExifTags.IFD.Exif)
        size_px = (stored.width_px, stored.height_px)
        is_costly = is_costly or (stored.format == "PNG" and self._orientation != 1)
        _refuse_too_large(name, *size_px, MAX_COSTLY_PICTURE_MPX if is_costly else MAX_PICTURE_MPX)
        width, height = size_px[::-1] if self._orientation in (5, 6, 7, 8) else size_px
        tags = {f"EXIF_{ExifTags.TAGS.get(key)}": str(value) for key, value in photo.items()}
        self.header = replace(
            stored, width_px=width, height_px=height, tags={**stored.tags, **tags}
        )
        file_name = location.file_name
        if location.neighbours(
            names.world_file_names(file_name) + names.gdal_sidecar_names(file_name)
        ):
            self._add_sidecars(crs, size_px)

    def read(self, bands: Sequence[int], top: int, count: int) -> Rows:
        if self._decoded is None:
            with self._decoding():
                self._decoded = (
                    self._decode_jpeg() if self.header.format == "JPEG" else self._decode_png()
                )
        if isinstance(self._decoded, np.ndarray):
            values = self._decoded[top : top + count]
        else:
            values = self._colours(self._decoded.crop((0, top, self.header.width_px, top + count)))
        masked = None if self._masked is None else self._masked[top : top + count]
        return Rows(select_bands(values, bands), masked)

    def close(self) -> None:
        self._file.close()

    def _add_sidecars(self, crs: str | None, stored_size: tuple[int, int]) -> None:
        with no_fork():
            from edgeship.frames.sources.rasters import read_sidecars

        stored, masked = read_sidecars(self._location, self._name, crs)
        self._masked = masked if masked is None else upright(masked, self._orientation)
        place = stored.georeference and stored.georeference.turned(self._orientation, stored_size)
        tags = {**stored.tags, **self.header.tags}
        self.header = replace(
            self.header,
            georeference=place,
            nodata=stored.nodata,
            has_mask=stored.has_mask,
            tags=tags,
        )

    def _decode_jpeg(self) -> Values:
        self._file.seek(0)
        return upright(jpeg.decode(self._file.read()), self._orientation)

    def _decode_png(self) -> Values | Image.Image:
        _open_png(self._file).verify()  # decoding alone does not check the CRCs
        picture = _open_png(self._file)
        picture.load()
        if self._orientation == 1:
            return picture
        return upright(self._colours(picture), self._orientation)

    def _colours(self, picture: Image.Image) -> Values:
        mode = "RGBA" if len(self.header.colours) == 4 else "RGB"
        return np.asarray(picture if picture.mode == mode else picture.convert(mode))

    @contextmanager
    def _decoding(self) -> Iterator[None]:
        try:
            yield
        except _DECODER_ERRORS as error:
            raise InputError(
                f"{self._name} is truncated or damaged ({error}). Copy or download it again."
            ) from error


def upright(values: Values, orientation: int) -> Values:
    """Returns a view of stored pixels as they are displayed, given their EXIF orientation."""
    if orientation not in range(2, 9):
        return values
    values = values.swapaxes(0, 1) if orientation > 4 else values
    down = -1 if orientation in (3, 4, 7, 8) else 1
    across = -1 if orientation in (2, 3, 6, 7) else 1
    return values[::down, ::across]


def upright_tiff(raster: Source, location: Location, name: str) -> Source:
    """Applies a TIFF's orientation tag, which viewers obey and GDAL ignores."""
    orientation = 1
    header = raster.header
    with location.open() as file, suppress(*_DECODER_ERRORS):
        start = file.read(16)
        is_big_tiff = 43 in start[2:4]
        tags = TiffImagePlugin.ImageFileDirectory_v2(start if is_big_tiff else start[:8])
        for _ in range(location.image or 1):
            file.seek(tags.next)
            tags.load(file)
        orientation = tags.get(ExifTags.Base.Orientation, 1)
    if orientation not in range(2, 9):
        return raster
    with closing(raster):
        pixel_bytes = len(header.colours) * header.dtype.itemsize
        limit_mpx = MAX_PICTURE_MPX * 3 // max(3, pixel_bytes)
        _refuse_too_large(name, header.width_px, header.height_px, limit_mpx)
        values, _, unreadable = raster.read(range(1, len(header.colours) + 1), 0, header.height_px)
    if unreadable is not None:
        raise InputError(f"{name} is truncated or damaged. Copy or download it again.")
    values = upright(values, orientation)
    source = ArraySource(values, name)
    source.header = replace(
        header, height_px=len(values), width_px=values.shape[1], has_mask=False, block_rows=1
    )
    return source


def _stored_header(file: IO[bytes]) -> tuple[FrameHeader, Image.Exif, bool]:
    """Returns a picture's header before rotation, its EXIF, and whether it is costly to decode."""
    dtype = np.dtype(np.uint8)
    colours = ("red", "green", "blue", "alpha")
    file.seek(0)
    if file.read(len(_PNG)) != _PNG:
        header = jpeg.read_header(file)
        exif = Image.Exif()
        with suppress(*_DECODER_ERRORS):  # cameras write faulty EXIF
            exif.load(header.exif)
        return FrameHeader("JPEG", *header.size_px, dtype, colours[:3]), exif, header.is_costly
    png = _open_png(file)
    tags = {str(key): value for key, value in png.info.items() if isinstance(value, str)}
    bands = 4 if png.has_transparency_data else 3
    stored = FrameHeader("PNG", *png.size, dtype, colours[:bands], tags=tags)
    # A PNG's own `getexif` would decode all pixels, to look behind them.
    return stored, Image.Image.getexif(png), False


def _open_png(file: IO[bytes]) -> PngImagePlugin.PngImageFile:
    """Opens a PNG without `Image.open`, whose global size limit is lower than ours."""
    file.seek(0)
    return PngImagePlugin.PngImageFile(file)


def _refuse_too_large(name: str, width_px: int, height_px: int, limit_mpx: int) -> None:
    if width_px * height_px > limit_mpx * 1e6:
        raise InputError(
            f"{name} is {width_px}×{height_px} pixels, and the limit for such a picture is "
            f"{limit_mpx} Mpx. Convert it to a tiled GeoTIFF."
        )
