"""Reads ESA's SAFE layout for Sentinel-2: its folders, and a band's time and offset."""

import re
from contextlib import suppress
from dataclasses import replace
from datetime import timedelta
from pathlib import Path
from xml.etree import ElementTree

from edgeship.frames.deliveries import band_names
from edgeship.frames.deliveries.archives import READ_ERRORS
from edgeship.frames.deliveries.locations import DnOffset, Location
from edgeship.frames.times import AcquisitionTime, parse_time, time_in_sentinel_2_name

PRODUCT_METADATA = ("MTD_MSIL2A.xml", "MTD_MSIL1C.xml")
_TILE_METADATA = "MTD_TL.xml"
_MANIFEST = "manifest.safe"
_FOLDERS = {"GRANULE", "DATASTRIP", "AUX_DATA", "HTML", "rep_info"}
_NAME = re.compile(r"S2[A-D]_.*\.SAFE", re.IGNORECASE)
_ID = re.compile(r"(S2[A-D]_\w+_20\d{6}\w+)(?:\.SAFE)?(?:\.zip)?")
_BASELINE = re.compile(r"S2[A-D]_MSIL\w\w_\d{8}T\d{6}_N(\d\d)\d\d_")
_FIRST_BASELINE_WITH_OFFSET = 4
_LONGEST_DATATAKE = timedelta(hours=1)
_LARGEST_BYTES = 16_000_000
# These paths start at a band's folder, which in Level 2A lies one deeper, under its pixel size.
# Earth Search renames the files.
_PRODUCT_PATHS = [up * "../" + name for up in (4, 3, 0) for name in PRODUCT_METADATA]
_TILE_PATHS = [*(up * "../" + _TILE_METADATA for up in (2, 1, 0)), "granule_metadata.xml"]

OFFSET_DN = 1000


def root_of(file: Location) -> Location | None:
    """Returns the folder of the SAFE that holds a file, or None if the path shows no SAFE."""
    parts = _parts(file)
    for depth, part in enumerate(parts[:-1]):
        if part == "GRANULE" and "IMG_DATA" in parts[depth:]:
            return _ancestor(file, depth)
    for depth, part in enumerate(parts[:-1], 1):
        if _NAME.fullmatch(part):
            return _ancestor(file, depth)
    return _ancestor(file, len(parts) - 1) if parts[-1] in PRODUCT_METADATA else None


def owner_of(file: Location) -> Location | None:
    """Returns the folder that would be the SAFE, if the file is of a kind that SAFEs contain.

    Unlike `root_of`, it does not check that the path shows a SAFE.
    """
    parts = _parts(file)
    if parts[-1] in (*PRODUCT_METADATA, _MANIFEST) or parts[-1].endswith("-ql.jpg"):
        return _ancestor(file, len(parts) - 1)
    depths = [depth for depth, part in enumerate(parts[:-1]) if part in _FOLDERS]
    granules = [depth for depth in depths if parts[depth] == "GRANULE"]
    return _ancestor(file, (granules or depths)[-1]) if depths else None


def named_by(file: Location) -> Location | None:
    """Returns the folder of the SAFE whose metadata or manifest this file is, if it is one."""
    if file.path and file.file_name in (*PRODUCT_METADATA, _MANIFEST, _TILE_METADATA):
        return owner_of(file) if file.neighbours([file.file_name]) else None
    return None


def metadata_files(band: Location) -> list[Location]:
    """Returns the product's and the tile's metadata files that exist for a band."""
    return band.neighbours(_PRODUCT_PATHS + _TILE_PATHS)


def has_safe_name(folder: Location) -> bool:
    return bool(_NAME.fullmatch(folder.file_name))


def product_id(name: str) -> str | None:
    """Returns ESA's or a catalogue's name for a product, from that of its folder, zip or item."""
    return found[1] if (found := _ID.fullmatch(name)) else None


def read_time(band: Location) -> AcquisitionTime | None:
    """Returns when a band's tile was sensed, from the metadata or else from names.

    Names give only the start of the datatake, which is up to half an hour earlier.
    """
    started = time_in_sentinel_2_name(band.file_name)
    for paths, tag in ((_TILE_PATHS, "SENSING_TIME"), (_PRODUCT_PATHS, "PRODUCT_START_TIME")):
        for file in band.neighbours(paths):
            time = parse_time(_read_xml(file).findtext(f".//{tag}") or "")
            # A folder of loose files may hold another product's metadata.
            is_inside = root_of(band) and file != band.beside(file.file_name)
            if time and (is_inside or not started or abs(time - started) < _LONGEST_DATATAKE):
                return AcquisitionTime(time, f"{tag} in {file.file_name}")
    if started:
        return AcquisitionTime(started, "Sentinel-2's file name")
    for folder in reversed(band.name.split("/")[-6:-1]):
        if time := time_in_sentinel_2_name(folder):
            return AcquisitionTime(time, "the name of Sentinel-2's folder")
    return None


def read_offset(band: Location) -> DnOffset | None:
    """Returns the offset in a band's values, if the metadata or a name tells it.

    Metadata counts only inside a SAFE, since other copies of a band may have lost the offset.
    """
    if band_names.browser_prefix(band.file_name):
        return DnOffset(0, "Copernicus Browser's file name")
    root = root_of(band)
    files = band.neighbours(_PRODUCT_PATHS) if root else []
    for file in files:
        metadata = _read_xml(file)
        added = [node for node in metadata.iter() if node.tag.endswith("_ADD_OFFSET")]
        with suppress(ValueError):
            if added:
                red = next((node for node in added if node.get("band_id") == "3"), added[0])
                return DnOffset(-round(float(red.text or "")), file.file_name)
        offset = offset_of_baseline(metadata.findtext(".//PROCESSING_BASELINE"))
        if offset is not None:
            return DnOffset(offset, file.file_name)
    if (offset := offset_of_baseline(band.name)) is None:
        return None
    return DnOffset(offset, "the baseline in the product's name", is_sure=bool(root or not offset))


def offset_of_baseline(text: str | None) -> int | None:
    """Returns the offset of a processing baseline, given as `05.09` or in a product's name."""
    found = _BASELINE.search(text or "") or re.fullmatch(r"\s*(\d\d?)\.\d+\s*", text or "")
    if not found:
        return None
    return OFFSET_DN if int(found[1]) >= _FIRST_BASELINE_WITH_OFFSET else 0


def _read_xml(file: Location) -> ElementTree.Element:
    """Parses a metadata file. An unreadable one counts as empty, so that names are used instead."""
    with suppress(*READ_ERRORS, ElementTree.ParseError):
        if file.member or (file.path and file.path.is_file()):
            with file.open() as content:
                return ElementTree.fromstring(content.read(_LARGEST_BYTES))
    return ElementTree.Element("nothing")


def _parts(file: Location) -> tuple[str, ...]:
    if file.member:
        return tuple(file.member.split("/"))
    return file.path.parts if file.path and file.path.parts else ("",)


def _ancestor(file: Location, depth: int) -> Location:
    """Returns the folder that the first `depth` parts of the file's path lead to."""
    parts = _parts(file)[:depth]
    if file.member:
        return replace(file, member="/".join(parts) or None)
    return Location(Path(*parts))
