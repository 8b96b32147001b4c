"""Turns a file of downlink packets into reports, on the ground."""

from pathlib import Path

import numpy as np

from edgeship.console import say
from edgeship.downlink.messages import decode
from edgeship.errors import InputError, UsageError
from edgeship.frames.geo.ground_track import read_track
from edgeship.frames.reading import UNSTATED_SIZE
from edgeship.geometry import east_north_m
from edgeship.reports.geolocation import with_track
from edgeship.reports.records import Report

_MAX_DOWNLINK_MB = 100
_FAR_MOVE_M = 100


def receive(file: Path) -> tuple[list[Report], list[str]]:
    """Returns a report for each message in the file, and a line for each loss."""
    try:
        with file.open("rb") as packets:
            data = packets.read(_MAX_DOWNLINK_MB * 10**6 + 1)
    except OSError as error:
        raise InputError(f"{file} cannot be read: {error.strerror}.") from error
    if len(data) > _MAX_DOWNLINK_MB * 10**6:
        raise InputError(f"{file} is over {_MAX_DOWNLINK_MB} MB, too large to be a downlink.")
    reports, losses = decode(data)
    if not reports:
        raise InputError(f"{file} holds no whole packet. Give a file written by --downlink.")
    return reports, losses


def place(
    reports: list[Report], track: Path, width_px: int | None, gsd_m: float | None
) -> tuple[list[Report], list[str]]:
    """Geolocates a pass by its ground track, and returns it with a line on any unplaced ships.

    `width_px` and `gsd_m` are the values used on board, for packets that do not state them.
    """
    if len(reports) > 1:
        raise UsageError(
            f"The packets hold {len(reports)} messages, and a track is that of one pass. Decode "
            "each file that `stream` wrote by itself."
        )
    (report,) = reports
    sent_px = report.downlink and report.downlink.width_px
    if sent_px and width_px and sent_px != width_px:
        raise UsageError(f"The packets are of lines of {sent_px} pixels. Leave out --width.")
    width_px = sent_px or width_px
    if not width_px:
        raise UsageError("These packets do not say how many pixels a line has. Give --width.")
    if any(ship.x_px > width_px for ship in report.detections):
        raise UsageError(f"Some ships lie beyond {width_px} pixels. Give the true --width.")
    sent = report
    report = with_track(sent, read_track(track, width_px), gsd_m)
    if report.detections and report.reading.pixel_size_from == UNSTATED_SIZE:
        say("The packets do not say what pixel size their lengths were measured with. Give --gsd.")
    moved_m = _farthest_move_m(sent, report)
    if moved_m > _FAR_MOVE_M:
        say(
            f"{track} moves ships by up to {moved_m:.0f} m from the positions that were sent. "
            "Their axes and lengths are still those that were sent."
        )
    unplaced = [ship.y_px for ship in report.detections if ship.lon is None]
    if not unplaced:
        return [report], []
    lines = f"lines {min(unplaced):.0f} to {max(unplaced):.0f}"
    return [report], [f"{track} does not reach {len(unplaced)} of its ships, on {lines}."]


def _farthest_move_m(before: Report, after: Report) -> float:
    pairs = zip(before.detections, after.detections, strict=True)
    places = [(old.lon, old.lat, new.lon, new.lat) for old, new in pairs if old.lon is not None]
    steps = east_north_m(*np.array(places, float).reshape(-1, 4).T)
    return float(np.hypot(*steps.T).max(initial=0))
