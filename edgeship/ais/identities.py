"""Works out what an AIS station declares about itself, and whether that makes it a ship."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import duckdb
import numpy as np
from numpy.typing import NDArray

DECLARATION_KEY = "hash(mmsi, name, type, imo, length_m, is_vessel)"

_DECLARATIONS = f"""
SELECT mmsi::BIGINT AS mmsi, {DECLARATION_KEY} AS key, count(*) AS count,
    coalesce(min(time)::DOUBLE, '-inf') AS first, coalesce(max(time)::DOUBLE, 'inf') AS last,
    name, type, imo, round(length_m::DOUBLE, 1) AS length, is_vessel
FROM (
    SELECT mmsi, time, name, type, imo, length_m, is_vessel FROM positions
    UNION ALL SELECT mmsi, time, name, type, imo, length_m, true FROM declared)
GROUP BY mmsi, name, type, imo, length_m, is_vessel ORDER BY mmsi, count DESC, key
"""
_FIELDS = ("name", "type", "imo", "length_m")
# Declarations that differ within this time are two vessels', and not one vessel's change of name.
_CONCURRENT_S = 3600

# Distress beacons and aids to navigation. Nobody's MMSI is 0.
_NEVER_A_SHIP = re.compile(r"0{9}|97[024]|99[2-7]")
# Shore stations, aircraft and the numbers that net buoys take. Ships with a mistyped MMSI land here
# too. A ship's own boats start with 98, and 999999999 is a transponder that nobody set up.
_SELDOM_A_SHIP = re.compile(r"(00|111)[2-7]|9[0-79](?!9{7})")
# A net buoy is numbered, and often ends its name with its battery's charge or voltage.
_BUOY_NAME = re.compile(
    r"(?i).\d ?%$|\d(V\d|\.\d+V)$|\s\d\d?V$"
    r"|^(FISH(ING)?\W?)?(NET|BUOY)[\W_]*\d|NET\W?(BUOY|MARK|SONDE)"
)
_SHORTEST_SURE_HULL_M = 20
_TUGS = ("tug", "towing")
_MERCHANTS = ("cargo", "tanker", "passenger", *_TUGS)
# The lengths that a type allows, for a vessel that declares no length.
_LENGTHS_M = {
    **dict.fromkeys(_TUGS, (10, 60)),
    **dict.fromkeys(("pilot", "port tender", "rescue"), (5, 50)),
    **dict.fromkeys(("pleasure craft", "sailing"), (5, 100)),
    **dict.fromkeys(("fishing", "high-speed craft", "law enforcement", "diving"), (8, 130)),
    **dict.fromkeys(("cargo", "tanker"), (40, 400)),
}


@dataclass(frozen=True)
class Identity:
    """What one station declares. `is_vessel` is false if the file says that it is no vessel."""

    mmsi: str
    name: str | None = None
    type: str | None = None
    imo: str | None = None
    length_m: float | None = None
    is_vessel: bool = True

    @cached_property
    def is_ship(self) -> bool:
        """False for beacons, buoys, shore stations and aircraft."""
        if not self.is_vessel or _NEVER_A_SHIP.match(self.mmsi):
            return False
        has_hull = bool(self.imo) or (self.length_m or 0) > _SHORTEST_SURE_HULL_M
        if _BUOY_NAME.search(self.name or ""):
            return has_hull
        if _SELDOM_A_SHIP.match(self.mmsi):
            return has_hull or self.type in _MERCHANTS
        return True

    @cached_property
    def is_tug(self) -> bool:
        return self.type in _TUGS

    @cached_property
    def lengths_m(self) -> tuple[float, float]:
        """The least and greatest length that the vessel can have, or NaN if nothing tells."""
        if self.length_m:
            return self.length_m, self.length_m
        return _LENGTHS_M.get(self.type or "", (np.nan, np.nan))


class _Declaration(NamedTuple):
    key: int
    first: float
    last: float
    identity: Identity


class IdentityIndex:
    """Looks up everything that the files declare under each MMSI, at any time."""

    def __init__(self, database: duckdb.DuckDBPyConnection) -> None:
        self._columns: dict[str, Any] = database.execute(_DECLARATIONS).fetchnumpy()
        self._by_mmsi: dict[int, list[_Declaration]] = {}

    def identify(
        self, mmsi: int, keys: NDArray[np.uint64], time: float, is_shared: bool
    ) -> Identity:
        """Returns the identity of the station whose fixes have these declaration keys.

        A field that its own fixes leave out is taken from the MMSI's declarations nearest to
        `time`, unless several vessels share that MMSI (`is_shared`).
        """
        declarations = self._declarations(mmsi)
        if len(declarations) == 1:
            return declarations[0].identity
        own_keys = set(keys.tolist())
        own = [each.identity for each in declarations if each.key in own_keys]
        values = {}
        for field in _FIELDS:
            values[field] = next(filter(None, (getattr(each, field) for each in own)), None)
            if values[field] is None and not is_shared:
                values[field] = _declared_at(declarations, field, time)
        return Identity(own[0].mmsi, is_vessel=own[0].is_vessel, **values)

    def _declarations(self, mmsi: int) -> list[_Declaration]:
        """Returns an MMSI's declarations, the most frequent first."""
        if mmsi not in self._by_mmsi:
            rows = slice(*np.searchsorted(self._columns["mmsi"], [mmsi, mmsi + 1]))
            names = ("key", "first", "last", "name", "type", "imo", "length", "is_vessel")
            values = zip(*(self._columns[name][rows].tolist() for name in names), strict=True)
            self._by_mmsi[mmsi] = [
                _Declaration(key, first, last, Identity(f"{mmsi:09d}", *declared))
                for key, first, last, *declared in values
            ]
        return self._by_mmsi[mmsi]


def _declared_at(declarations: Sequence[_Declaration], field: str, time: float) -> Any:
    """Returns the field's value as declared nearest to the time, or None if several conflict."""
    gaps_s = []
    for declaration in declarations:
        if value := getattr(declaration.identity, field):
            gaps_s.append((max(declaration.first - time, time - declaration.last, 0), value))
    nearest_s = min((gap_s for gap_s, _ in gaps_s), default=0)
    values = {value for gap_s, value in gaps_s if gap_s <= nearest_s + _CONCURRENT_S}
    return values.pop() if len(values) == 1 else None
