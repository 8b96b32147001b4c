"""RFC 7946 GeoJSON, the format that holds a whole report and can be read back."""

import json
from collections.abc import Sequence
from datetime import datetime
from itertools import islice
from pathlib import Path
from typing import Any

from edgeship.errors import InputError
from edgeship.frames.times import as_utc
from edgeship.geometry import Box
from edgeship.reports.records import MEASURES, AisMatch, Detection, Entry

FORMAT_VERSION = 1


def to_geojson(entries: Sequence[Entry]) -> bytes:
    """One line for each frame and for each ship, so that reports can be read and compared."""
    frames = _lines([entry.summary() for entry in entries])
    ships = (pair for entry in entries for pair in zip(entry.rows(), entry.detections, strict=True))
    features = _lines([_feature(*pair) for pair in ships])
    return (
        f'{{"type": "FeatureCollection",\n"features": {features},\n'
        f'"edgeship": {{"format_version": {FORMAT_VERSION}, "frames": {frames}}}}}\n'
    ).encode()


def read_geojson(path: Path) -> list[Entry]:
    try:
        document = json.loads(path.read_bytes())
        if (version := document["edgeship"]["format_version"]) != FORMAT_VERSION:
            raise InputError(f"{path} has report format {version}. Upgrade edgeship to read it.")
        features = iter(document["features"])
        entries = []
        for facts in document["edgeship"]["frames"]:
            frame, status, count = (facts.pop(key) for key in ("frame", "status", "ships"))
            own = list(islice(features, count))
            if [feature["properties"]["frame"] for feature in own] != [frame] * count:
                raise ValueError(f"the features of {frame} have been removed or reordered")
            entries.append(Entry(frame, status, facts, tuple(map(_detection, own))))
        if next(features, None) is not None:
            raise ValueError("features have been added")
    except OSError as error:
        raise InputError(f"{path} cannot be read: {error.strerror}.") from error
    except (ValueError, KeyError, TypeError, AttributeError) as error:
        cause = f"{error} is missing" if isinstance(error, KeyError) else error
        raise InputError(
            f"{path} is not a report ({cause}). Give GeoJSON as `edgeship detect` wrote it."
        ) from error
    return entries


def _feature(row: dict[str, Any], ship: Detection) -> dict[str, Any]:
    geometry: Any = (
        None if ship.lon is None else {"type": "Point", "coordinates": [ship.lon, ship.lat]}
    )
    if ship.outline:
        geometry = {"type": "MultiPolygon", "coordinates": ship.outline}
    properties = row | {"outline_px": ship.outline_px} if ship.outline_px else row
    return {"type": "Feature", "geometry": geometry, "properties": properties}


def _detection(feature: dict[str, Any]) -> Detection:
    row, geometry = feature["properties"], feature.get("geometry") or {}
    ais = {
        name.removeprefix("ais_"): value for name, value in row.items() if name.startswith("ais_")
    }
    measures: dict[str, Any] = {n: None if row[n] is None else float(row[n]) for n in MEASURES}
    return Detection(
        int(row["id"]),
        **measures,
        time=as_utc(datetime.fromisoformat(row["time"])) if row["time"] else None,
        ais=AisMatch(**ais) if ais else None,
        box=Box(float(row["x_px"]), float(row["y_px"])),
        outline_px=row.get("outline_px"),
        outline=geometry.get("coordinates") if geometry.get("type") == "MultiPolygon" else None,
    )


def _lines(items: list[dict[str, Any]]) -> str:
    return "[" + ",".join(f"\n{json.dumps(item, allow_nan=False)}" for item in items) + "]"
