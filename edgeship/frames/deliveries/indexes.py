"""Reads index files, which join several images into one frame: VRT, Airbus DIMAP, Maxar TIL."""

import math
import re
from collections.abc import Sequence
from contextlib import suppress
from typing import NamedTuple
from xml.etree import ElementTree

import numpy as np

from edgeship.frames.deliveries import names, safe
from edgeship.frames.deliveries.archives import READ_ERRORS
from edgeship.frames.deliveries.locations import Location
from edgeship.frames.regions import Region

_LARGEST_BYTES = 64_000_000
_DEEPEST_NESTING = 4
_MOST_OVERLAP = 0.25
_REMOTE = re.compile(r"/vsi|\w+://")


class IndexContents(NamedTuple):
    """The contents of an index file.

    images: the files that it lists. They may be indexes themselves, and need not exist.
    metadata: other files that it lists, such as RPCs.
    regions: where a DIMAP or a TIL puts each image, if it says.
    is_view: whether a VRT shows less than its images do, as it crops, scales or covers them.
    is_remote: whether a VRT also lists images on a server, which are not among `images`.
    """

    images: list[Location]
    metadata: Sequence[Location] = ()
    regions: Sequence[Region] = ()
    is_view: bool = False
    is_remote: bool = False


class VrtSource(NamedTuple):
    """One source of a VRT. `is_whole` says that all of its file is shown, pixel for pixel."""

    path: str
    is_relative: bool
    region: Region
    is_whole: bool


def read_index(location: Location) -> IndexContents:
    """Reads an index. The result is empty for any other file, or if parsing fails."""
    if location.path and names.is_index(location.file_name):
        with suppress(*READ_ERRORS, ElementTree.ParseError):
            return _parse_index(location)
    return IndexContents([])


def parts_of(location: Location, depth: int = 0) -> list[Location]:
    """Returns every file that reading a frame may need, its own first. Some may not exist."""
    if product := location.product:
        local = [file for file in (*product.bands, product.scl) if file and file.path]
        parts = [part for file in local for part in parts_of(file)]
        if local:
            parts += safe.metadata_files(local[0])
        if product.is_guessed or not local:
            parts += product.files
        if product.is_item and location.path:
            parts.insert(0, Location(location.path, location.member))
        return parts
    if location.tiles:
        return list(dict.fromkeys(part for tile in location.tiles for part in parts_of(tile)))
    own = Location(location.path, location.member)
    parts = [own, *own.neighbours(names.sidecar_names(own.file_name))]
    if depth < _DEEPEST_NESTING:
        index = read_index(own)
        parts += index.metadata
        parts += [part for image in index.images for part in parts_of(image, depth + 1)]
    return list(dict.fromkeys(parts))


def vrt_sources(
    element: ElementTree.Element, band: ElementTree.Element | None = None
) -> list[VrtSource]:
    """Returns the sources of a whole VRT, or of one of its bands."""
    width, height = (int(element.get(f"raster{axis}Size", 0)) for axis in "XY")
    sources = []
    for source in (element if band is None else band).iterfind(".//SourceFilename/.."):
        file = source.find("SourceFilename")
        stored = source.find("SourceProperties")
        if file is None or source.tag in ("VRTRasterBand", "Overview"):  # raw bytes, or a preview
            continue
        x, y, across, down = _rectangle(source.find("DstRect")) or (0, 0, width, height)
        taken = _rectangle(source.find("SrcRect")) or (0, 0, across, down)
        size = (
            taken[2:] if stored is None else [float(stored.get(f"Raster{a}Size", 0)) for a in "XY"]
        )
        is_whole = np.allclose([*taken, across, down], [0, 0, *size, *size], atol=1)
        region = Region(math.floor(y), math.ceil(y + down), math.floor(x), math.ceil(x + across))
        path = (file.text or "").strip()
        sources.append(VrtSource(path, file.get("relativeToVRT") == "1", region, bool(is_whole)))
    return sources


def _parse_index(location: Location) -> IndexContents:
    assert location.path is not None
    if not (location.member or location.path.is_file()):
        raise ValueError("not a regular file")
    with location.open() as file:
        content = file.read(_LARGEST_BYTES)
    if location.file_name.lower().endswith(".til"):
        return _parse_til(location, content.decode("utf-8-sig", "replace"))
    root = ElementTree.fromstring(content)
    return _parse_vrt(location, root) if root.tag == "VRTDataset" else _parse_dimap(location, root)


def _parse_til(location: Location, text: str) -> IndexContents:
    tiles = _local_files(location, re.findall(r'(?i)\bfilename\s*=\s*"([^"]+)"', text))

    def offsets(corner: str, added: int = 0) -> list[int]:
        return [int(n) + added for n in re.findall(rf"{corner}Offset\s*=\s*(\d+)", text)]

    # A TIL's lower right corner is the last pixel, and a region ends one past that.
    edges = [offsets("ULRow"), offsets("LRRow", 1), offsets("ULCol"), offsets("LRCol", 1)]
    is_complete = all(len(edge) == len(tiles) for edge in edges)
    return IndexContents(tiles, regions=list(map(Region, *edges)) if is_complete else ())


def _parse_vrt(location: Location, root: ElementTree.Element) -> IndexContents:
    sources = vrt_sources(root)
    warped = [node.text or "" for node in root.iter("SourceDataset")]
    paths = [*(source.path for source in sources), *warped]
    first_band = vrt_sources(root, root.find("VRTRasterBand"))
    is_view = bool(warped) or not all(source.is_whole for source in sources)
    is_view = is_view or _overlap_much([source.region for source in first_band])
    is_remote = any(_REMOTE.match(path.strip()) for path in paths)
    return IndexContents(_local_files(location, paths), is_view=is_view, is_remote=is_remote)


def _parse_dimap(location: Location, root: ElementTree.Element) -> IndexContents:
    images, components = (
        _local_files(location, [node.get("href", "") for node in root.iter(tag)])
        for tag in ("DATA_FILE_PATH", "COMPONENT_PATH")
    )
    regions = []
    if (size := root.find(".//NTILES_SIZE")) is not None:
        rows, columns = int(size.get("nrows", 0)), int(size.get("ncols", 0))
        for tile in root.iterfind(".//DATA_FILE_PATH/.."):
            row = int(tile.get("tile_R", 1))
            column = int(tile.get("tile_C", 1))
            regions.append(
                Region((row - 1) * rows, row * rows, (column - 1) * columns, column * columns)
            )
    rpcs = [part for part in components if part.file_name.startswith("RPC_")]
    return IndexContents(images, rpcs, regions if len(regions) == len(images) else ())


def _local_files(index: Location, paths: Sequence[str]) -> list[Location]:
    """Returns the local files among the paths that an index lists, each once."""
    cleaned = (path.strip().replace("\\", "/") for path in paths)
    local = (path for path in cleaned if path and not _REMOTE.match(path))
    return [index.beside(path) for path in dict.fromkeys(local)]


def _rectangle(element: ElementTree.Element | None) -> tuple[float, ...] | None:
    if element is None:
        return None
    return tuple(float(element.get(name, 0)) for name in ("xOff", "yOff", "xSize", "ySize"))


def _overlap_much(regions: Sequence[Region]) -> bool:
    """Returns whether a later region covers much of an earlier one."""
    top, bottom, left, right = np.array(regions, float).reshape(-1, 4).T
    for n, region in enumerate(regions):
        rows = np.minimum(bottom[:n], region.bottom) - np.maximum(top[:n], region.top)
        columns = np.minimum(right[:n], region.right) - np.maximum(left[:n], region.left)
        areas = (bottom[:n] - top[:n]) * (right[:n] - left[:n])
        if (rows.clip(0) * columns.clip(0) > _MOST_OVERLAP * areas).any():
            return True
    return False
