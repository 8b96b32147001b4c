"""Labels from reports that an analyst has reviewed."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path, PurePosixPath
from typing import Any

import numpy as np
import shapely

from edgeship.console import say
from edgeship.datasets.labels import Scene, Ship
from edgeship.datasets.outlines import bounds
from edgeship.errors import InputError
from edgeship.frames.geo.placement import whole_frame
from edgeship.frames.opening import open_frame
from edgeship.frames.options import FrameOptions
from edgeship.geometry import Box
from edgeship.reports.reading import NotAReportError, read_report
from edgeship.reports.records import Detection, Report
from edgeship.survey.copies import distinct_frames, scanned_name
from edgeship.survey.inputs import oldest_first, report_files
from edgeship.survey.overlaps import split_overlaps

REVIEW_ENDINGS = (".geojson", ".gpkg")

_UNMEASURED_SIDE_PX = 20
_MARGIN_PX = 8
_SAME_PLACE_PX = 20


def read_review(file: Path) -> list[Report]:
    """Reads the frames of a report that has a verdict in it. Any other file gives none."""
    if file.suffix.lower() not in REVIEW_ENDINGS:
        return []
    try:
        reports = split_overlaps(read_report(file))
    except NotAReportError:
        return []
    return reports if any(map(_is_reviewed, reports)) else []


def find_reviews(folder: Path) -> dict[Path, list[Report]]:
    """Reads every reviewed report under a folder, the oldest first."""
    files = oldest_first(report_files(folder))
    return {file: reports for file in files if (reports := read_review(file))}


def reviewed_scenes(
    reviews: Mapping[Path, Sequence[Report]], options: FrameOptions | None
) -> list[Scene]:
    """Turns reviewed reports into labelled frames.

    Accepted and added vessels are ships, and rejected ones are background. A detection without a
    verdict counts neither way, and a frame without any verdict is left out.
    """
    folders = list(dict.fromkeys(file.parent for file in reviews))
    frames = distinct_frames(report for reports in reviews.values() for report in reports)
    scenes = [_scene(report, folders, options) for report in frames if _is_reviewed(report)]
    if not scenes:
        raise InputError(
            f"{next(iter(reviews))} is not a reviewed report. Accept, reject or add vessels on a "
            "report's page, and save that."
        )
    if left_out := len(frames) - len(scenes):
        say(f"{left_out} of {len(frames)} frames have no verdict in them, and are left out.")
    return scenes


def _is_reviewed(report: Report) -> bool:
    return any(detection.review for detection in report.detections)


def _scene(report: Report, folders: Sequence[Path], given: FrameOptions | None) -> Scene:
    options = _as_scanned(report, given or FrameOptions())
    path = _frame_file(report, folders, options)
    placed = [
        detection
        for detection in report.detections
        if not math.isnan(detection.x_px + detection.y_px)
    ]
    labels = [(detection.review, _ship(detection)) for detection in placed]
    ships = tuple(ship for review, ship in labels if review in ("accepted", "added"))
    unsure = tuple(
        (ship.box.x_px, ship.box.y_px, ship.diagonal_px / 2 + _MARGIN_PX)
        for review, ship in labels
        if review is None
    )
    return Scene(path, ships, unsure, options, _shown_px(report, [ship for _, ship in labels]))


def _ship(detection: Detection) -> Ship:
    box = detection.box
    if not (box.length_px > 0 and math.isfinite(box.axis_deg)):
        side = box.length_px if box.length_px > 0 else _UNMEASURED_SIDE_PX
        return Ship(bounds(Box(box.x_px, box.y_px, side, side, 0).corners()))
    return Ship(bounds(box.corners()), "ship", box.length_px, box.axis_deg)


def _shown_px(report: Report, ships: Sequence[Ship]) -> Any:
    """Returns the area where the analyst could see ships, or None if that is the whole frame."""
    placement = report.placement
    if not placement or placement.scanned_px in (None, whole_frame(placement.size_px)):
        return None
    boxes = [shapely.box(*ship.bounds_px).buffer(_MARGIN_PX) for ship in ships]
    return shapely.union_all([placement.scanned_shape_px, *boxes])


def _as_scanned(report: Report, options: FrameOptions) -> FrameOptions:
    """Returns the options with the scan's --gsd and --bands, unless they have their own."""
    if report.reading.pixel_size_from == "--gsd" and not options.gsd_m:
        options = replace(options, gsd_m=report.reading.pixel_size_m[0])
    if report.reading.bands_from == "--bands" and not options.bands:
        options = replace(options, bands=report.reading.bands)
    return options


def _frame_file(report: Report, folders: Sequence[Path], options: FrameOptions) -> Path:
    """Finds the reviewed frame's file.

    It is sought beside the report, under as much of its path as exists there, and then where it was
    scanned.
    """
    name = scanned_name(report)
    parts = PurePosixPath(name).parts
    beside = [folder.joinpath(*parts[first:]) for first in range(len(parts)) for folder in folders]
    files = [file for file in (*beside, Path(name)) if file.exists()]
    for file in files:
        if _is_frame_of(report, file, options):
            return file
    if files:
        raise InputError(f"{files[0]} is not the frame that was reviewed. Put that in its place.")
    raise InputError(f"{name} was reviewed, but is not here. Put it beside the report.")


def _is_frame_of(report: Report, file: Path, options: FrameOptions) -> bool:
    """Tells whether the file has the size, the time and the place that the report gives.

    Frames of other days and places often have the same name.
    """
    if not report.reading.width_px:
        return True
    with open_frame(file, options) as frame:
        reading = frame.reading
    size_px = report.reading.width_px, report.reading.height_px
    is_timed = reading.time and report.reading.time_from == reading.time_from
    if size_px != (reading.width_px, reading.height_px):
        return False
    if is_timed and reading.time != report.time:
        return False
    if not (report.placement and reading.footprint):
        return True
    return bool(np.abs(report.placement.to_pixels(*reading.footprint[0])).max() < _SAME_PLACE_PX)
