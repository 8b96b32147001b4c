"""Keeps the frames of a pass from listing one unseen vessel twice. It needs no extra."""

from collections.abc import Iterable, Sequence
from dataclasses import replace

from edgeship.reports.records import Report


def matched_mmsis(reports: Sequence[Report]) -> set[str]:
    """Returns the MMSIs that AIS has given to the reports' vessels."""
    matches = (vessel.ais for report in reports for vessel in report.vessels)
    return {match.mmsi for match in matches if match and match.mmsi is not None}


def list_unseen_once(reports: Sequence[Report], listed: Iterable[str] = ()) -> list[Report]:
    """Returns the reports of a pass, without the unseen vessels that are accounted for.

    A vessel is accounted for if any frame detected it, if an earlier frame lists it, or if its MMSI
    is in `listed`. That happens when the frames were matched one by one.
    """
    accounted = matched_mmsis(reports) | set(listed)
    results = []
    for report in reports:
        if report.unseen:
            unseen = tuple(vessel for vessel in report.unseen if vessel.mmsi not in accounted)
            accounted |= {vessel.mmsi for vessel in unseen}
            report = replace(report, unseen=unseen)
        results.append(report)
    return results
