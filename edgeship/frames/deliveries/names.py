"""Tells a file's role in a delivery from its name, and the names of its sidecars."""

import re
from pathlib import PurePath

IMAGE_SUFFIXES = {
    ".png", ".jpg", ".jpeg", ".jpe", ".jfif", ".tif", ".tiff", ".gtiff", ".jp2", ".j2k", ".jpx",
    ".ntf", ".nitf", ".nsif", ".vrt", ".webp", ".bmp",
}  # fmt: skip
# Metadata, licences, outlines, overviews and reports, none of which is a frame.
_COMPANION_SUFFIXES = {
    ".att", ".aux", ".cpg", ".css", ".csv", ".dbf", ".dim", ".eph", ".geo", ".geojson", ".gml",
    ".gpkg", ".htm", ".html", ".imd", ".json", ".kml", ".kmz", ".man", ".md", ".md5", ".msk",
    ".ovr", ".pdf", ".prj", ".rpb", ".rpc", ".rrd", ".sha256", ".shp", ".shx", ".ste", ".til",
    ".txt", ".wld", ".xml", ".xsd", ".xsl",
}  # fmt: skip
_ITEM_SUFFIXES = (".json", ".geojson", ".ndjson", ".jsonl")
_SYSTEM_FILES = {"thumbs.db", "desktop.ini"}

_MASK = re.compile(r"(^|[_.-])udm2?([_.-]|$)", re.IGNORECASE)
# As Airbus, Maxar and Planet name them. Any other preview is only a guess.
_VENDORS_PREVIEW = re.compile(
    r"((PREVIEW|ICON)_(PHR|SPOT|PNEO).*|PREVIEW|ICON|LOGO|.*-(BROWSE|LAYOUT)|.*_thumb)"
    r"\.(?i:jpe?g|png)"
)
_LIKELY_PREVIEW = re.compile(
    r"^(PREVIEW|ICON)_|^(?i:preview_|logo\.)"
    r"|(?i:(^|[_.-])(browse|preview|quicklook|thumb|thumbnail)\.\w+$)"
)
# 20200101_101010_1003_3B_AnalyticMS_SR_clip.tif, or composite.tif
_PLANET_NAME = re.compile(
    r"(?P<stem>(?P<scene>.+?)(?:(?P<product>_(?:analytic|visual|bgrn|pan)[a-z]*).*?)?)"
    r"(?P<tools>(?:_clip|_reproject|_file_format)*)(?P<ending>\.(?:tiff?|ntf))",
    re.IGNORECASE,
)
_TILE = re.compile(r"(?<=[_-])R(\d{1,3})C(\d{1,3})(?=[_.-].*(tiff?|jp2|ni?tf)$)", re.IGNORECASE)
_INDEX = re.compile(r"DIM_.*\.XML|.*\.(DIM|TIL|VRT)", re.IGNORECASE)


def is_hidden(path: PurePath) -> bool:
    """Returns whether this is a file that copying tools or systems leave beside real ones."""
    in_hiding = any(part.startswith((".", "__MACOSX")) for part in path.parts)
    return in_hiding or path.name.lower() in _SYSTEM_FILES


def is_image(path: PurePath) -> bool:
    return path.suffix.lower() in IMAGE_SUFFIXES and not is_hidden(path)


def is_zip(path: PurePath) -> bool:
    return path.suffix.lower() == ".zip" and not path.name.startswith(".")


def is_index(name: str) -> bool:
    """Returns whether the file may list the images of one frame: a VRT, a DIMAP or a TIL."""
    return bool(_INDEX.fullmatch(name))


def may_list_items(name: str) -> bool:
    """Returns whether the file may hold STAC items."""
    return name.lower().endswith(_ITEM_SUFFIXES)


def holds_own_pixels(name: str) -> bool:
    """Returns whether the name rules out an index file, such as a VRT, which lists other files."""
    return not name.lower().endswith(("vrt", "xml", "dim", "til"))


def is_mask(name: str) -> bool:
    """Returns whether the file is one of Planet's usable-data masks."""
    return bool(_MASK.search(name))


def is_likely_preview(name: str) -> bool:
    return bool(_LIKELY_PREVIEW.search(name))


def is_companion(name: str) -> bool:
    """Returns whether the file is surely not a frame, but is of a kind delivered with frames."""
    suffix = PurePath(name).suffix.lower()
    if suffix in IMAGE_SUFFIXES:
        return is_mask(name) or bool(_VENDORS_PREVIEW.fullmatch(name))
    return suffix in _COMPANION_SUFFIXES or suffix in _WORLD_SUFFIXES


def tile_number(name: str) -> tuple[int, int] | None:
    """Returns the row and column in a name such as `scene_R1C2.tif`."""
    found = _TILE.search(name)
    return (int(found[1]), int(found[2])) if found else None


def scene_name(tile_name: str) -> str:
    """Returns the name that all tiles of a scene share, such as `scene_RnCn.tif`."""
    return _TILE.sub("RnCn", tile_name, count=1)


def world_file_names(name: str) -> list[str]:
    """Returns the possible names of an image's world file, the most usual first."""
    stem, suffix = _split(name)
    endings = _world_suffixes(suffix.lower())
    return [stem + cased for ending in endings for cased in (ending, ending.upper())]


def prj_names(name: str) -> list[str]:
    return [_split(name)[0] + ending for ending in (".prj", ".PRJ")]


def imd_names(name: str) -> list[str]:
    """Returns the possible names of Maxar's metadata file, which a scene's tiles share."""
    stem = _split(re.sub(r"[_-]RnCn", "", scene_name(name)))[0]
    return [stem + ending for ending in (".IMD", ".imd")]


def udm2_names(name: str) -> list[str]:
    """Returns the possible names of a Planet scene's usable-data mask."""
    if not (found := _PLANET_NAME.fullmatch(name)):
        return []
    starts = [found["stem"], found["scene"] + (found["product"] or ""), found["scene"]]
    ends = [found["tools"] + found["ending"], found["tools"] + ".tif", ".tif"]
    usual = [f"{start}_udm2{end}" for end in ends for start in starts]
    return list(dict.fromkeys([*usual, f"{_split(name)[0]}_udm2.tif"]))


def gdal_sidecar_names(name: str) -> list[str]:
    """Returns the names of the files that GDAL reads with an image: metadata, mask and RPCs."""
    stem = _split(name)[0]
    rpcs = [stem + ending for ending in (".rpb", ".RPB", "_rpc.txt", "_RPC.TXT")]
    return [f"{name}.aux.xml", f"{name}.msk", *rpcs]


def sidecar_names(name: str) -> list[str]:
    """Returns the name of every file that may say more about an image."""
    return [*world_file_names(name), *prj_names(name), *gdal_sidecar_names(name), *imd_names(name)]


def _split(name: str) -> tuple[str, str]:
    stem, dot, ending = name.rpartition(".")
    return (stem, dot + ending) if stem else (name, "")


def _world_suffixes(suffix: str) -> list[str]:
    if len(suffix) < len(".tif"):
        return [".wld"]
    usual = [f".{suffix[1]}{suffix[-1]}w", f"{suffix}w", f"{suffix[:3]}w", f"{suffix[:4]}w"]
    if suffix in (".jpeg", ".jpe", ".jfif"):
        usual += [".jgw", ".jpw", ".jpgw"]
    return list(dict.fromkeys([*usual, ".wld"]))


_WORLD_SUFFIXES = {world for suffix in IMAGE_SUFFIXES for world in _world_suffixes(suffix)}
