"""Writes and reads reports as a GeoPackage, with layers for vessels, frames, unseen and days."""

import json
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np

from edgeship.errors import InputError, OutputError
from edgeship.frames.times import format_time
from edgeship.reports.days import count_days
from edgeship.reports.geojson import FORMAT_VERSION
from edgeship.reports.records import MEASURES, Report
from edgeship.reports.summaries import summary_of
from edgeship.reports.tables import CONTEXT_COLUMNS, frame_context, unique_column_names
from edgeship.storage import scratch_folder

Row = Mapping[str, Any]

_LAYERS = ("vessels", "frames", "unseen", "days")
_GDALS_COLUMNS = ("fid", "geom")
_GDALS_UTC = 100
# Any other column in the layer of frames is the user's.
_FRAME_COLUMNS = {"frame", "time", "ships", "record", "pass", "added_km2", "added_cloud_km2"}
_FRAME_COLUMNS |= set(CONTEXT_COLUMNS)
# These columns are real numbers even if they are null throughout. Any other null column is text.
_REAL_COLUMNS = {*MEASURES, "ais_distance_m", "ais_time_gap_s", "ais_length_m", "time_gap_s"}


def to_geopackage(reports: Sequence[Report]) -> bytes:
    """Returns the reports as a GeoPackage file.

    Each frame's `record` column holds its GeoJSON summary, so that the file can be read back.
    """
    import shapely

    vessels = [row for report in reports for row in report.rows()]
    unseen = [
        {"frame": report.frame, "time": format_time(report.time), **vars(vessel)}
        for report in reports
        for vessel in report.unseen or ()
    ]
    with scratch_folder() as folder:
        file = folder / "report.gpkg"
        columns = ["id", "frame", "time", *MEASURES, "review"]
        _write_layer(file, "vessels", vessels, _points(vessels), "Point", columns)
        footprints = shapely.to_wkb(list(map(_footprint, reports)))
        _write_layer(file, "frames", list(map(_frame_row, reports)), footprints, "MultiPolygon")
        if unseen:
            _write_layer(file, "unseen", unseen, _points(unseen), "Point")
        if days := count_days(reports):
            _write_layer(file, "days", days, None, None)
        return file.read_bytes()


def read_geopackage(path: Path) -> dict[str, Any]:
    """Returns the file as a GeoJSON document, with the features of `vessels` or its first layer."""
    import pyogrio
    import shapely

    path.stat()  # for the usual error, if it is missing
    try:
        layers = [name for name, _ in pyogrio.list_layers(path.resolve())]
        crs, shapes, rows = _read_layer(path, "vessels" if "vessels" in layers else layers[0])
        frames = _read_layer(path, "frames")[2] if "frames" in layers else []
        version = (pyogrio.read_info(path.resolve(), 0)["dataset_metadata"] or {}).get("edgeship")
    except RuntimeError as error:
        raise InputError(f"{path} cannot be read as a GeoPackage ({error}).") from error
    geometries = [None] * len(rows) if shapes is None else shapely.from_wkb(shapes)
    features = [
        {"geometry": shape.__geo_interface__ if shape else None, "properties": row}
        for shape, row in zip(geometries, rows, strict=True)
    ]
    document: dict[str, Any] = {"features": features}
    if crs:
        document["crs"] = {"properties": {"name": crs}}
    if records := [_stored_summary(row) for row in frames if row.get("record")]:
        document["edgeship"] = {"format_version": int(version or FORMAT_VERSION), "frames": records}
    return document


def refuse_other_layers(path: Path) -> None:
    """Raises `OutputError` if writing over the file would lose a layer that a user added."""
    import pyogrio

    if not path.is_file():
        return
    with suppress(RuntimeError):  # a file that is no GeoPackage has no layers
        if others := [n for n, _ in pyogrio.list_layers(path.resolve()) if n not in _LAYERS]:
            raise OutputError(
                f"{path} has the layer {others[0]}, which would be lost. Choose another name."
            )


def _frame_row(report: Report) -> Row:
    summary = summary_of(report)
    return {
        **{name: summary.get(name) for name in ("frame", "time", "status", "ships")},
        **summary.get("survey", {}),
        **frame_context(report, summary),
        "record": summary,
        **summary.get("properties", {}),
    }


def _stored_summary(row: Row) -> dict[str, Any]:
    """Returns a frame's summary, with any columns that a user added as its `properties`."""
    added = {
        name: value
        for name, value in row.items()
        if name not in _FRAME_COLUMNS and value is not None
    }
    record: dict[str, Any] = json.loads(row["record"])
    return record | {"properties": added} if added else record


def _points(rows: Sequence[Row]) -> Any:
    import shapely

    places = np.array([(row["lon"], row["lat"]) for row in rows], float).reshape(-1, 2)
    return shapely.to_wkb(np.where(np.isnan(places[:, 0]), None, shapely.points(places)))


def _footprint(report: Report) -> Any:
    """Returns the frame's outline, cut at the antimeridian so that no map wraps it round."""
    import shapely

    if not report.placement:
        return None
    whole = report.placement.footprint()
    if whole.bounds[0] >= -180 and whole.bounds[2] <= 180:
        return shapely.multipolygons(shapely.get_parts(whole))
    turned = [shapely.affinity.translate(whole, turn) for turn in (-360, 0, 360)]
    return shapely.multipolygons(
        shapely.get_parts(list(filter(None, shapely.clip_by_rect(turned, -180, -90, 180, 90))))
    )


def _write_layer(
    file: Path,
    layer: str,
    rows: Sequence[Row],
    shapes: Any,
    kind: str | None,
    first_names: Iterable[str] = (),
) -> None:
    from pyogrio.raw import write

    names = list(dict.fromkeys([*first_names, *(name for row in rows for name in row)]))
    values = [[row.get(name) for row in rows] for name in names]
    write(
        str(file),
        shapes,
        list(map(_column, names, values)),
        unique_column_names(names, _GDALS_COLUMNS),
        field_mask=[np.array([value is None for value in column], bool) for column in values],
        layer=layer,
        driver="GPKG",
        geometry_type=kind,
        crs="EPSG:4326" if kind else None,
        dataset_metadata={"edgeship": str(FORMAT_VERSION)},
        dataset_options={"VERSION": "1.3"},  # GDAL before 3.7 warns of a later one
        gdal_tz_offsets={"time": np.full(len(rows), _GDALS_UTC)},
    )


def _column(name: str, values: Sequence[Any]) -> Any:
    """Returns the values as an array of the narrowest type, with a filler for each null."""
    kinds = set(map(type, values)) - {type(None)}
    if name == "time":
        return np.array([(text or "NaT").removesuffix("Z") for text in values], "datetime64[ms]")
    if kinds <= {int, float} and (float in kinds or name in _REAL_COLUMNS):
        return np.array(values, float)
    if kinds == {bool} or (kinds == {int} and all(abs(n or 0) < 2**63 for n in values)):
        return np.array([value or 0 for value in values], kinds.pop())
    texts = [v if v is None or isinstance(v, str) else json.dumps(v) for v in values]
    return np.array(texts, object)


def _read_layer(path: Path, layer: str) -> tuple[str | None, Any, list[dict[str, Any]]]:
    """Returns a layer's coordinate system, geometries and rows."""
    from pyogrio.raw import read

    about, ids, shapes, arrays = read(
        str(path.resolve()), layer, return_fids=True, datetime_as_string=True
    )
    columns = {}
    for name, array, declared in zip(about["fields"], arrays, about["dtypes"], strict=True):
        values = array.tolist()
        if array.dtype.kind == "f":  # as a column of integers or flags becomes, if it has a null
            kind = {"i": int, "b": bool}.get(np.dtype(declared).kind, float)
            values = [None if np.isnan(value) else kind(value) for value in values]
        columns[name] = values
    rows = [{name: values[row] for name, values in columns.items()} for row in range(len(ids))]
    return about["crs"], shapes, rows
