"""From a path, a URL or an array to a `Frame`."""

import zipfile
import zlib
from collections.abc import Iterator
from contextlib import closing, contextmanager
from os import PathLike
from pathlib import Path

import numpy as np

from edgeship.errors import InputError
from edgeship.frames.arrays import ArraySource
from edgeship.frames.bands import mask_error
from edgeship.frames.frame import Frame
from edgeship.frames.locations import Location, expand
from edgeship.frames.options import FrameOptions
from edgeship.frames.pictures import PictureSource, is_8_bit_picture, upright_tiff
from edgeship.frames.source import Source, Values

FrameLike = str | Path | Location | Values


@contextmanager
def open_frame(
    frame: FrameLike,
    options: FrameOptions | None = None,
    model_m: float | None = None,
    threads: int = 1,
) -> Iterator[Frame]:
    """`model_m` is the pixel size to resample to; without it, the frame keeps its own."""
    options = options or FrameOptions()
    if isinstance(frame, str | PathLike | Location):
        location = frame if isinstance(frame, Location) else _only_frame(frame)
        name, file_name = location.name, location.file_name
        source = _decoder(location, options, threads)
    else:
        name, file_name = "array", ""
        source = ArraySource(np.asanyarray(frame), "The array")
    with closing(source):
        yield Frame(source, name, file_name, options, model_m, threads)


def _only_frame(text: str | Path) -> Location:
    first, *others = expand(text)
    if others:
        raise InputError(f"{text} holds {len(others) + 1} frames. Name one, such as {first.name}.")
    return first


def _decoder(location: Location, options: FrameOptions, threads: int) -> Source:
    """Chosen by content, since endings are often wrong."""
    if location.is_mask:
        raise mask_error(location.name)
    if not location.url and is_8_bit_picture(_first_bytes(location)):
        sidecars = location.siblings().keys() - {".prj"}
        if ".msk" not in sidecars:
            return PictureSource(location, options.crs, has_sidecars=bool(sidecars))
    from edgeship.frames.rasters import RasterSource  # GDAL takes a tenth of a second to load

    raster = RasterSource(location, options.crs, threads)
    if raster.header.format == "GTiff" and not (raster.header.georeference or location.url):
        return upright_tiff(raster, location)
    return raster


def _first_bytes(location: Location) -> bytes:
    try:
        if location.path and location.path.is_dir():
            raise InputError(f"{location.name} cannot be listed. Check the folder's permissions.")
        if location.path and location.path.exists() and not location.path.is_file():
            raise InputError(f"{location.name} is not a regular file. Save the frame to one first.")
        with location.open() as file:
            start = file.read(32)
    except FileNotFoundError as error:
        raise InputError(f"{location.name} does not exist. Check the path.") from error
    except (OSError, RuntimeError, zipfile.BadZipFile, zlib.error) as error:
        cause = getattr(error, "strerror", None) or error
        raise InputError(f"{location.name} cannot be read: {cause}.") from error
    if not start:
        raise InputError(f"{location.name} is empty. Copy or download it again.")
    if start.startswith(b"PK"):
        raise InputError(f"{location.name} is a zip that is truncated, or not named .zip.")
    return start
