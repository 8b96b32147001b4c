"""Places the ships of a pass on the Earth, and measures them, from the sensor's ground track."""

import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from edgeship.frames.geo.ground_track import GroundTrack
from edgeship.frames.geo.placement import TIE_SHARES, Placement
from edgeship.frames.reading import TRACK, UNSTATED_SIZE, Reading
from edgeship.reports.records import Coverage, Detection, Report


def geolocate(
    ships: Sequence[Detection], track: GroundTrack, pixel_size_m: tuple[float, float]
) -> list[Detection]:
    """Returns the ships placed by the ground track, with true lengths, widths and axes.

    They were measured in pixels of `pixel_size_m`, with axes from up. A ship that has a place
    already keeps its measures, and one beyond the track stays as it is.
    """
    if not ships:
        return []
    points = np.array([(ship.x_px, ship.y_px) for ship in ships], float)
    lon, lat = np.round(track.to_lonlat(*points.T), 6).tolist()
    # From metres right and up, as they were measured, to metres east and north.
    to_ground = track.ground_steps(points) / (pixel_size_m[0], -pixel_size_m[1])
    axes = np.radians(np.array([ship.axis_deg for ship in ships], float))
    east, north = np.einsum("nij,jn->in", to_ground, [np.sin(axes), np.cos(axes)])
    stretches = np.hypot(east, north).tolist()
    areas = np.abs(np.linalg.det(to_ground)).tolist()
    axes_deg = (np.degrees(np.arctan2(east, north)).round(1) % 180).round(1).tolist()
    placed = list(ships)
    for n in np.flatnonzero(track.covers(points[:, 1])).tolist():
        ship = ships[n]
        if ship.lon is None and ship.axis_deg is not None and stretches[n] > 0:
            ship = replace(
                ship,
                length_m=ship.length_m and round(ship.length_m * stretches[n], 1),
                width_m=ship.width_m and round(ship.width_m * areas[n] / stretches[n], 1),
                axis_deg=axes_deg[n],
            )
        placed[n] = replace(ship, lon=lon[n], lat=lat[n])
    return placed


def with_track(report: Report, track: GroundTrack, gsd_m: float | None = None) -> Report:
    """Returns the report of a decoded pass, placed on the Earth by its ground track.

    `gsd_m` is the pixel size that was used on board, for packets that do not say. If neither does,
    it is taken to have been the true one across the track, and the report says that it may not be.
    """
    size_m = _size_on_board(report, track, gsd_m)
    ships = geolocate(report.detections, track, size_m or (track.pixel_size_m[0],) * 2)
    size_from = TRACK if size_m else UNSTATED_SIZE
    reading = Reading(
        pixel_size_m=track.pixel_size_m, pixel_size_from=size_from, position_from=TRACK
    )
    report = replace(report, detections=tuple(ships), reading=reading)
    if not (size_m and report.coverage):
        return report
    areas_px = np.array([*vars(report.coverage).values()]) * 1e6 / math.prod(size_m)
    coverage = Coverage(*(areas_px * math.prod(track.pixel_size_m) / 1e6).round(8).tolist())
    report = replace(report, coverage=coverage)
    size_px = track.width_px, round(np.nansum(areas_px) / track.width_px)
    if not (size_px[1] and track.covers([0, size_px[1]]).all()):
        return report
    ties = np.transpose(track.to_lonlat(*(TIE_SHARES * size_px).T)).round(7).tolist()
    return replace(
        report,
        reading=replace(reading, width_px=size_px[0], height_px=size_px[1]),
        placement=Placement(size_px, tuple(map(tuple, ties)), None),
    )


def _size_on_board(
    report: Report, track: GroundTrack, gsd_m: float | None
) -> tuple[float, float] | None:
    """Returns the pixel size that a decoded pass was measured with, or None if it is unknown."""
    was_placed = any(ship.lon is not None for ship in report.detections)
    if was_placed or report.reading.pixel_size_from == TRACK:
        return track.pixel_size_m
    size_m = report.reading.pixel_size_m[0] or gsd_m
    return (size_m, size_m) if size_m else None
