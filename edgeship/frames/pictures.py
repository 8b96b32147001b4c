"""PNG and JPEG pictures of 8 bits, which Pillow decodes and turns upright."""

import struct
import zipfile
import zlib
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager, suppress
from dataclasses import replace

import numpy as np
from PIL import ExifTags, ImageOps, JpegImagePlugin, PngImagePlugin, TiffImagePlugin

from edgeship.errors import InputError
from edgeship.frames.arrays import ArraySource, choose_bands
from edgeship.frames.locations import Location
from edgeship.frames.source import Header, Rows, Source

# Pillow holds a whole picture in memory, at four bytes a pixel.
MAX_PICTURE_MPX = 500

_PNG, _JPEG = b"\x89PNG", b"\xff\xd8\xff"
_DECODER_ERRORS = (
    OSError,
    SyntaxError,
    ValueError,
    EOFError,
    struct.error,
    zlib.error,
    zipfile.BadZipFile,
)


def is_8_bit_picture(start: bytes) -> bool:
    """From a file's first 32 bytes. Pillow would drop the low byte of a 16-bit PNG."""
    return start.startswith(_JPEG) or (start.startswith(_PNG) and start[24:25] != b"\x10")


def upright_tiff(raster: Source, location: Location) -> Source:
    """GDAL passes over a TIFF's orientation tag, which viewers obey."""
    with location.open() as file, suppress(*_DECODER_ERRORS):
        start = file.read(16)
        tags = TiffImagePlugin.ImageFileDirectory_v2(start if 43 in start[2:4] else start[:8])
        file.seek(tags.next)
        tags.load(file)
        if (orientation := tags.get(ExifTags.Base.Orientation, 1)) in range(2, 9):
            with closing(raster):
                return _turned(raster, location.name, orientation)
    return raster


def _turned(raster: Source, name: str, orientation: int) -> Source:
    header = raster.header
    _refuse_too_large(name, header.width_px, header.height_px)
    values, _, unreadable = raster.read(range(1, len(header.colours) + 1), 0, header.height_px)
    if unreadable is not None:
        raise InputError(f"{name} is truncated or damaged. Copy or download it again.")
    values = values.swapaxes(0, 1) if orientation > 4 else values
    values = values[
        :: -1 if orientation in (3, 4, 7, 8) else 1, :: -1 if orientation % 4 > 1 else 1
    ]
    source = ArraySource(values, name)
    source.header = replace(header, height_px=len(values), width_px=values.shape[1], has_mask=False)
    return source


def _refuse_too_large(name: str, width_px: int, height_px: int) -> None:
    if width_px * height_px > MAX_PICTURE_MPX * 1e6:
        raise InputError(
            f"{name} is {width_px}×{height_px} pixels, and the limit for a picture is "
            f"{MAX_PICTURE_MPX} Mpx. Convert it to a tiled GeoTIFF."
        )


class PictureSource:
    def __init__(self, location: Location, crs: str | None, has_sidecars: bool) -> None:
        self._name, self._is_decoded = location.name, False
        with ExitStack() as files, self._decoding():
            file = files.enter_context(location.open())
            is_png = file.read(4) == _PNG
            file.seek(0)
            # Not Image.open, whose size limit is a global setting and lower than ours.
            opener = PngImagePlugin.PngImageFile if is_png else JpegImagePlugin.JpegImageFile
            self._file = opener(file)
            self.header = self._header(location, crs, has_sidecars)
            self.close = files.pop_all().close

    def _header(self, location: Location, crs: str | None, has_sidecars: bool) -> Header:
        file = self._file
        _refuse_too_large(self._name, *file.size)
        exif = file.getexif()
        orientation = exif.get(ExifTags.Base.Orientation, 1)
        width, height = file.size[::-1] if orientation in (5, 6, 7, 8) else file.size
        colours = ("red", "green", "blue", "alpha")[: 3 + file.has_transparency_data]
        photo = exif.get_ifd(ExifTags.IFD.Exif)
        tags = {str(key): value for key, value in file.info.items() if isinstance(value, str)}
        tags |= {f"EXIF_{ExifTags.TAGS.get(key)}": str(value) for key, value in photo.items()}
        header = Header(str(file.format), width, height, np.dtype(np.uint8), colours, tags=tags)
        if has_sidecars:
            from edgeship.frames.rasters import sidecar_header

            stored = sidecar_header(location, crs)
            georeference = stored.georeference and stored.georeference.turned(
                orientation, file.size
            )
            return replace(
                header,
                georeference=georeference,
                nodata=stored.nodata,
                tags={**stored.tags, **tags},
            )
        return header

    def read(self, bands: Sequence[int], top: int, count: int) -> Rows:
        if not self._is_decoded:
            with self._decoding():
                self._file.load()
                ImageOps.exif_transpose(self._file, in_place=True)
            self._is_decoded = True
        strip = self._file.crop((0, top, self.header.width_px, top + count))
        mode = "RGBA" if len(self.header.colours) == 4 else "RGB"
        values = np.asarray(strip if strip.mode == mode else strip.convert(mode))
        return Rows(choose_bands(values, bands))

    @contextmanager
    def _decoding(self) -> Iterator[None]:
        try:
            yield
        except _DECODER_ERRORS as error:
            raise InputError(
                f"{self._name} is truncated or damaged ({error}). Copy or download it again."
            ) from error
