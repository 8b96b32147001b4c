"""Frames that several reports tell of, such as a report and the copy that an analyst saved."""

import json
import math
import re
from collections import Counter, defaultdict
from collections.abc import Hashable, Iterable, Iterator, Sequence
from dataclasses import replace

from edgeship.reports.records import Detection, Entry

_NUMBERED = re.compile(r" \(\d+\)$")


def distinct_frames(entries: Iterable[Entry]) -> list[Entry]:
    """Each scan once, in order of time, under a name that no other has."""
    alike: dict[Hashable, list[Entry]] = defaultdict(list)
    for entry in entries:
        scans = alike[_identity(entry)]
        for index, scan in enumerate(scans):
            if _is_same_scan(scan, entry):
                scans[index] = _joined(scan, entry)
                break
        else:
            scans.append(entry)
    frames = [scan for scans in alike.values() for scan in scans]
    frames.sort(key=lambda entry: (entry.time.timestamp() if entry.time else math.inf, entry.frame))
    return list(_named_apart(frames))


def scanned_name(entry: Entry) -> str:
    """The name that the frame was scanned under, before a survey told it from its namesakes."""
    return _NUMBERED.sub("", entry.frame)


def _identity(entry: Entry) -> Hashable:
    facts = [entry.facts.get(name) for name in ("coverage", "provenance", "error")]
    # A browser writes 3.0 as 3.
    numbers_alike = json.loads(json.dumps(facts), parse_int=float)
    centre = entry.placement and entry.placement.centre
    return scanned_name(entry), entry.time, centre, json.dumps(numbers_alike, sort_keys=True)


def _is_same_scan(one: Entry, other: Entry) -> bool:
    """Either may have lost some of its detections to an editor."""
    first, second = (
        {(found.id, found.score) for found in entry.detections if not math.isnan(found.score)}
        for entry in (one, other)
    )
    return first <= second or second <= first


def _joined(earlier: Entry, later: Entry) -> Entry:
    """With all that was done to either."""
    ships = {_key(found): found for found in earlier.detections}
    last_id = max((found.id for found in (*earlier.detections, *later.detections)), default=0)
    added_ids = {found.id for found in earlier.detections if math.isnan(found.score)}
    for found in later.detections:
        if before := ships.get(_key(found)):
            is_checked = found.ais and found.ais.state != "not_checked"
            found = replace(
                found,
                id=before.id,
                ais=found.ais if is_checked else before.ais or found.ais,
                review=found.review or before.review,
                properties={**before.properties, **found.properties},
            )
        elif found.id in added_ids:
            found = replace(found, id=(last_id := last_id + 1))
        ships[_key(found)] = found
    return replace(
        later,
        facts={**earlier.facts, **later.facts},
        detections=tuple(sorted(ships.values(), key=lambda found: found.id)),
        unseen=earlier.unseen if later.unseen is None else later.unseen,
        members={**earlier.members, **later.members},
    ).recounted()


def _key(found: Detection) -> Hashable:
    """Two analysts may give one id to different vessels, so those go by their place."""
    if math.isnan(found.score):
        return (found.x_px, found.y_px) if found.lon is None else (found.lon, found.lat)
    return found.id


def _named_apart(frames: Sequence[Entry]) -> Iterator[Entry]:
    taken = {entry.frame for entry in frames}
    uses: Counter[str] = Counter()
    for entry in frames:
        name = entry.frame
        uses[name] += 1
        if uses[name] > 1:
            while (numbered := f"{scanned_name(entry)} ({uses[name]})") in taken:
                uses[name] += 1
            taken.add(numbered)
            entry = replace(entry, frame=numbered)
        yield entry
