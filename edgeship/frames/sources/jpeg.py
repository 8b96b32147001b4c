"""Decodes JPEG with libjpeg-turbo in its strict mode, since Pillow silently pads over damage."""

import io
import re
import struct
from typing import IO, NamedTuple

import numpy as np
import simplejpeg
from PIL import Image

from edgeship.geometry import Pixels

START = b"\xff\xd8\xff"

_END = b"\xff\xd9"
_EXIF = 0xE1
_SCAN = 0xDA
_FRAMES = set(range(0xC0, 0xD0)) - {0xC4, 0xC8, 0xCC}
_BASELINE_FRAMES = (0xC0, 0xC1)
# Stray bytes between the segments of a header do no harm. After the pixels, they are lost ones.
_DAMAGE = re.compile(r"Premature end|Corrupt JPEG data(?!.*marker 0x(d[bd]|e.|fe|c[012]))")


class JpegHeader(NamedTuple):
    """A JPEG's size and EXIF. It `is_costly` in memory to decode if it is progressive or CMYK."""

    size_px: tuple[int, int]
    exif: bytes
    is_costly: bool


def read_header(file: IO[bytes]) -> JpegHeader:
    """Reads a JPEG's header. Pillow's reader has a global size limit that is lower than ours."""
    file.seek(2)
    exif = b""
    previous = 0
    while byte := file.read(1):
        marker = byte[0]
        is_marker = previous == 0xFF
        previous = marker
        if not is_marker or marker in (0, 0xFF):
            continue
        if marker == _SCAN:
            break
        (length,) = struct.unpack(">H", file.read(2))
        segment = file.read(max(length - 2, 0))
        if marker == _EXIF and segment.startswith(b"Exif"):
            exif = exif or segment
        elif marker in _FRAMES:
            height, width, bands = struct.unpack_from(">xHHB", segment)
            return JpegHeader((width, height), exif, marker not in _BASELINE_FRAMES or bands == 4)
    raise ValueError("it has no frame header")


def decode(data: bytes) -> Pixels:
    """Decodes a JPEG to RGB, with no EXIF rotation. Raises ValueError if pixels are lost."""
    if not data.endswith(_END):  # a missing end marker alone loses no pixels
        data += _END
    try:
        if simplejpeg.decode_jpeg_header(data)[2] not in ("CMYK", "YCCK"):
            return np.asarray(simplejpeg.decode_jpeg(data, strict=True))
        simplejpeg.decode_jpeg(data, "CMYK", strict=True)
    except ValueError as error:
        if _DAMAGE.search(str(error)):
            raise
    # Pillow knows Adobe's inks, unusual subsampling and untidy headers.
    with Image.open(io.BytesIO(data), formats=["JPEG"]) as picture:
        return np.asarray(picture.convert("RGB"))
