"""The files that an index, such as a VRT, an Airbus DIMAP or a Maxar TIL, makes one frame of."""

import re
from typing import NamedTuple
from xml.etree import ElementTree

from edgeship.frames.deliveries import names
from edgeship.frames.deliveries.archives import READ_ERRORS
from edgeship.frames.deliveries.locations import Location

_LARGEST_BYTES = 64_000_000
_DEEPEST = 4


class Index(NamedTuple):
    """`images` may be indexes in turn, and need not exist. `is_crop` if it shows only a part.

    `first_corner_px` is where a TIL puts its first image.
    """

    images: list[Location]
    metadata: list[Location]
    is_crop: bool = False
    first_corner_px: tuple[int, int] = (0, 0)


def read_index(location: Location) -> Index:
    """Any other file, and an index that cannot be parsed, lists nothing."""
    if location.path and names.is_index(location.file_name):
        try:
            return _parsed(location)
        except (*READ_ERRORS, ElementTree.ParseError):
            pass
    return Index([], [])


def parts_of(location: Location, depth: int = 0) -> list[Location]:
    """Every file that reading a frame may take, its own first. Listed ones need not exist."""
    if location.tiles:
        return list(dict.fromkeys(part for tile in location.tiles for part in parts_of(tile)))
    own = Location(location.path, location.member)
    parts = [own, *own.neighbours(names.sidecar_names(own.file_name))]
    if depth < _DEEPEST:
        index = read_index(own)
        parts += index.metadata
        parts += [part for image in index.images for part in parts_of(image, depth + 1)]
    return list(dict.fromkeys(parts))


def _parsed(location: Location) -> Index:
    assert location.path is not None
    if not (location.member or location.path.is_file()):
        raise ValueError("not a regular file")
    with location.open() as file:
        content = file.read(_LARGEST_BYTES)

    def located(paths: list[str]) -> list[Location]:
        cleaned = (path.strip().replace("\\", "/") for path in paths)
        local = (path for path in cleaned if path and not re.match(r"/vsi|\w+://", path))
        return [location.beside(path) for path in dict.fromkeys(local)]

    if location.file_name.lower().endswith(".til"):
        text = content.decode("utf-8-sig", "replace")
        tiles = located(re.findall(r'(?i)\bfilename\s*=\s*"([^"]+)"', text))
        offsets = (re.search(rf"UL{axis}Offset\s*=\s*(\d+)", text) for axis in ("Col", "Row"))
        left, top = (int(found[1]) if found else 0 for found in offsets)
        return Index(tiles, [], first_corner_px=(left, top))
    root = ElementTree.fromstring(content)
    if root.tag == "VRTDataset":
        sources = [*root.iter("SourceFilename"), *root.iter("SourceDataset")]
        return Index(located([source.text or "" for source in sources]), [], _is_crop(root))
    images, components = (
        located([node.get("href", "") for node in root.iter(tag)])
        for tag in ("DATA_FILE_PATH", "COMPONENT_PATH")
    )
    return Index(images, [part for part in components if part.file_name.startswith("RPC_")])


def _is_crop(vrt: ElementTree.Element) -> bool:
    for source in vrt.iterfind(".//SrcRect/.."):
        window, whole = source.find("SrcRect"), source.find("SourceProperties")
        assert window is not None
        for axis in "xy":
            size = float(whole.get(f"Raster{axis.upper()}Size", 0)) if whole is not None else 0
            start, length = (float(window.get(axis + name, 0)) for name in ("Off", "Size"))
            if start >= 1 or start + length <= size - 1:
                return True
    return False
