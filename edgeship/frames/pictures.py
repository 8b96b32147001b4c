"""PNG and JPEG pictures of 8 bits, which Pillow decodes and turns upright."""

import struct
import zipfile
import zlib
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from functools import cached_property

import numpy as np
from PIL import ExifTags, Image, ImageOps, JpegImagePlugin, PngImagePlugin

from edgeship.errors import InputError
from edgeship.frames.arrays import choose_bands
from edgeship.frames.locations import Location
from edgeship.frames.source import Header, Rows

# Pillow holds a whole picture in memory, at four bytes a pixel.
MAX_PICTURE_MPX = 500

_PNG, _JPEG = b"\x89PNG", b"\xff\xd8\xff"
_LOW_LEVEL_ERRORS = (struct.error, zlib.error, zipfile.BadZipFile)


def is_8_bit_picture(start: bytes) -> bool:
    """From a file's first 32 bytes. Pillow would drop the low byte of a 16-bit PNG."""
    return start.startswith(_JPEG) or (start.startswith(_PNG) and start[24:25] != b"\x10")


class PictureSource:
    def __init__(self, location: Location, crs: str | None) -> None:
        self._name = location.name
        with ExitStack() as files, self._decoding():
            file = files.enter_context(location.open())
            is_png = file.read(4) == _PNG
            file.seek(0)
            # Not Image.open, whose size limit is a global setting and lower than ours.
            opener = PngImagePlugin.PngImageFile if is_png else JpegImagePlugin.JpegImageFile
            self._file = opener(file)
            self.header = self._header(location, crs)
            self.close = files.pop_all().close

    def _header(self, location: Location, crs: str | None) -> Header:
        file = self._file
        if file.width * file.height > MAX_PICTURE_MPX * 1e6:
            raise InputError(
                f"{self._name} is {file.width}×{file.height} pixels, and the limit for a picture "
                f"is {MAX_PICTURE_MPX} Mpx. Convert it to a tiled GeoTIFF."
            )
        exif = file.getexif()
        orientation = exif.get(ExifTags.Base.Orientation, 1)
        width, height = file.size[::-1] if orientation in (5, 6, 7, 8) else file.size
        colours = ("red", "green", "blue", "alpha")[: 3 + file.has_transparency_data]
        photo = exif.get_ifd(ExifTags.IFD.Exif)
        tags = {str(key): value for key, value in file.info.items() if isinstance(value, str)}
        tags |= {f"EXIF_{ExifTags.TAGS.get(key)}": str(value) for key, value in photo.items()}
        header = Header(str(file.format), width, height, np.dtype(np.uint8), colours, tags=tags)
        if location.siblings().keys() - {".prj"}:
            from edgeship.frames.rasters import sidecar_header

            stored = sidecar_header(location, crs)
            georeference = stored.georeference and stored.georeference.turned(
                orientation, file.size
            )
            return replace(header, georeference=georeference, nodata=stored.nodata)
        return header

    @cached_property
    def _picture(self) -> Image.Image:
        with self._decoding():
            self._file.load()
            ImageOps.exif_transpose(self._file, in_place=True)
        return self._file

    def read(self, bands: Sequence[int], top: int, count: int) -> Rows:
        strip = self._picture.crop((0, top, self.header.width_px, top + count))
        mode = "RGBA" if len(self.header.colours) == 4 else "RGB"
        values = np.asarray(strip if strip.mode == mode else strip.convert(mode))
        return Rows(choose_bands(values, bands))

    @contextmanager
    def _decoding(self) -> Iterator[None]:
        try:
            yield
        except (OSError, SyntaxError, ValueError, EOFError, *_LOW_LEVEL_ERRORS) as error:
            raise InputError(
                f"{self._name} is truncated or damaged ({error}). Copy or download it again."
            ) from error
