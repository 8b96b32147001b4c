"""When a frame was taken. The file system's dates say only when it was copied."""

import json
import re
from collections.abc import Iterator, Mapping
from contextlib import suppress
from datetime import UTC, datetime

_ACQUISITION_TAGS = (
    "acquisitiondatetime", "acquisitiontime", "acquisitiondate", "acquired", "sensingtime",
    "productstarttime", "datetime",
)  # fmt: skip
# 20170719_180901_101d_3B_Visual.tif, and 2017-03-08T185512_RE3_1B_band1.tif
_PLANET_NAME = re.compile(
    r"(?<!\d)(20\d{6}_\d{6})_(?:\d\d?_)?(?:[0-9a-f]{4}(?![0-9a-z])|ssc?\d)"
    r"|(20\d\d-\d\d-\d\dT\d{6})_RE"
)


def as_utc(time: datetime) -> datetime:
    return time.astimezone(UTC) if time.tzinfo else time.replace(tzinfo=UTC)


def format_time(time: datetime | None) -> str | None:
    return time.isoformat().replace("+00:00", "Z") if time else None


def find_time(
    tags: Mapping[str, str], file_name: str, is_product: bool
) -> tuple[datetime, str] | tuple[None, None]:
    """The time in UTC, and where it was found. A product is a frame with a georeference."""
    for text, source in _claims(tags, file_name, is_product):
        text = re.sub(r"^(\d{4}):(\d\d):", r"\1-\2-", text.strip().removesuffix("UTC").strip())
        if len(text) > len("2017-03-08"):  # a date alone is not a time
            with suppress(ValueError, OverflowError):
                return as_utc(datetime.fromisoformat(text)), source
    return None, None


def _claims(tags: Mapping[str, str], file_name: str, is_product: bool) -> Iterator[tuple[str, str]]:
    """The most trustworthy first."""
    by_letters = {re.sub("[^a-z]", "", key.lower()): key for key in tags}
    for key in filter(None, map(by_letters.get, _ACQUISITION_TAGS)):
        yield tags[key], f"the {key} tag"
    with suppress(ValueError, LookupError, TypeError, AttributeError):
        described = json.loads(tags["TIFFTAG_IMAGEDESCRIPTION"])
        yield str(described.get("properties", described)["acquired"]), "the image description"
    if named := _PLANET_NAME.search(file_name):
        yield named[1] or named[2].replace("-", ""), "Planet's file name"
    if "EXIF_DateTimeOriginal" in tags and "EXIF_OffsetTimeOriginal" in tags:
        yield tags["EXIF_DateTimeOriginal"] + tags["EXIF_OffsetTimeOriginal"], "EXIF"
    # Planet puts the acquisition here, but a program that signs a file stamps the time it saved it.
    if is_product and "TIFFTAG_DATETIME" in tags and "TIFFTAG_SOFTWARE" not in tags:
        yield tags["TIFFTAG_DATETIME"], "the TIFFTAG_DATETIME tag"
