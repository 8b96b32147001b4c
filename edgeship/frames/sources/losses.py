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
from edgeship.frames.regions import Window

_DEEPEST = 4


class Loss(NamedTuple):
    """A region of a frame that is known to be unreadable, and why."""

    window: Window
    cause: str


def find_losses(dataset: Any, location: Location) -> list[Loss]:
    if dataset.driver == "VRT":
        return _vrt_losses(dataset, depth=0)
    index = read_index(location)
    whole = Window(0, dataset.height, 0, dataset.width)
    causes = (_failure(str(image.path and image.path.absolute()), 0) for image in index.images)
    windows = index.windows or [whole] * len(index.images)
    return [Loss(window, cause) for window, cause in zip(windows, causes, strict=True) if cause]


def _vrt_losses(dataset: Any, depth: int) -> list[Loss]:
    root = ElementTree.fromstring(dataset.tags(ns="xml:VRT")["xml:VRT"])
    failure = cache(_failure)
    losses = []
    for source in vrt_sources(root):
        folder = posixpath.dirname(dataset.name) if source.is_relative else ""
        if cause := failure(posixpath.join(folder, source.path), depth):
            losses.append(Loss(source.window, cause))
    return list(dict.fromkeys(losses))


def _failure(path: str, depth: int) -> str | None:
    """Returns why a file, or one that it refers to, cannot be opened, or None if all can."""
    with gdal.calling():
        try:
            with rasterio.DatasetReader(path) as dataset:
                is_nested = dataset.driver == "VRT" and depth < _DEEPEST
                losses = _vrt_losses(dataset, depth + 1) if is_nested else []
        except gdal.GDAL_ERRORS as error:
            name = posixpath.basename(path.partition("?")[0])
            return f"{name} {'is missing' if 'No such file' in str(error) else 'cannot be opened'}"
    return losses[0].cause if losses else None
