"""Opens a path, a URL or an array as a `Frame`."""

from collections.abc import Iterator
from contextlib import contextmanager
from os import PathLike
from pathlib import Path

import numpy as np

from edgeship.errors import InputError
from edgeship.frames.deliveries.listing import expand, needs_listing
from edgeship.frames.deliveries.locations import Location
from edgeship.frames.frame import Frame
from edgeship.frames.options import FrameOptions
from edgeship.frames.plan import ModelChoice
from edgeship.frames.sources.arrays import ArraySource
from edgeship.frames.sources.decoders import open_source
from edgeship.frames.sources.source import Values

FrameLike = str | Path | Location | Values


@contextmanager
def open_frame(
    frame: FrameLike,
    options: FrameOptions | None = None,
    model: ModelChoice | None = None,
    threads: int = 1,
) -> Iterator[Frame]:
    """Opens a frame, whose strips suit the `model`. With no model, it keeps its pixel size."""
    options = options or FrameOptions()
    if not isinstance(frame, str | PathLike | Location):
        yield Frame(ArraySource(np.asanyarray(frame), "The array"), None, options, model, threads)
        return
    location = frame if isinstance(frame, Location) else _only_frame(frame)
    with open_source(location, options.crs, threads) as source:
        yield Frame(source, location, options, model, threads)


def _only_frame(text: str | Path) -> Location:
    location = Location.parse(text)
    if not needs_listing(location):
        return location
    first, *others = expand(location)
    if others:
        raise InputError(f"{text} holds {len(others) + 1} frames. Name one, such as {first.name}.")
    return first
