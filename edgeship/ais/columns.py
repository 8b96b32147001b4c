"""Recognises the columns of an AIS table by the headings that providers give them."""

import re
from collections.abc import Sequence
from dataclasses import dataclass

from edgeship.errors import InputError

# Headings are compared in lower case, without their units. The first name that a table has wins.
NAMES = {
    "mmsi": "mmsi mmsinumber mmsino userid ssvid sourcemmsi metadatammsi craftid",
    "time": "basedatetime timestamp datetime positiontime time date "
    "tstamp msgtime dtpos positiontimestamp positionupdatedat metadatatime t ts",
    "lat": "lat latitude metadatalatitude",
    "lon": "lon longitude long lng metadatalongitude",
    "point": "geometry geom wkt",
    "sog": "sog speedoverground speed speedknots speedkn messagepositionreportsog",
    "cog": "cog courseoverground course messagepositionreportcog",
    "name": "vesselname shipname name metadatashipname",
    "type": "vesseltype shiptype shipandcargotype vesseltypecode typename type",
    "imo": "imo imonumber imono imonr",
    "length": "length lengthm shiplength vessellength loa",
    "bow": "tobow dimensiontobow dimbow dimensiona dima sizea a",
    "stern": "tostern dimensiontostern dimstern dimensionb dimb sizeb b",
    "message": "typeofmobile msgtype messagetype messagenr messageid",
}
# Names that mean something else unless another column is beside them.
_ONLY_BESIDE = {"a": "d", "b": "d", "messageid": "repeatindicator"}
_REQUIRED = {"mmsi", "time", "lat", "lon", "point"}
_STATIC = {"name", "type", "imo", "length", "bow"}
# A table with such a column is not static data, even if its positions are not recognised.
_MOVING = re.compile(r"[xy]$|[sc]og|speed|course|lat|lon|geom|coord|position$|.*(lat|lon|itude)$")
_OTHER_ZONE = re.compile(r"(?i:local|(utc|gmt) ?[+-] ?0?[1-9])|[(\[] *(?!GMT)[A-Z]{1,4}T *[)\]]")
_KNOTS_IN = {r"[x×*] ?10|1/10": 0.1, r"km/?h|kph": 1 / 1.852, r"m/s": 3.6 / 1.852, "mph": 0.869}
_METRES_IN = {r"\b(ft|feet)\b": 0.3048}


@dataclass(frozen=True)
class Columns:
    """The index of each column that is read, under its key in `NAMES`, and the table's units.

    There may also be a `date` column, where `time` is only the time of day.
    """

    indexes: tuple[tuple[str, int], ...]
    knots_per_unit: float = 1
    metres_per_unit: float = 1
    is_day_first: bool = False

    @property
    def has_positions(self) -> bool:
        return not {"lat", "point"}.isdisjoint(dict(self.indexes))


def find_columns(headings: Sequence[str], source: str) -> Columns | None:
    """Returns the columns of a table of positions or static data, or None if it is neither."""
    keys = _keys(headings)
    usable = {key for key in keys if _ONLY_BESIDE.get(key, key) in keys}
    indexes = {}
    for column, names in NAMES.items():
        if present := [name for name in names.split() if name in usable]:
            indexes[column] = keys.index(present[0])
    has_degrees = {"lat", "lon"} <= indexes.keys()
    if has_degrees:
        indexes.pop("point", None)
    has_positions = "time" in indexes and (has_degrees or "point" in indexes)
    is_static = not _STATIC.isdisjoint(indexes) and not any(map(_MOVING.match, keys))
    if "mmsi" not in indexes or not (has_positions or is_static):
        return None
    if keys[indexes["mmsi"]] == "craftid":
        raise InputError(
            f"{source} has a CRAFT_ID in place of each MMSI, as AMSA's public files do. "
            "It names no vessel. Give an export with MMSIs."
        )
    for column in sorted(_REQUIRED & indexes.keys()):
        key = keys[indexes[column]]
        if keys.count(key) > 1:
            raise InputError(f"{source} has two columns called {key}. Remove one.")

    if "time" in indexes:
        indexes |= _time_columns(headings, keys, indexes["time"], source)
    knots = _unit(headings, indexes.get("sog"), _KNOTS_IN)
    if {"shipid", "speed", "status"} <= usable and "sog" not in usable and knots == 1:
        knots = 0.1  # MarineTraffic's API, which does not say so in the heading
    metres = _unit(headings, indexes.get("length"), _METRES_IN)
    return Columns(tuple(indexes.items()), knots, metres, is_day_first="typeofmobile" in keys)


def _keys(headings: Sequence[str]) -> list[str]:
    """Returns the headings as `NAMES` spells them.

    Digits are dropped, unless that would confuse `Latitude_1` with a `Latitude` beside it.
    """
    numbered = [re.sub(r"\(.*|\[.*|utc|deg(rees)?\b|[^a-z\d]", "", h.lower()) for h in headings]
    plain = [re.sub(r"\d", "", key) for key in numbered]
    return [key if bare in numbered else bare for key, bare in zip(numbered, plain, strict=True)]


def _time_columns(
    headings: Sequence[str], keys: list[str], index: int, source: str
) -> dict[str, int]:
    if keys[index] == "timestamp" and "time_utc" in headings and "date" not in keys:
        index = headings.index("time_utc")  # aisstream's Timestamp is only the second
    if _OTHER_ZONE.search(headings[index]):
        raise InputError(
            f"{source} has its times under {headings[index]!r}. Convert them to UTC, or add their "
            "offset, as in 2024-03-01T19:09:01+01:00, and take the zone out of the heading."
        )
    if keys[index] == "time" and "date" in keys:
        return {"time": index, "date": keys.index("date")}
    return {"time": index}


def _unit(headings: Sequence[str], index: int | None, units: dict[str, float]) -> float:
    """Returns the factor of the unit that a column's heading names, or 1 if it names none."""
    heading = "" if index is None else headings[index].lower()
    return next((factor for unit, factor in units.items() if re.search(unit, heading)), 1)
