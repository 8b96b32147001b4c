"""Reads and writes downlink packets, each of which decodes alone. See docs/downlink.md."""

import io
import math
import struct
import zlib
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from PIL import Image

from edgeship.errors import InputError
from edgeship.geometry import Pixels
from edgeship.reports.pictures import encoded
from edgeship.reports.records import Detection

FORMAT_VERSION = 1
MAGIC = b"\xe5\x41"
# The kinds of packet. The first has the summary, and then ships.
FIRST, SHIPS, CHIP, SIZE, CLOUD = range(5)

# magic, version and kind, length, message id, sequence number, packets in the message
_HEADER, _CRC = struct.Struct(">2sBHIHH"), struct.Struct(">I")
OVERHEAD = _HEADER.size + _CRC.size
# time in ms since 1970 or 0, seconds a line or 0, rank of the first ship
CLOCK = struct.Struct(">QfH")
# frame number, frames in all, ships found, ships sent, km² scanned, masked and unreadable,
# model hash, threshold in 1/200
SUMMARY = struct.Struct(">HHIHfff4sB")
PASS = 0  # in place of the count of frames. The frame's number is then the width of the lines.
# time as in the clock, metres a pixel, 0 if that was given, 1 if assumed or 2 if from a track
PIXEL_SIZE = CLOCK  # so that a decoder without this kind takes it for a packet of no ships
# time as in the clock, how many of the masked km² are cloud, 0
CLOUD_AREA = CLOCK
RANK = struct.Struct(">H")
SHIP_BYTES = 16
_JPEG_QUALITY = 50


class _BitField(NamedTuple):
    """One field of a packed ship, stored as (value − lowest) / step. All ones means unknown."""

    name: str
    bits: int
    step: float
    lowest: float = 0


_SHIP = (
    _BitField("x_px", 18, 1),
    _BitField("y_px", 28, 1),
    _BitField("lon", 26, 1e-5, -180),
    _BitField("lat", 25, 1e-5, -90),
    _BitField("score", 8, 0.004),
    _BitField("length_m", 8, 2),
    _BitField("width_m", 7, 1),
    _BitField("axis_deg", 8, 1),
)


@dataclass(frozen=True)
class Packet:
    """One packet: number `sequence` of the `total` in the message whose id is `message`."""

    message: int
    sequence: int
    total: int
    kind: int
    body: bytes

    def to_bytes(self) -> bytes:
        version_and_kind = FORMAT_VERSION << 4 | self.kind
        length = OVERHEAD + len(self.body)
        header = _HEADER.pack(
            MAGIC, version_and_kind, length, self.message, self.sequence, self.total
        )
        data = header + self.body
        return data + _CRC.pack(zlib.crc32(data))


def find_packets(data: bytes) -> tuple[list[Packet], list[range]]:
    """Returns the packets whose CRC holds, wherever they lie, and the byte ranges between them."""
    packets, damaged = [], []
    done = 0
    start = data.find(MAGIC)
    while 0 <= start <= len(data) - OVERHEAD:
        _, version_and_kind, length, message, sequence, total = _HEADER.unpack_from(data, start)
        whole = memoryview(data)[start : start + length]
        if len(whole) == length >= OVERHEAD and whole[-4:] == _CRC.pack(zlib.crc32(whole[:-4])):
            version, kind = divmod(version_and_kind, 16)
            if version != FORMAT_VERSION:
                raise InputError(f"A packet has format {version}. Upgrade edgeship to read it.")
            packets.append(Packet(message, sequence, total, kind, bytes(whole[_HEADER.size : -4])))
            damaged.append(range(done, start))
            done = start + length
        start = data.find(MAGIC, max(done, start + 1))
    return packets, [gap for gap in (*damaged, range(done, len(data))) if gap]


def with_flag(value: float, flag: bool) -> float:
    """Returns the value as a 32-bit float whose lowest bit is replaced by the flag.

    The flag says that a pass ended early, and is set in the size of the unreadable area. A
    flagged area is never 0, so a decoder that knows of no flag still sees that some was lost.
    """
    return float((np.float32(value).view(np.uint32) >> 1 << 1 | flag).view(np.float32))


def without_flag(value: float) -> tuple[float, bool]:
    """Undoes `with_flag`: returns the value and the flag."""
    cleared = with_flag(value, False)
    return cleared, cleared != value


def pack_ship(ship: Detection) -> bytes:
    bits = 0
    for field in _SHIP:
        value = getattr(ship, field.name)
        unknown = (1 << field.bits) - 1
        if value is None:
            code = unknown
        else:
            code = min(round((value - field.lowest) / field.step), unknown - 1)
        bits = bits << field.bits | code
    return bits.to_bytes(SHIP_BYTES)


def unpack_ship(record: bytes) -> dict[str, Any]:
    bits = int.from_bytes(record)
    values = {}
    for field in reversed(_SHIP):
        unknown = (1 << field.bits) - 1
        code = bits & unknown
        bits >>= field.bits
        values[field.name] = (
            None if code == unknown else round(float(field.lowest + code * field.step), 5)
        )
    return values


def pack_chip(ship: Detection, room: int) -> bytes | None:
    """Returns the ship's chip as a JPEG without its tables, as large as fits in `room` bytes.

    It returns None if the ship has no chip, or if even the smallest does not fit.
    """
    if ship.chip is None:
        return None
    chip = Image.fromarray(ship.chip)
    middle = len(ship.chip) // 2
    half = min(middle, 8 * math.ceil((ship.length_m or 240) / 3 / 16 + 0.5))
    chip = chip.crop((middle - half, middle - half, middle + half, middle + half))
    for side in (96, 64, 48, 32, 16):
        if side > 2 * half:
            continue
        shrunk = chip.resize((side, side), Image.Resampling.BICUBIC)
        jpeg = encoded(shrunk, "JPEG", quality=_JPEG_QUALITY, streamtype=2)
        if len(jpeg) <= room:
            return jpeg
    return None


def unpack_chip(jpeg: bytes) -> Pixels | None:
    """Returns the pixels of a chip from `pack_chip`, or None if it is not such a JPEG."""
    tables = encoded(Image.new("RGB", (16, 16)), "JPEG", quality=_JPEG_QUALITY, streamtype=1)
    try:
        with Image.open(io.BytesIO(tables[:-2] + jpeg[2:]), formats=["JPEG"]) as chip:
            return np.asarray(chip.convert("RGB")) if max(chip.size) <= 96 else None
    except (OSError, Image.DecompressionBombError):
        return None
