"""Finds when a frame was taken. Its file's dates say only when it was processed or copied."""

import json
import re
from collections.abc import Iterator, Mapping
from contextlib import suppress
from datetime import UTC, datetime
from typing import NamedTuple

_ACQUISITION_TAGS = (
    "acquisitiondatetime", "acquisitiontime", "acquisitiondate", "acquired", "sensingtime",
    "productstarttime", "imdfirstlinetime", "nitfidatim", "datetime",
)  # fmt: skip
# What GDAL writes into a NITF that is given no time, and what it reads from metadata with none.
_PLACEHOLDERS = (datetime(2002, 12, 16, 15, 16, 29, tzinfo=UTC), datetime(1970, 1, 1, tzinfo=UTC))
_MONTHS = ("JAN", "FEB", "MAR", "APR", "MAY", "JUN", "JUL", "AUG", "SEP", "OCT", "NOV", "DEC")
_MONTH = "|".join(_MONTHS)

# S2A_MSIL1C_20210908T042701_…, T46RER_20210908T042701_TCI.jp2 and S2B_T43QDB_20200110T053549_L2A
_SENTINEL_2_NAME = re.compile(r"^(?:S2[A-D]_MSIL\w\w|(?:S2[A-D]_)?T\d\d[A-Z]{3})_(20\d{6}T\d{6})_")
_NAMES = {
    # 20170719_180901_101d_3B_Visual.tif, and 2017-03-08T185512_RE3_1B_band1.tif
    "Planet's file name": re.compile(
        r"(?<!\d)(20\d{6}_\d{6})_(?:\d\d?_)?(?:[0-9a-f]{4}(?![0-9a-z])|ssc?\d)"
        r"|(20\d\d-\d\d-\d\dT\d{6})_RE"
    ),
    # 16SEP08185530-M2AS_R1C1-055590629010_01_P001.TIF
    "Maxar's file name": re.compile(rf"(?<![0-9A-Z])(\d\d(?:{_MONTH})\d{{8}})-[A-Z]\d[A-Z]{{2}}"),
    # IMG_PHR1A_PMS_202403011809012_ORT_…, in which the last digit is tenths of a second
    "Airbus's file name": re.compile(r"(?:PHR|SPOT|PNEO)\w\w?_(?:[A-Z-]+_)?(20\d{12})\d_"),
    "Sentinel-2's file name": _SENTINEL_2_NAME,
}
_UTC_TIME = re.compile(r"(?<!\d)20\d\d-?\d\d-?\d\dT\d\d[:-]?\d\d[:-]?\d\d(?:\.\d+)?Z")
_PROCESSING = re.compile(r"(proc|export|creat|generat|download|order|render)[a-z]*[\W_]*$", re.I)
# 1056417_2017-03-08_RE3_3A_Visual.tif
_PLANET_TILE = re.compile(r"\d+_(20\d\d-\d\d-\d\d)_(?:RE\d|[0-9a-f]{4})_")


class AcquisitionTime(NamedTuple):
    """The time at which a product says that it was taken, and the `source` of that."""

    time: datetime
    source: str


def as_utc(time: datetime) -> datetime:
    """Converts a time to UTC. One without a time zone is taken to be UTC already."""
    return time.astimezone(UTC) if time.tzinfo else time.replace(tzinfo=UTC)


def format_time(time: datetime | None) -> str | None:
    return time.isoformat().replace("+00:00", "Z") if time else None


def find_time(tags: Mapping[str, str], file_name: str) -> tuple[datetime, str] | tuple[None, None]:
    """Returns the time of acquisition in UTC and where it was found, or (None, None)."""
    for text, source in _time_texts(tags, file_name):
        time = parse_time(text)
        if time and time not in _PLACEHOLDERS:
            return time, source
    return None, None


def time_in_sentinel_2_name(name: str) -> datetime | None:
    return parse_time(found[1]) if (found := _SENTINEL_2_NAME.search(name)) else None


def _time_texts(tags: Mapping[str, str], file_name: str) -> Iterator[tuple[str, str]]:
    """Yields the texts that may give the time, with their sources, the most trustworthy first."""
    by_letters = {re.sub("[^a-z]", "", key.lower()): key for key in tags}
    for key in filter(None, map(by_letters.get, _ACQUISITION_TAGS)):
        yield tags[key], f"the {key} tag"
    if "IMAGING_DATE" in tags and "IMAGING_TIME" in tags:
        yield f"{tags['IMAGING_DATE']}T{tags['IMAGING_TIME']}", "the DIMAP metadata"
    with suppress(ValueError, LookupError, TypeError, AttributeError):
        described = json.loads(tags["TIFFTAG_IMAGEDESCRIPTION"])
        yield str(described.get("properties", described)["acquired"]), "the image description"
    for source, pattern in _NAMES.items():
        if found := pattern.search(file_name):
            yield found[found.lastindex or 0], source
    named = [
        re.sub("[:-]", "", found[0])
        for found in _UTC_TIME.finditer(file_name)
        if not _PROCESSING.search(file_name, 0, found.start())
    ]
    if named:  # any later ones are the end of the pass, or its processing
        yield min(named), "the file name"
    if "EXIF_DateTimeOriginal" in tags and "EXIF_OffsetTimeOriginal" in tags:
        yield tags["EXIF_DateTimeOriginal"] + tags["EXIF_OffsetTimeOriginal"], "EXIF"
    # This tag is the time of saving, except in Planet's tiles, whose names have only the day.
    saved = tags.get("TIFFTAG_DATETIME", "")
    tile = _PLANET_TILE.match(file_name)
    if tile and saved[:10].replace(":", "-") == tile[1] and "TIFFTAG_SOFTWARE" not in tags:
        yield saved, "the TIFFTAG_DATETIME tag of a Planet tile"


def parse_time(text: str) -> datetime | None:
    """Parses a time in any of the forms that products use. Returns it in UTC, or None."""
    text = text.strip().removesuffix("UTC").strip()
    text = re.sub(r"^(\d{4}):(\d\d):", r"\1-\2-", text)
    text = re.sub(r"^(\d{4})-?(\d\d)-?(\d\d)T?(\d{6})", r"\1\2\3T\4", text)
    if maxar := re.fullmatch(rf"(\d\d)({_MONTH})(\d\d)(\d{{6}})", text):
        text = _compact(*maxar.groups())
    elif old_nitf := re.fullmatch(rf"(\d\d)(\d{{6}})Z({_MONTH})(\d\d)", text):
        day, clock, month, year = old_nitf.groups()
        text = _compact(year, month, day, clock)
    if len(text) > len("2017-03-08+00") or re.search(r"[T ]\d", text):  # a date alone is no time
        with suppress(ValueError, OverflowError):
            return as_utc(datetime.fromisoformat(text))
    return None


def _compact(year: str, month: str, day: str, clock: str) -> str:
    century = 19 if int(year) > 80 else 20
    return f"{century}{year}{_MONTHS.index(month) + 1:02}{day}T{clock}"
