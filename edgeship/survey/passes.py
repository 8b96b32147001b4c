"""Groups frames into passes, and works out how much area each frame adds to its pass."""

from collections import defaultdict
from collections.abc import Sequence
from typing import Any

import numpy as np
import shapely

from edgeship.geometry import east_north_m, wrap_deg
from edgeship.reports.records import Report

# Tiles and neighbouring scenes are seconds apart, and the frames of a stereo set about a minute.
LONGEST_GAP_S = 180
_LONGEST_PASS_S = 600
_WIDEST_GAP_M = 50_000


def group_passes(frames: Sequence[Report]) -> list[list[Report]]:
    """Groups frames, which must be in order of time, into passes.

    A frame with no time or place is a pass by itself, and one that failed is in none.
    """
    frames = [report for report in frames if report.status != "failed"]
    time_s = np.array([report.time.timestamp() if report.time else np.nan for report in frames])
    lon, lat, radius_m = np.reshape([_circle(report) for report in frames], (-1, 3)).T
    first_frames = np.arange(len(frames))  # of each frame's pass
    for index in range(len(frames)):
        recent = np.arange(np.searchsorted(time_s[:index], time_s[index] - LONGEST_GAP_S), index)
        steps = east_north_m(lon[recent], lat[recent], lon[index], lat[index])
        is_near = np.hypot(*steps.T) <= radius_m[recent] + radius_m[index] + _WIDEST_GAP_M
        is_under_way = time_s[index] - time_s[first_frames[recent]] <= _LONGEST_PASS_S
        joined = first_frames[recent[is_near & is_under_way]]
        if len(joined):
            first_frames[np.isin(first_frames, [index, *joined])] = joined.min()
    passes = defaultdict(list)
    for first, report in zip(first_frames, frames, strict=True):
        passes[first].append(report)
    return list(passes.values())


def added_areas(frames: Sequence[Report]) -> list[list[float]]:
    """Returns the scanned area and the area of cloud, in km², that each frame adds to its pass.

    Scanned area counts if no earlier frame scanned it. Cloud counts over places that no frame
    scanned, and that no earlier frame counts.
    """
    seen = cloud = [1.0] * len(frames)
    if len(frames) > 1:
        placements = [report.placement for report in frames]
        scanned = [each.scanned_shape() if each else None for each in placements]
        hidden = [
            each.footprint() - shape if each and report.coverage.cloud_km2 > 0 else None
            for report, each, shape in zip(frames, placements, scanned, strict=True)
        ]
        shares = _new_shares([*scanned, *hidden])
        seen, cloud = shares[: len(frames)], shares[len(frames) :]
    areas_km2 = [(report.coverage.scanned_km2, report.coverage.cloud_km2) for report in frames]
    return list((np.nan_to_num(areas_km2) * np.transpose([seen, cloud])).round(6).tolist())


def _circle(report: Report) -> tuple[float, float, float]:
    """Returns the longitude, latitude and radius of a frame or, if it is decoded, of its ships."""
    if report.placement:
        return (*report.placement.centre, report.placement.radius_m)
    places = [
        (detection.lon, detection.lat)
        for detection in report.detections
        if detection.lon is not None
    ]
    if not places:
        return np.nan, np.nan, np.nan
    lon, lat = np.array(places, float).T
    return lon[0], lat[0], np.hypot(*east_north_m(lon[0], lat[0], lon, lat).T).max()


def _new_shares(shapes: list[Any]) -> list[float]:
    """Returns the share of each shape that no earlier one covers. An unknown shape gets 1."""
    wests = shapely.bounds(shapes)[:, 0]
    if np.isnan(wests).all():
        return [1.0] * len(shapes)
    from_first = np.nan_to_num(wests - wests[~np.isnan(wests)][0])
    turns = np.round(wrap_deg(from_first) - from_first)  # across the antimeridian
    shapes = [
        shapely.affinity.translate(shape, turn) if turn else shape
        for shape, turn in zip(shapes, turns, strict=True)
    ]
    tree = shapely.STRtree(shapes)
    shares = []
    for index, shape in enumerate(shapes):
        rest = shape
        for other in np.sort(tree.query(shape)):
            if other >= index or rest.is_empty:
                break
            rest = rest.difference(shapes[other])
        shares.append(rest.area / shape.area if shape else 1.0)
    return shares
