"""`Ais`, which writes what AIS says into reports. Needs the `ais` extra."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np

from edgeship.ais.database import AisDatabase
from edgeship.ais.matching import UNDECIDED, ScannedFrame, Unseen
from edgeship.ais.pairing import Ships
from edgeship.ais.records import AisMatch
from edgeship.reports.records import Detection, Report

NO_TIME = "the frame has no time (give it with --time)"
NO_POSITION = "the frame has no georeference"
_USUAL_PIXEL_M = 3


class Ais(AisDatabase):
    """AIS files or folders of them, read once, and matched with any number of reports."""

    def match(self, report: Report) -> Report:
        """The report with `ais` on its detections, and with its `unseen` vessels.

        What these files do not cover keeps its earlier state.
        """
        return self.match_pass([report])[0]

    def match_pass(self, reports: Sequence[Report], overlapping: bool = False) -> list[Report]:
        """Like `match`, for the frames of one pass.

        A track names one ship in all of them or, if they are `overlapping`, one in each.
        """
        matches, unseen = self.matcher.match(_ships(reports), _frames(reports), overlapping)
        remaining, unheard = iter(matches), self._unheard(reports)
        detections = [
            tuple(replace(each, ais=_state(each, remaining, unheard)) for each in report.detections)
            for report in reports
        ]
        lists = _merge_unseen(reports, unseen, detections, matches, unheard)
        return [
            replace(report, detections=found, unseen=vessels)
            for report, found, vessels in zip(reports, detections, lists, strict=True)
        ]

    def _unheard(self, reports: Sequence[Report]) -> set[str | None]:
        """The MMSIs from earlier matching of which these files have no fix near that time."""
        named = [
            (found.ais.mmsi, found.time.timestamp())
            for report in reports
            for found in report.detections
            if found.time and found.ais and found.ais.mmsi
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
        return set(mmsis) - self.matcher.heard(min(times), max(times))


def _frames(reports: Sequence[Report]) -> dict[int, ScannedFrame]:
    return {
        number: ScannedFrame(report.placement, report.time.timestamp())
        for number, report in enumerate(reports)
        if report.time and report.placement and report.placement.scanned_px is not None
    }


def _ships(reports: Sequence[Report]) -> Ships:
    """The detections that can be checked, in the order in which `_state` asks for them."""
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


def _state(
    found: Detection, matches: Iterator[AisMatch], unheard: set[str | None]
) -> AisMatch | None:
    """The detection's next match, or its earlier state if that says more."""
    if found.review == "rejected":
        return None
    if not _is_placed(found):
        new = AisMatch("not_checked", reason=NO_POSITION)
    elif not found.time:
        new = AisMatch("not_checked", reason=NO_TIME)
    else:
        new = next(matches)
    old = found.ais
    if old and old.mmsi in unheard and new.state == "unmatched":
        return old  # another source heard what this one did not
    if old is None or new.state != "not_checked":
        return new
    if new.reason in UNDECIDED:
        return old if old.state == "matched" else new
    return old if old.state != "not_checked" or old.reason in UNDECIDED else new


def _merge_unseen(
    reports: Sequence[Report],
    fresh: dict[int, Unseen],
    detections: Sequence[Sequence[Detection]],
    matches: Sequence[AisMatch],
    unheard: set[str | None],
) -> list[Unseen | None]:
    """Each frame's new list, or else its earlier one, less vessels that are accounted for."""
    matched = {found.ais.mmsi for frame in detections for found in frame if found.ais}
    matched_earlier = matched - {match.mmsi for match in matches}
    accounted = matched | {vessel.mmsi for vessels in fresh.values() for vessel in vessels}
    lists: list[Unseen | None] = []
    for number, report in enumerate(reports):
        if number in fresh:
            kept = [each for each in report.unseen or () if each.mmsi in unheard]
            both = (*fresh[number], *kept)
            lists.append(tuple(each for each in both if each.mmsi not in matched_earlier))
        elif report.unseen is None:
            lists.append(None)
        else:
            lists.append(tuple(each for each in report.unseen if each.mmsi not in accounted))
            accounted |= {each.mmsi for each in report.unseen}
    return lists
