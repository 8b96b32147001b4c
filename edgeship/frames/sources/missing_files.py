"""Finds the parts of a VRT, a DIMAP or a TIL whose files cannot be opened.

They have to be found beforehand. GDAL complains of such a file only once, and from then on gives
black for it, even in other datasets of the same process.
"""

import posixpath
from functools import cache
from typing import Any, NamedTuple
from xml.etree import ElementTree

import rasterio

from edgeship.frames import gdal
from edgeship.frames.deliveries.indexes import read_index, vrt_sources
from edgeship.frames.deliveries.locations import Location
from edgeship.frames.regions import Region

_DEEPEST_NESTING = 4


class UnreadableRegion(NamedTuple):
    """A region of a frame that is known to be unreadable, and why."""

    region: Region
    cause: str


def find_missing_files(dataset: Any, location: Location) -> list[UnreadableRegion]:
    """Returns the regions of an index's frame whose files cannot be opened, each with its cause."""
    if dataset.driver == "VRT":
        return _unreadable_in_vrt(dataset, depth=0)
    index = read_index(location)
    whole = Region(0, dataset.height, 0, dataset.width)
    causes = (_open_failure(str(image.path and image.path.absolute()), 0) for image in index.images)
    regions = index.regions or [whole] * len(index.images)
    return [
        UnreadableRegion(region, cause)
        for region, cause in zip(regions, causes, strict=True)
        if cause
    ]


def _unreadable_in_vrt(dataset: Any, depth: int) -> list[UnreadableRegion]:
    root = ElementTree.fromstring(dataset.tags(ns="xml:VRT")["xml:VRT"])
    failure = cache(_open_failure)
    unreadable = []
    for source in vrt_sources(root):
        folder = posixpath.dirname(dataset.name) if source.is_relative else ""
        if cause := failure(posixpath.join(folder, source.path), depth):
            unreadable.append(UnreadableRegion(source.region, cause))
    return list(dict.fromkeys(unreadable))


def _open_failure(path: str, depth: int) -> str | None:
    """Returns why a file, or one that it refers to, cannot be opened, or None if all can."""
    with gdal.calling():
        try:
            with rasterio.DatasetReader(path) as dataset:
                is_nested = dataset.driver == "VRT" and depth < _DEEPEST_NESTING
                unreadable = _unreadable_in_vrt(dataset, depth + 1) if is_nested else []
        except gdal.GDAL_ERRORS as error:
            name = posixpath.basename(path.partition("?")[0])
            return f"{name} {'is missing' if 'No such file' in str(error) else 'cannot be opened'}"
    return unreadable[0].cause if unreadable else None
