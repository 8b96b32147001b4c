"""Reports read back, as edgeship wrote them or as a user has edited them since."""

import json
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any

from edgeship.errors import InputError
from edgeship.reports.features import Feature, read_feature, settle
from edgeship.reports.geojson import FORMAT_VERSION
from edgeship.reports.geopackage import read_geopackage
from edgeship.reports.records import Report
from edgeship.reports.summaries import report_of

NO_FRAME = "(no frame)"
REPORT_ENDINGS = (".geojson", ".json", ".gpkg")

_OUR_MEMBERS = ("type", "features", "edgeship", "crs", "bbox")
_WGS84_NAMES = ("CRS84", ":4326")


class NotAReportError(InputError):
    """A file is sound, but holds something else, such as areas or a watcher's status."""


def read_report(path: str | Path) -> list[Report]:
    """A report's frames, each with the features that name it, in any order and number."""
    document = _load(Path(path))
    with _reading(str(path)):
        own, features = document.get("edgeship"), document["features"]
        if own and (version := int(own["format_version"])) != FORMAT_VERSION:
            raise InputError(f"{path} has report format {version}. Upgrade edgeship to read it.")
        _to_wgs84(features, document.get("crs"))
        summaries = own["frames"] if own else []
        counts = [summary.get("ships", 0) + summary.get("rejected", 0) for summary in summaries]
        reports = list(map(_checked, summaries))
    read: list[Feature] = []
    for number, feature in enumerate(features, 1):
        with _reading(f"Feature {number} of {path}"):
            read.append(read_feature(feature))
    members = {name: value for name, value in document.items() if name not in _OUR_MEMBERS}
    with _reading(str(path)):
        return [
            replace(report, detections=settle(group, report), members=members)
            for report, group in _by_frame(reports, counts, read)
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
    """A GIS that exports the features leaves out our own member, but keeps their properties."""
    if not (isinstance(document, dict) and isinstance(document.get("features"), list)):
        return False
    return "edgeship" in document or any(
        isinstance(feature, dict) and {"frame", "x_px"} <= set(feature.get("properties") or ())
        for feature in document["features"]
    )


@contextmanager
def _reading(subject: str) -> Iterator[None]:
    try:
        yield
    except (ValueError, LookupError, TypeError, AttributeError, OverflowError) as error:
        cause = f"{error} is missing" if isinstance(error, KeyError) else error
        raise InputError(f"{subject} cannot be read: {cause}. Mend it there.") from error


def _to_wgs84(features: Sequence[dict[str, Any]], crs: Mapping[str, Any] | None) -> None:
    """A GIS may save in the coordinate system of its map."""
    if not crs or (name := crs["properties"]["name"]).endswith(_WGS84_NAMES):
        return
    from rasterio.warp import transform_geom

    placed = [feature for feature in features if feature.get("geometry")]
    shapes = transform_geom(name, "EPSG:4326", [feature["geometry"] for feature in placed])
    for feature, shape in zip(placed, shapes, strict=True):
        feature["geometry"] = shape


def _checked(summary: Mapping[str, Any]) -> Report:
    """What an edit has broken shows here, while the file can still be named."""
    report = report_of(summary)
    report.headline()
    if report.placement:
        report.placement.scanned_shape()
    return report


def _by_frame(
    reports: list[Report], counts: list[int], features: Sequence[Feature]
) -> Iterator[tuple[Report, list[Feature]]]:
    """Frames of one name are told apart by their time, and then by their counts in turn.

    A frame that only its features tell of gets a report too, of which little is known.
    """
    named: dict[str, list[int]] = defaultdict(list)
    for index, report in enumerate(reports):
        named[report.frame].append(index)
    groups: dict[int, list[Feature]] = defaultdict(list)
    listed = len(reports)
    for feature in features:
        time, name = feature.detection.time, feature.frame or NO_FRAME
        choices = named[name] if feature.frame else _holding(reports[:listed], feature)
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


def _holding(reports: Sequence[Report], feature: Feature) -> list[int]:
    """The frames that a feature without one was drawn on. None, if they are of different days."""
    found = feature.detection
    if len(reports) == 1 and not reports[0].placement:
        return [0]
    if found.lon is None or found.lat is None:
        return []
    holding = [
        index
        for index, report in enumerate(reports)
        if report.placement
        and not (found.time and report.time and found.time.date() != report.time.date())
        and report.placement.holds(found.lon, found.lat)[0]
    ]
    days = {time and time.date() for time in (reports[index].time for index in holding)}
    return holding if len(days) == 1 else []
