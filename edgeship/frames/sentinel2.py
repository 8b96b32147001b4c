"""Recognises Sentinel-2's frames, and decides whether their values hold ESA's offset of 1000.

Products have held it since January 2022, so that dark water can fall below zero. Many copies have
lost it again, and few say so.
"""

import re
from collections.abc import Sequence

import numpy as np

from edgeship.frames.deliveries import band_names
from edgeship.frames.deliveries.locations import DnOffset
from edgeship.frames.deliveries.safe import OFFSET_DN, offset_of_baseline
from edgeship.frames.radiometry import tone
from edgeship.frames.sources.source import FrameHeader, Rows
from edgeship.geometry import Floats

_FINEST_M = 8
_COARSEST_M = 12
# With the offset, the darkest band of the darkest water lies near 1000. Without, it lies near 200.
# The lower limit is for a product that is said to hold the offset.
_DARKEST_WITH_OFFSET_DN = 800
_DARKEST_IF_EXPECTED_DN = 500
_LOWEST_WITH_OFFSET_DN = 400


def is_sentinel_2(header: FrameHeader) -> bool:
    """Returns whether a frame has Sentinel-2's band names, or else its pixel size."""
    layers = band_names.described_layers(header.descriptions)
    if {*layers} >= {*band_names.RGB} and not band_names.are_generic_numbers(layers):
        return True
    size_m = header.pixel_size_m()
    return size_m is not None and _FINEST_M <= min(size_m) <= max(size_m) <= _COARSEST_M


def choose_offset(header: FrameHeader, rgb: Sequence[int], patches: Floats) -> DnOffset | None:
    """Returns the offset that the product or file states, or else that the `patches` suggest.

    It is None if the values are not digital numbers, or their declared units are not ESA's.
    """
    if header.dtype.itemsize == 1:
        return None
    stated = header.offset if header.dtype.kind != "f" else None
    if stated and stated.is_sure:
        return stated
    units = {(header.scales[n - 1] or 1, header.offsets[n - 1]) for n in rgb if header.scales}
    if units - {(1, 0)} and not stated:
        scale, added = units.pop()
        value = round(-added / scale)
        is_esas = not units and scale > 0 and (not added or value == OFFSET_DN)
        return DnOffset(value, "the file's scale and offset") if is_esas else None
    if not stated:
        for key, text in header.tags.items():
            if re.search("(?i)baseline|product|scene", key) and offset_of_baseline(text) == 0:
                return DnOffset(0, f"the {key} tag")
    if not len(patches) or tone.picture_stretch(patches):
        return None
    darkest, lowest = (tone.dark_level(patches, percent).min() for percent in (3, 0.2))
    if lowest < _LOWEST_WITH_OFFSET_DN:  # a little water, in a frame of bright land or cloud
        darkest = lowest
    if stated and darkest >= _DARKEST_IF_EXPECTED_DN:
        return stated
    is_held = darkest >= _DARKEST_WITH_OFFSET_DN
    return DnOffset(OFFSET_DN if is_held else 0, "its darkest pixels")


def without_offset(rows: Rows, offset_dn: int, nodata: float | None) -> Rows:
    """Subtracts the offset. Valid values stay at least 1, as ESA's did, since 0 is no data."""
    stored = rows.values
    values = np.maximum(stored, offset_dn + 1)
    values -= offset_dn
    if nodata or not stored.min(initial=1) > 0:
        is_blank = stored <= 0
        if nodata:
            is_blank |= stored == nodata
        np.copyto(values, stored, where=is_blank)
    return rows._replace(values=values)
