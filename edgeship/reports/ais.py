"""Adds AIS matches to reports. It needs the `ais` extra."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np

from edgeship.ais.database import AisDatabase
from edgeship.ais.matching import UNDECIDED, ScannedFrame, Unseen
from edgeship.ais.pairing import Ships
from edgeship.ais.records import AisMatch
from edgeship.reports.records import Detection, Report
from edgeship.reports.unseen import list_unseen_once, matched_mmsis

NO_TIME = "the frame has no time (give it with --time)"
NO_POSITION = "the frame has no georeference"
_USUAL_PIXEL_M = 3


class Ais(AisDatabase):
    """Reads AIS files, or folders of them, once, and matches any number of reports with them."""

    def match(self, report: Report) -> Report:
        """Returns the report with `ais` set on its detections, and with its `unseen` vessels.

        Whatever these files do not cover keeps its earlier state.
        """
        return self.match_pass([report])[0]

    def match_pass(self, reports: Sequence[Report], overlapping: bool = False) -> list[Report]:
        """Does what `match` does, for all the frames of one pass together.

        A track names one ship in all of them or, if they are `overlapping`, one in each.
        """
        ships, frames = _ship_arrays(reports), _scanned_frames(reports)
        matches, unseen = self.matcher.match(ships, frames, overlapping)
        unheard = self._unheard(reports)
        remaining = iter(matches)
        matched = []
        for report in reports:
            detections = tuple(
                replace(detection, ais=_next_state(detection, remaining, unheard))
                for detection in report.detections
            )
            matched.append(replace(report, detections=detections))
        return _with_unseen(matched, unseen, matches, unheard)

    def _unheard(self, reports: Sequence[Report]) -> set[str | None]:
        """Returns the MMSIs from an earlier match that these files did not hear near that time."""
        named = [
            (detection.ais.mmsi, detection.time.timestamp())
            for report in reports
            for detection in report.detections
            if detection.time and detection.ais and detection.ais.mmsi
        ]
        named += [
            (vessel.mmsi, report.time.timestamp())
            for report in reports
            for vessel in report.unseen or ()
            if report.time
        ]
        if not named:
            return set()
        mmsis, times = zip(*named, strict=True)
        return set(mmsis) - self.matcher.mmsis_heard(min(times), max(times))


def _scanned_frames(reports: Sequence[Report]) -> dict[int, ScannedFrame]:
    return {
        number: ScannedFrame(report.placement, report.time.timestamp())
        for number, report in enumerate(reports)
        if report.time and report.placement and report.placement.scanned_px is not None
    }


def _ship_arrays(reports: Sequence[Report]) -> Ships:
    """Returns the detections that can be checked, in the order that `_next_state` takes them."""
    rows = []
    for number, report in enumerate(reports):
        pixel_m = max(report.reading.pixel_size_m) or _USUAL_PIXEL_M
        rows += [
            (
                number,
                ship.time.timestamp(),
                ship.lon,
                ship.lat,
                ship.length_m,
                ship.axis_deg,
                pixel_m,
            )
            for ship in report.vessels
            if ship.time and _is_placed(ship)
        ]
    frame, *columns = np.array(rows, float).reshape(-1, 7).T
    return Ships(frame.astype(np.intp), *columns)


def _is_placed(ship: Detection) -> bool:
    return ship.lon is not None and ship.lat is not None


def _next_state(
    detection: Detection, matches: Iterator[AisMatch], unheard: set[str | None]
) -> AisMatch | None:
    """Returns the detection's new state, or its earlier one if that says more.

    A detection that can be checked takes the next of `matches`.
    """
    if detection.review == "rejected":
        return None
    if not _is_placed(detection):
        new = AisMatch("not_checked", reason=NO_POSITION)
    elif not detection.time:
        new = AisMatch("not_checked", reason=NO_TIME)
    else:
        new = next(matches)
    old = detection.ais
    if old and old.mmsi in unheard and new.state == "unmatched":
        return old  # another source heard what this one did not
    if old is None or new.state != "not_checked":
        return new
    if new.reason in UNDECIDED:
        return old if old.state == "matched" else new
    return old if old.state != "not_checked" or old.reason in UNDECIDED else new


def _with_unseen(
    reports: Sequence[Report],
    new_lists: dict[int, Unseen],
    matches: Sequence[AisMatch],
    unheard: set[str | None],
) -> list[Report]:
    """Returns the reports with their new lists of unseen vessels, which are keyed by their index.

    A frame with a new list also keeps the vessels that only an earlier source heard. A frame
    without one keeps its earlier list, less the vessels that are now accounted for.
    """
    newly_listed = {vessel.mmsi for vessels in new_lists.values() for vessel in vessels}
    with_old_lists = [
        replace(report, unseen=None) if number in new_lists else report
        for number, report in enumerate(reports)
    ]
    results = list_unseen_once(with_old_lists, newly_listed)

    matched_earlier = matched_mmsis(reports) - {match.mmsi for match in matches}
    for number, vessels in new_lists.items():
        kept = [vessel for vessel in reports[number].unseen or () if vessel.mmsi in unheard]
        unseen = tuple(vessel for vessel in (*vessels, *kept) if vessel.mmsi not in matched_earlier)
        results[number] = replace(reports[number], unseen=unseen)
    return results
