"""Finds the cloud mask that was delivered with a frame: Sentinel-2's SCL, or Planet's UDM2."""

from collections.abc import Callable
from contextlib import suppress
from urllib.parse import quote, urljoin

import numpy as np

from edgeship.console import say
from edgeship.errors import InputError
from edgeship.frames.deliveries import band_names, names
from edgeship.frames.deliveries.locations import Location
from edgeship.frames.sources.source import CloudMask, FrameHeader, Source

_UDM2_CLOUD_BAND = 6


def mask_paths(file_name: str) -> list[str]:
    """Returns the paths that a file's mask may have, relative to the file's folder."""
    return band_names.scl_paths(file_name) + names.udm2_names(file_name)


def mask_files(location: Location) -> list[Location]:
    """Returns the files that may be a frame's cloud mask, the likeliest first."""
    if product := location.product:
        if product.scl:
            return [product.scl]
        if not (product.bands and product.bands[0].path):
            return []
        location = product.bands[0]
    if location.is_http and "?" not in str(location.url):
        # A folder on a server cannot be listed, so only Earth Search's name is tried.
        paths = band_names.scl_paths(location.file_name)[:1]
        urls = (urljoin(str(location.url), f"./{quote(path)}") for path in paths)
        return [Location(url=url, stands_alone=True) for url in urls]
    return location.neighbours(mask_paths(location.file_name))


def find_cloud_mask(
    source: Source, location: Location, open_file: Callable[[Location], Source]
) -> CloudMask | None:
    """Opens a frame's cloud mask. Returns None unless one opens and covers the same ground."""
    layers = band_names.described_layers(source.header.descriptions)
    if band_names.SCL in layers and len(layers) > 1:
        return CloudMask("SCL", source, layers.index(band_names.SCL) + 1)
    for file in mask_files(location):
        with suppress(InputError):
            mask = open_file(file)
            count = len(mask.header.colours)
            if not _covers(mask.header, source.header):
                continue
            if names.is_mask(file.file_name) and count >= _UDM2_CLOUD_BAND:
                return CloudMask("UDM2", mask, _UDM2_CLOUD_BAND)
            if not names.is_mask(file.file_name) and count < 3:  # or it is a picture of the classes
                return CloudMask("SCL", mask, 1)
    if location.product and location.product.scl:
        listed = location.product.scl
        say(f"{location.name}: its mask {listed.name} cannot be used, so cloud is estimated.")
    return None


def _covers(mask: FrameHeader, frame: FrameHeader) -> bool:
    """Returns whether the corners of the two agree to within a pixel of the coarser."""
    mask_px, frame_px = (np.array([each.width_px, each.height_px]) for each in (mask, frame))
    slack_px = max(1.0, frame.width_px / mask.width_px) + 0.01
    if not (mask.georeference and frame.georeference and frame.georeference.is_transform):
        return abs(mask.height_px * frame.width_px / mask.width_px - frame.height_px) <= slack_px
    corners = frame.georeference.pixels_of(mask.georeference, mask_px)
    return corners is not None and np.abs(corners - [(0, 0), frame_px]).max() <= slack_px
