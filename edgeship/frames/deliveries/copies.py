"""Leaves out the duplicates in a delivery, which would make each ship count twice."""

import math
import os
import re
import zlib
from collections import defaultdict
from collections.abc import Sequence
from contextlib import suppress
from pathlib import PurePath
from typing import NamedTuple

import numpy as np

from edgeship.errors import InputError
from edgeship.frames.deliveries.archives import READ_ERRORS
from edgeship.frames.deliveries.grouping import PassedOver
from edgeship.frames.deliveries.locations import Location
from edgeship.frames.sources.decoders import open_source
from edgeship.geometry import Floats, east_north_m

# The part of a name that the products of one acquisition share: Planet's, Maxar's and Airbus's.
_ACQUISITION = re.compile(
    r"^(20\d{6}_\d{6}_(?:\d\d?_)?(?:[0-9a-f]{4}|ssc?\w{1,5}))_(?i:[13][AB]_|u\d|analytic|visual|pansharp)"
    r"|^(\d\d[A-Z]{3}\d{8})-[A-Z]\d[A-Z]{2}"
    r"|^(?:IMG|DIM)_((?:PHR|SPOT|PNEO)\w\w?)_(?:[A-Z-]+_)?(\d{15})_"
)
_COPY_MARK = re.compile(r"( \(\d+\)|( -)?[ _-]copy( \d+)?)+$", re.IGNORECASE)
_LOSSY = ("JPEG", "JP2OpenJPEG", "WEBP")
_COMPARED_ROWS = 32
# The correlation of fine detail from which two frames are the same.
_ALIKE = 0.98
_ALIKE_ACROSS_FORMATS = 0.6  # one of two formats is likely to be lossy
_SAME_PLACE = 0.02  # of the frame's shorter side


class _Fingerprint(NamedTuple):
    """The facts by which two frames are compared. Of duplicates, the highest `merit` is scanned."""

    format: str
    size_px: tuple[int, int]
    corners: Floats | None
    middle_rows: Floats
    merit: tuple[int, ...]


def without_same_files(files: Sequence[Location]) -> tuple[list[Location], list[PassedOver]]:
    """Leaves out a link to another of the files, and a zip's member that also lies unpacked."""
    loose = defaultdict[str, list[Location]](list)
    links: list[Location] = []
    for file in files:
        if file.member or file.product:
            continue
        if os.path.islink(file.name):  # noqa: PTH114
            links.append(file)
        else:
            loose[file.file_name].append(file)
    originals: dict[Location, Location] = {}
    if links:
        targets = {os.path.realpath(f.name): f for same_name in loose.values() for f in same_name}
        for link in links:
            first = targets.setdefault(os.path.realpath(link.name), link)
            if first != link:
                originals[link] = first
    for file in files:
        if file.member and not file.product:
            for other in loose.get(file.file_name, ()):
                if _is_unpacked(file, other):
                    originals[file] = other
    return _without(files, originals)


def without_same_scenes(frames: Sequence[Location]) -> tuple[list[Location], list[PassedOver]]:
    """Leaves out each frame that is another format, or another product, of the same scene.

    Only frames whose names suggest a duplicate are opened.
    """
    alike = defaultdict[tuple[bool, str], list[Location]](list)
    for frame in frames:
        if not (frame.image or frame.product):
            alike[_duplicate_key(frame)].append(frame)
    originals = _copied_products(frames)
    for (is_one_acquisition, _), family in alike.items():
        if len(family) == 1:
            continue
        fingerprints = {frame: found for frame in family if (found := _fingerprint(frame))}
        kept: list[Location] = []
        for frame in sorted(
            fingerprints, key=lambda f: (fingerprints[f].merit, -len(f.name)), reverse=True
        ):
            same = (
                k
                for k in kept
                if _are_same(fingerprints[k], fingerprints[frame], is_one_acquisition)
            )
            if original := next(same, None):
                originals[frame] = original
            else:
                kept.append(frame)
    return _without(frames, originals)


def _copied_products(frames: Sequence[Location]) -> dict[Location, Location]:
    """Maps each worse copy of a product to the best: complete, local, and not in a zip.

    Two that are alike in all this may be cuts of different places, and are both scanned.
    """

    def demerit(frame: Location) -> tuple[bool, ...]:
        assert frame.product is not None
        bands = frame.product.bands
        is_remote = any(b.url for b in bands)
        is_packed = any(b.member for b in bands)
        return bool(frame.product.fault), is_remote, len(bands) == 1, is_packed

    copies = defaultdict[str, list[Location]](list)
    for frame in frames:
        if frame.product and frame.product.identity:
            copies[frame.product.identity].append(frame)
    originals: dict[Location, Location] = {}
    for same in copies.values():
        best, *others = sorted(same, key=demerit)
        originals |= {copy: best for copy in others if demerit(copy) > demerit(best)}
    return originals


def _without(
    files: Sequence[Location], originals: dict[Location, Location]
) -> tuple[list[Location], list[PassedOver]]:
    passed_over = [
        PassedOver(copy.name, f"it shows the same as {original.name}")
        for copy, original in originals.items()
    ]
    return [file for file in files if not originals or file not in originals], passed_over


def _is_unpacked(member: Location, file: Location) -> bool:
    """Returns whether the file has the size and the CRC of the zip's member."""
    assert file.path is not None
    with suppress(*READ_ERRORS):
        info = member.zip_member().info
        crc = 0
        if file.path.stat().st_size == info.file_size:
            with file.open() as content:
                while block := content.read(1 << 20):
                    crc = zlib.crc32(block, crc)
            return crc == info.CRC
    return False


def _duplicate_key(frame: Location) -> tuple[bool, str]:
    """Returns a key that possible duplicates share.

    It is (True, the acquisition) if the name tells that, and else (False, the path without its
    ending).
    """
    if found := _ACQUISITION.match(frame.file_name):
        return True, "".join(filter(None, found.groups()))
    return False, _COPY_MARK.sub("", frame.name.removesuffix(PurePath(frame.file_name).suffix))


def _fingerprint(frame: Location) -> _Fingerprint | None:
    """Reads a frame's traits. An unreadable frame has none: it is kept, and fails when scanned."""
    with suppress(InputError), open_source(frame) as source:
        header = source.header
        corners = None
        width, height = header.width_px, header.height_px
        header.refuse_if_too_large(frame.name)
        if (place := header.georeference) and place.crs:
            corners = np.array(place.to_lonlat([0, width, width, 0], [0, 0, height, height]))
        count = min(_COMPARED_ROWS, height)
        green = min(2, len(header.colours))
        rows = source.read([green], (height - count) // 2, count)
        merit = (
            rows.unreadable is None,
            len(header.colours) >= 3,
            corners is not None,
            round(math.log2(width * height)),
            header.format not in _LOSSY,
            header.dtype == np.uint8,
        )
        return _Fingerprint(
            header.format,
            (width, height),
            corners,
            np.abs(rows.values.ravel()).astype(float),
            merit,
        )
    return None


def _are_same(first: _Fingerprint, second: _Fingerprint, is_one_acquisition: bool) -> bool:
    if first.corners is not None and second.corners is not None:
        sides_m = np.hypot(*east_north_m(*first.corners[:, :2], *first.corners[:, 1:3]).T)
        apart_m = np.hypot(*east_north_m(*first.corners, *second.corners).T).max()
        if apart_m > _SAME_PLACE * sides_m.min():
            return False
        if is_one_acquisition:
            return True
    if first.size_px != second.size_px:
        return False
    # Two days of one coast are alike too, but for their finest detail.
    with np.errstate(all="ignore"):
        detail = [
            np.diff(np.nan_to_num(fingerprints.middle_rows)) for fingerprints in (first, second)
        ]
        least = _ALIKE if first.format == second.format else _ALIKE_ACROSS_FORMATS
        return bool(np.corrcoef(detail[0], detail[1])[0, 1] > least)
