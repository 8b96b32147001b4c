"""Chooses and opens the source that decodes a location."""

import re
import struct
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import IO

from edgeship.background import in_background, wait_for_result
from edgeship.errors import InputError
from edgeship.forks import no_fork
from edgeship.frames.deliveries import band_names, names, safe
from edgeship.frames.deliveries.archives import READ_ERRORS
from edgeship.frames.deliveries.grouping import PassedOver
from edgeship.frames.deliveries.indexes import parts_of
from edgeship.frames.deliveries.locations import Location, Product
from edgeship.frames.sources.band_files import open_product
from edgeship.frames.sources.cloud_masks import find_cloud_mask
from edgeship.frames.sources.mosaics import MisfitError, MosaicSource
from edgeship.frames.sources.png_jpeg import PictureSource, is_8_bit_picture, upright_tiff
from edgeship.frames.sources.source import Source
from edgeship.storage import scratch_folder

_PAGED_SUFFIXES = (".tif", ".tiff", ".ntf", ".nitf", ".nsif")
_IMD_TIME = re.compile(rb"(?:firstLineTime|earliestAcqTime)\s*=\s*\"?([\dT:.Z-]+)")


@contextmanager
def open_source(location: Location, crs: str | None = None, threads: int = 1) -> Iterator[Source]:
    """Opens a frame's source, with its cloud mask if it was delivered with one."""
    if names.is_mask(location.file_name):
        raise mask_error(location.name)
    with ExitStack() as stack:
        open_file = partial(_open_file, crs=crs, threads=threads, stack=stack)
        if location.product:
            source = open_product(location, open_file, threads)
        else:
            source = open_file(location)
            parts = band_names.band_file(location.file_name)
            if parts and parts.is_surely_sentinel_2:
                source.header = replace(
                    source.header,
                    acquired=safe.read_time(location),
                    offset=safe.read_offset(location),
                )
        source.cloud_mask = find_cloud_mask(source, location, open_file)
        yield source


def list_images(location: Location) -> tuple[list[Location], list[PassedOver]]:
    """Returns a frame for each page of a TIFF or segment of a NITF, or else the file itself."""
    if product := location.product:
        frames = list(product.files) if _is_wrong_guess(product) else [location]
        return frames, []
    if location.tiles and not location.member:
        try:
            with open_source(location):
                pass
        except MisfitError:
            return list(location.tiles), []
        except InputError:
            pass  # it fails with its cause when it is scanned
    is_paged = location.file_name.lower().endswith(_PAGED_SUFFIXES)
    if location.path and is_paged and not (location.image or location.tiles):
        # A file that cannot be read fails with its cause when it is scanned.
        with suppress(InputError, struct.error, *READ_ERRORS), ExitStack() as stack:
            _refuse_special_file(location, location.name)
            if not _may_hold_several(stack.enter_context(location.open())):
                return [location], []
            with no_fork():
                from edgeship.frames.sources.rasters import image_numbers
            local = location
            if location.member:
                local = _unpack(location, stack.enter_context(scratch_folder()))
            frame_numbers, other_numbers = image_numbers(local)
            passed_over = [
                PassedOver(replace(location, image=n).name, "it is a thumbnail or a cloud mask")
                for n in other_numbers
            ]
            if frame_numbers in ([], [1]):
                return [location], passed_over
            return [replace(location, image=n) for n in frame_numbers], passed_over
    return [location], []


def mask_error(name: str) -> InputError:
    """Returns the error for a usable-data mask that was given in place of its frame."""
    return InputError(f"{name} is a usable-data mask, not a scene. Give the image beside it.")


def _is_wrong_guess(product: Product) -> bool:
    """Returns whether files named like bands, as `site_B02.tif` is, are pictures of their own."""
    files = product.bands or product.files
    if product.is_guessed and files:
        with suppress(InputError), open_source(files[0]) as source:
            return len(source.header.colours) >= 3
    return False


def _open_file(location: Location, crs: str | None, threads: int, stack: ExitStack) -> Source:
    """Opens one file, which the `stack` closes.

    A file in a zip is unpacked first, which checks its CRC and lets it be read in any order.
    """
    name = location.name
    if location.url:
        folder = stack.enter_context(scratch_folder())
        source = wait_for_result(
            in_background(partial(_open_remote, location, folder, crs, threads))
        )
    else:
        if location.member:
            location = _unpack(location, stack.enter_context(scratch_folder()))
        source = _open_local(location, name, crs, threads, stack)
    stack.callback(source.close)
    return source


def _open_local(
    location: Location, name: str, crs: str | None, threads: int, stack: ExitStack | None = None
) -> Source:
    """Opens a local file. GDAL stays configured on this thread for as long as `stack` is open."""
    if location.tiles:

        def open_tile(tile: Location) -> Source:
            return _open_local(
                tile, name.removesuffix(location.file_name) + tile.file_name, crs, threads
            )

        return MosaicSource(location.tiles, name, open_tile)
    # Chosen by content, since endings are often wrong.
    with ExitStack() as files:
        with _reading(name):
            _refuse_special_file(location, name)
            file = files.enter_context(location.open())
            start = file.read(32)
        _refuse_by_content(start, name)
        if is_8_bit_picture(start):
            picture = PictureSource(file, location, name, crs)
            files.pop_all()
            return picture
    with no_fork():  # GDAL takes a tenth of a second to load
        from edgeship.frames import gdal
        from edgeship.frames.sources.rasters import RasterSource

    if stack:
        stack.enter_context(gdal.configured())
    source: Source = RasterSource(location, name, crs, threads)
    if source.header.format == "GTiff" and not source.header.georeference:
        source = upright_tiff(source, location, name)
    if names.tile_number(location.file_name):
        source.header = replace(source.header, tags={**source.header.tags, **_imd_tags(location)})
    return source


def _open_remote(location: Location, folder: Path, crs: str | None, threads: int) -> Source:
    """Opens a URL, after downloading it into `folder` if GDAL cannot safely read it in place."""
    name = location.name
    if name.endswith("/") or names.is_zip(Path(location.file_name)):
        raise InputError(
            f"{name} is a remote folder or zip, which cannot be listed. "
            "Name the file of a frame, or download it."
        )
    with no_fork():
        from edgeship.frames.sources import downloads, rasters

    if location.is_http and downloads.must_download(location):
        path = downloads.download(location, folder)
    else:
        raster = rasters.RasterSource(location, name, crs, threads)
        place = raster.header.georeference
        if location.is_http:
            # GDAL takes a world file that it cannot fetch, or parse, for none.
            if (place and place.crs) or not downloads.fetch_world_file(location, folder):
                return raster
            raster.close()
            path = downloads.download(location, folder)
        elif raster.header.format == "JPEG":  # GDAL would not notice all damage
            raster.close()
            path = folder / location.file_name
            rasters.copy_files(location, path)
        else:
            return raster
    return _open_local(Location(path, image=location.image), name, crs, threads)


def _unpack(location: Location, folder: Path) -> Location:
    """Unpacks all that a frame needs from its zip into the folder, and returns its new location."""

    def moved(member: Location) -> Location:
        tiles = tuple(map(moved, member.tiles))
        return Location(folder / str(member.member), image=member.image, tiles=tiles)

    with _reading(location.name):
        own = location.tiles or [replace(location, image=None)]
        for part in parts_of(location):
            if not part.member:
                continue
            try:
                member = part.zip_member()
            except FileNotFoundError:
                if part in own:
                    raise
                continue  # an index lists a tile that the zip lacks, so that part is unreadable
            path = folder / part.member
            path.parent.mkdir(parents=True, exist_ok=True)
            with path.open("wb") as file:
                member.unpack(file)
    return moved(location)


def _refuse_by_content(start: bytes, name: str) -> None:
    if not start:
        raise InputError(f"{name} is empty. Copy or download it again.")
    if start.startswith(b"PK"):
        raise InputError(f"{name} is a zip that is truncated, nested too deep, or not named .zip.")


def _refuse_special_file(location: Location, name: str) -> None:
    if location.path and not location.path.is_file():
        if location.path.is_dir():
            raise InputError(f"{name} cannot be listed. Check the folder's permissions.")
        if location.path.exists():
            raise InputError(f"{name} is not a regular file. Save the frame to one first.")


@contextmanager
def _reading(name: str) -> Iterator[None]:
    try:
        yield
    except FileNotFoundError as error:
        raise InputError(f"{name} does not exist. Check the path.") from error
    except READ_ERRORS as error:
        cause = getattr(error, "strerror", None)
        if not cause and isinstance(error, RuntimeError):
            cause = error
        if cause:
            raise InputError(f"{name} cannot be read: {cause}.") from error
        raise InputError(
            f"{name} is truncated or damaged in its zip ({error}). Copy or download that again."
        ) from error


def _may_hold_several(file: IO[bytes]) -> bool:
    """Returns whether a TIFF or NITF may hold several images.

    It reads only a few bytes, since asking GDAL would take longer than scanning a small frame.
    """
    start = file.read(16)
    if start.startswith((b"NITF", b"NSIF")):
        return True
    order = "<" if start.startswith(b"II") else ">"
    if struct.unpack_from(f"{order}H", start, 2) == (43,):  # BigTIFF
        offset = struct.Struct(f"{order}Q")
        count = struct.Struct(f"{order}Q")
        entry_bytes = 20
    else:
        offset = struct.Struct(f"{order}I")
        count = struct.Struct(f"{order}H")
        entry_bytes = 12
    file.seek(*offset.unpack_from(start, offset.size))
    (entries,) = count.unpack(file.read(count.size))
    file.seek(min(entries, 1 << 16) * entry_bytes, 1)
    return offset.unpack(file.read(offset.size)) != (0,)


def _imd_tags(location: Location) -> dict[str, str]:
    """Returns the time in Maxar's metadata as a tag. GDAL does not find it from a tile's name."""
    for imd in location.neighbours(names.imd_names(location.file_name)):
        with suppress(OSError), imd.open() as file:
            if found := _IMD_TIME.search(file.read(1 << 20)):
                return {"IMD_FIRST_LINE_TIME": found[1].decode()}
    return {}
