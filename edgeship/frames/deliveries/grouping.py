"""Groups the files of one scene into one frame, by their names and index files alone."""

import os
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from dataclasses import replace
from pathlib import Path, PurePath
from typing import NamedTuple

from edgeship.frames.deliveries import names, products
from edgeship.frames.deliveries.indexes import parts_of, read_index
from edgeship.frames.deliveries.locations import Location


class PassedOver(NamedTuple):
    """A file that is not scanned, though a user might expect it to be."""

    name: str
    reason: str


def walk(
    top: Path, unlisted: Callable[[Path], None], skip: Collection[Path] = ()
) -> Iterator[tuple[Path, list[str]]]:
    """Yields each folder that is not hidden, with its sorted file names.

    Links are followed, but no folder is visited twice. `unlisted` is called for each folder that
    cannot be listed.
    """
    seen = set(skip)
    tree = os.walk(top, onerror=lambda error: unlisted(Path(error.filename)), followlinks=True)
    for folder, subfolders, files in tree:
        if (real := Path(folder).resolve()) in seen:
            subfolders.clear()
            continue
        seen.add(real)
        subfolders[:] = sorted(name for name in subfolders if not names.is_hidden(PurePath(name)))
        yield Path(folder), sorted(files)


def select_frame_files(files: Iterable[Location]) -> tuple[list[Location], list[PassedOver]]:
    """Keeps the images, indexes, products and zips among the files found in a folder or zip."""
    kept = []
    passed_over = []
    shown = (file for file in files if not names.is_hidden(PurePath(file.member or file.file_name)))
    for file in products.gather(shown):
        name = PurePath(file.file_name)
        if file.product or _is_vendors_index(file):
            kept.append(file)
        elif names.is_companion(name.name) or _is_infrared_twin(file):
            continue
        elif not (names.is_image(name) or names.is_zip(name)):
            passed_over.append(PassedOver(file.name, "its ending is not that of a known format"))
        elif names.is_likely_preview(name.name):
            passed_over.append(PassedOver(file.name, "its name is that of a preview"))
        else:
            kept.append(file)
    return kept, passed_over


def group(files: Sequence[Location]) -> tuple[list[Location], list[PassedOver]]:
    """Replaces images with the index that lists them, and tiles with their scene."""
    files, passed_over = _without_indexed(files)
    scenes = defaultdict[Location, list[Location]](list)
    for file in files:
        if file.path and not (file.image or file.product) and names.tile_number(file.file_name):
            scenes[file.beside(names.scene_name(file.file_name))].append(file)
        else:
            scenes[file].append(file)
    frames = [
        replace(scene, tiles=tuple(tiles)) if len(tiles) > 1 else tiles[0]
        for scene, tiles in scenes.items()
    ]
    return frames, passed_over


def _is_vendors_index(file: Location) -> bool:
    name = file.file_name
    if not names.is_index(name) or name.lower().endswith(".vrt"):
        return False
    if name.lower().endswith(".til") and not file.neighbours(names.imd_names(name)):
        return False  # GDAL needs both
    return bool(read_index(file).images)


def _is_infrared_twin(file: Location) -> bool:
    """Returns whether this is Pléiades Neo's file of infrared, red edge and deep blue.

    That file lies beside the one with red, green and blue.
    """
    name = file.file_name
    return "_NED_" in name and bool(file.neighbours([name.replace("_NED_", "_RGB_")]))


def _without_indexed(files: Sequence[Location]) -> tuple[list[Location], list[PassedOver]]:
    """Leaves out the files that an index lists, and the indexes that add nothing."""
    indexes = {file: index for file in files if (index := read_index(file)).images}
    if not indexes:
        return list(files), []
    # An index of a product's bands shows all that the product does.
    products_of = {_identity(band): file for file in files for band in _bands(file)}
    present = {_identity(file) for file in files} | products_of.keys()
    shown: dict[Location, set[str]] = {}
    for file in indexes:
        parts = (part for part in parts_of(file)[1:] if _may_hold_pixels(part.file_name))
        shown[file] = set(map(_identity, parts))

    covered: set[str] = set()
    dropped = set()
    passed_over = []
    for file in sorted(indexes, key=lambda file: (-len(shown[file]), _is_vrt(file))):
        if _identity(file) in covered:
            continue
        is_needless = indexes[file].is_view and shown[file] <= present
        if is_needless or (shown[file] and shown[file] <= covered):
            dropped.add(file)
            passed_over.append(PassedOver(file.name, "the files that it refers to are scanned"))
        elif not indexes[file].is_view:
            covered |= shown[file]
    dropped |= {file for band, file in products_of.items() if band in covered}
    kept = [file for file in files if file not in dropped and _identity(file) not in covered]
    return kept, passed_over


def _bands(file: Location) -> Sequence[Location]:
    return file.product.bands if file.product else ()


def _may_hold_pixels(name: str) -> bool:
    return names.is_index(name) or not names.is_companion(name)


def _is_vrt(file: Location) -> bool:
    return file.file_name.lower().endswith(".vrt")


def _identity(file: Location) -> str:
    return file.url or os.path.realpath(file.name)
