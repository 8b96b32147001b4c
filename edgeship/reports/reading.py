"""Reads reports back, as edgeship wrote them or as a user has edited them since."""

import json
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from edgeship.errors import InputError
from edgeship.reports.features import ParsedFeature, complete_detections, read_feature
from edgeship.reports.geojson import FORMAT_VERSION
from edgeship.reports.geopackage import read_geopackage
from edgeship.reports.records import Report
from edgeship.reports.summaries import report_of

NO_FRAME = "(no frame)"
REPORT_ENDINGS = (".geojson", ".json", ".gpkg")

_OWN_MEMBERS = ("type", "features", "edgeship", "crs", "bbox")
_WGS84_NAMES = ("CRS84", ":4326")


class NotAReportError(InputError):
    """A file is readable but is not a report: it may hold areas, or a watcher's status."""


def read_report(path: str | Path) -> list[Report]:
    """Reads a GeoJSON or GeoPackage report, and returns a `Report` for each of its frames.

    Each frame gets the features that name it, in whatever order and number the file has them.
    """
    document = _load(Path(path))
    with _as_input_error(str(path)):
        own, features = document.get("edgeship"), document["features"]
        version = int(own["format_version"]) if own else FORMAT_VERSION
        if version != FORMAT_VERSION:
            raise InputError(f"{path} has report format {version}. Upgrade edgeship to read it.")
        _to_wgs84(features, document.get("crs"))
        summaries = own["frames"] if own else []
        counts = [summary.get("ships", 0) + summary.get("rejected", 0) for summary in summaries]
        reports = list(map(_checked_report, summaries))
    parsed: list[ParsedFeature] = []
    for number, feature in enumerate(features, 1):
        with _as_input_error(f"Feature {number} of {path}"):
            parsed.append(read_feature(feature))
    members = {name: value for name, value in document.items() if name not in _OWN_MEMBERS}
    with _as_input_error(str(path)):
        return [
            replace(report, detections=complete_detections(group, report), members=members)
            for report, group in _by_frame(reports, counts, parsed)
        ]


def _load(path: Path) -> dict[str, Any]:
    try:
        if path.suffix.lower() == ".gpkg":
            document = read_geopackage(path)
        else:
            document = json.loads(path.read_bytes(), parse_constant=lambda _: None)
    except OSError as error:
        raise InputError(f"{path} cannot be read: {error.strerror}.") from error
    except (ValueError, RecursionError) as error:
        if path.suffix.lower() not in REPORT_ENDINGS:
            raise NotAReportError(
                f"{path} is not a report. Give GeoJSON or a GeoPackage; a page has Save GeoJSON."
            ) from error
        raise InputError(
            f"{path} is not a report, as it is not JSON in UTF-8 ({error}). Mend it there, or give "
            "GeoJSON from `edgeship detect`."
        ) from error
    if not _is_report(document):
        raise NotAReportError(f"{path} is not a report. Give GeoJSON from `edgeship detect`.")
    return dict(document)


def _is_report(document: Any) -> bool:
    """Tells whether a document is a report.

    A GIS that exports the features leaves out the `edgeship` member, but keeps their properties.
    """
    if not (isinstance(document, dict) and isinstance(document.get("features"), list)):
        return False
    return "edgeship" in document or any(
        isinstance(feature, dict) and {"frame", "x_px"} <= set(feature.get("properties") or ())
        for feature in document["features"]
    )


@contextmanager
def _as_input_error(subject: str) -> Iterator[None]:
    """Turns the errors that malformed data raise in the block into an `InputError`."""
    try:
        yield
    except (ValueError, LookupError, TypeError, AttributeError, OverflowError) as error:
        cause = f"{error} is missing" if isinstance(error, KeyError) else error
        raise InputError(f"{subject} cannot be read: {cause}. Mend it there.") from error


def _to_wgs84(features: Sequence[dict[str, Any]], crs: Mapping[str, Any] | None) -> None:
    """Reprojects the features in place, since a GIS may save in its map's coordinate system."""
    if not crs:
        return
    name = crs["properties"]["name"]
    if name.endswith(_WGS84_NAMES):
        return
    from rasterio.warp import transform_geom

    placed = [feature for feature in features if feature.get("geometry")]
    shapes = transform_geom(name, "EPSG:4326", [feature["geometry"] for feature in placed])
    for feature, shape in zip(placed, shapes, strict=True):
        feature["geometry"] = shape


def _checked_report(summary: Mapping[str, Any]) -> Report:
    """Returns a summary's report, after using its parts once.

    A value that an edit broke then fails here, where the error can still name the file.
    """
    report = report_of(summary)
    report.headline()
    if report.placement:
        # The outline in pixels is cached for later use. Its shape on the Earth would not be.
        _ = report.placement.scanned_shape_px
        if not np.isfinite(report.placement.to_lonlat(0, 0)).all():
            raise ValueError(f"the tie_points of {report.frame} are not all numbers")
    return report


def _by_frame(
    reports: list[Report], counts: list[int], features: Sequence[ParsedFeature]
) -> Iterator[tuple[Report, list[ParsedFeature]]]:
    """Yields each frame's report with its features.

    Frames of one name are told apart by their time, and then filled in turn up to their `counts`. A
    frame that only its features name gets a report too, of which little is known.
    """
    named: dict[str, list[int]] = defaultdict(list)
    for index, report in enumerate(reports):
        named[report.frame].append(index)
    groups: dict[int, list[ParsedFeature]] = defaultdict(list)
    listed = len(reports)
    for feature in features:
        time = feature.detection.time
        name = feature.frame or NO_FRAME
        choices = named[name] if feature.frame else _frames_under(reports[:listed], feature)
        choices = choices or named[name]
        if not choices:
            choices.append(len(reports))
            reports.append(Report(name, time=time))
            counts.append(0)
        if len(choices) > 1:
            choices = [index for index in choices if reports[index].time == time] or choices
            choices = [index for index in choices if len(groups[index]) < counts[index]] or choices
        groups[choices[0]].append(feature)
    return ((report, groups[index]) for index, report in enumerate(reports))


def _frames_under(reports: Sequence[Report], feature: ParsedFeature) -> list[int]:
    """Returns the indices of the frames on which a feature that names no frame was drawn.

    It returns none if those frames are of different days.
    """
    detection = feature.detection
    if len(reports) == 1 and not reports[0].placement:
        return [0]
    if detection.lon is None or detection.lat is None:
        return []
    holding = [
        index
        for index, report in enumerate(reports)
        if report.placement
        and not (detection.time and report.time and detection.time.date() != report.time.date())
        and report.placement.holds(detection.lon, detection.lat)[0]
    ]
    times = [reports[index].time for index in holding]
    days = {time.date() if time else None for time in times}
    return holding if len(days) == 1 else []
