"""A seeded port and its approaches: 500 vessels, their AIS as a CSV file, and one frame of them.

Places are complex numbers, in metres east (real) and north (imaginary) of the frame's centre.
"""

from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path

import numpy as np

from edgeship.frames.reading import Reading
from edgeship.reports.records import Detection, Report

TIME = datetime(2024, 3, 21, 12, tzinfo=UTC)
LON, LAT = 4.0, 52.0
DEGREE_M = 68_678 + 111_267j
KNOT_M_S = 0.5144
CLOCK_S = np.arange(-3600, 3601, 10)
FISHING, PLEASURE, TUG, CARGO, TANKER = 30, 37, 52, 70, 80
HEADER = "MMSI,BaseDateTime,LAT,LON,SOG,COG,VesselName,VesselType,Length"


@dataclass
class Vessel:
    """A simulated vessel.

    `path` gives its centre and its heading, as a unit number, at times in seconds from the frame.
    """

    group: str
    type: int
    length_m: float
    path: Callable[[np.ndarray], tuple[np.ndarray, np.ndarray]]
    is_moving: bool = False
    mmsi: int = 0
    is_dark: bool = False

    def at(self, time_s):
        centre, heading = self.path(np.array([time_s], float))
        return centre[0], heading[0]


def simulate(seed: int, csv: Path) -> tuple[Report, list[Vessel]]:
    """Writes the AIS file. Returns the frame's report, and the vessel of each detection."""
    rng = np.random.default_rng(seed)
    vessels = [*berths(rng), *marina(rng), *anchorage(rng), *lanes(rng), *small_craft(rng)]
    vessels += tugs(rng, [each for each in vessels if each.length_m > 100])
    assert len(vessels) == 500
    for number, vessel in enumerate(rng.permutation(vessels)):
        vessel.mmsi, vessel.is_dark = 244_000_000 + number, number < 100
    broadcasting = [each for each in vessels if not each.is_dark]
    for first, second in rng.choice(broadcasting, (10, 2), replace=False):
        second.mmsi = first.mmsi
    for vessel, sloppy in zip(
        rng.choice(broadcasting, 3, replace=False), (123456789, 1193046, 982440001), strict=True
    ):
        vessel.mmsi = sloppy
    rows = [row for n, each in enumerate(broadcasting) for row in broadcasts(rng, each, n)]
    rows += beacons(rng, [each for each in vessels if each.is_dark])
    csv.write_text("\n".join([HEADER, *rows]) + "\n")
    return frame(rng, vessels, pixel_m=(3, 10)[seed % 2])


def tally(report: Report, vessels: list[Vessel]) -> Counter:
    """Counts the detections by (whether the vessel is dark, outcome)."""
    counts = Counter()
    for detection, vessel in zip(report.detections, vessels, strict=True):
        outcome = detection.ais.state
        if outcome == "matched" and (vessel.is_dark or int(detection.ais.mmsi) != vessel.mmsi):
            outcome = "misnamed"
        counts[vessel.is_dark, outcome] += 1
    return counts


def share(counts: Counter, is_dark: bool, outcome: str) -> float:
    total = sum(count for (dark, _), count in counts.items() if dark == is_dark)
    return counts[is_dark, outcome] / total


def merchant(rng, group, path, length_m=None, is_moving=False):
    length_m = length_m or rng.uniform(80, 330)
    return Vessel(group, rng.choice([CARGO, TANKER]), length_m, path, is_moving)


def moored(centre, heading):
    return lambda times: (np.full(len(times), centre), np.full(len(times), heading))


def berths(rng):
    """Yields ten ships bow to stern along each of seven quays, 250 m apart."""
    along = np.exp(1j * rng.uniform(0, np.pi))
    for quay in range(7):
        reach_m = 0
        for length_m in rng.uniform(80, 330, 10):
            centre = -16_000 + along * (reach_m + length_m / 2 + 250j * quay)
            yield merchant(rng, "berth", moored(centre, along * rng.choice([-1, 1])), length_m)
            reach_m += length_m + rng.uniform(15, 40)


def marina(rng):
    """Yields ten fishing boats side by side, 35 m apart, at each of four piers."""
    for pier, slip in np.ndindex(4, 10):
        path = moored(-16_000 - 5000j + 35 * slip + 120j * pier, 1j)
        yield Vessel("marina", FISHING, rng.uniform(20, 45), path)


def anchorage(rng):
    """Yields ships about 700 m apart, which swing round their anchors with the tide."""
    tide = rng.uniform(0, 2 * np.pi)

    def swinging(anchor, scope_m, lag):
        def path(times):
            angle = tide + lag + np.pi / 2 * np.tanh(3 * np.sin(times / 7100 + tide))
            heading = np.exp(1j * (angle + 0.15 * np.sin(times / 150 + 50 * lag)))
            return anchor - scope_m * np.exp(1j * angle), heading

        return path

    for row, column in np.ndindex(10, 12):
        anchor = -8000 + 7000j + 700 * (column + 1j * row) + scatter(rng, 90)
        length_m = rng.uniform(80, 330)
        path = swinging(anchor, length_m / 2 + rng.uniform(50, 150), rng.normal(0, 0.2))
        yield merchant(rng, "anchorage", path, length_m)


def under_way(places):
    heading = np.gradient(places)
    heading /= np.abs(heading)
    return lambda times: (np.interp(times, CLOCK_S, places), np.interp(times, CLOCK_S, heading))


def lanes(rng):
    """Yields ships in two lanes each way, which turn up to 60° every 6 km. Speeds drift by 1/6."""
    for start in (-2000j, -9000j):
        way_m = np.arange(-80_000, 80_000, 100)
        bearings = rng.uniform(-0.52, 0.52, 28)[(way_m + 80_000) // 6000]
        route = np.cumsum(100 * np.exp(1j * np.convolve(bearings, np.ones(8) / 8, "same")))
        route += start - route[800]
        for number, now_m in enumerate(np.linspace(-12_000, 20_000, 65)):
            sense = (-1) ** number
            drift = 1 + np.sin(CLOCK_S / rng.uniform(300, 900) + rng.uniform(0, 7)) / 6
            run_m = np.cumsum(10 * rng.uniform(8, 20) * KNOT_M_S * drift)
            run_m = now_m + rng.normal(0, 200) + sense * (run_m - run_m[len(run_m) // 2])
            places = np.interp(run_m, way_m, route) + 1j * (500 * sense + rng.normal(0, 150))
            yield merchant(rng, "lane", under_way(places), is_moving=True)


def small_craft(rng):
    """Yields boats that wander, half of them in two fishing grounds."""
    grounds = [(12_000 + 9000j, 1500), (6000 + 13_000j, 1500), (0, 9000), (0, 9000)]
    for number in range(100):
        ground, spread_m = grounds[number % 4]
        angle = rng.uniform(0, 7) + np.cumsum(rng.normal(0, 0.08, len(CLOCK_S)))
        places = np.cumsum(10 * rng.uniform(2, 10) * KNOT_M_S * np.exp(1j * angle))
        places += ground + scatter(rng, spread_m) - places[len(places) // 2]
        kind = FISHING if ground else PLEASURE
        yield Vessel("small craft", kind, rng.uniform(15, 50), under_way(places), True)


def tugs(rng, hosts):
    """Returns tugs, each of which stays against the side of one of the hosts."""

    def alongside(host, offset):
        def path(times):
            centre, heading = host.path(times)
            return centre + heading * offset, heading

        return path

    boats = []
    for host in rng.choice(hosts, 40, replace=False):
        side_m = rng.choice([-1, 1]) * (host.length_m / 13 + rng.uniform(6, 25))
        path = alongside(host, host.length_m * rng.uniform(-0.45, 0.45) + 1j * side_m)
        boats.append(Vessel("tug", TUG, rng.uniform(20, 38), path, host.is_moving))
    return boats


def broadcast_times(rng, vessel):
    """Returns the times at which a vessel is heard.

    It sends each minute under way and every three at rest, with losses, and with silences round the
    frame's time.
    """
    span_s, interval_s = (3500, 60) if vessel.is_moving else (6 * 3600, 180)
    times = np.arange(-span_s + rng.uniform(0, interval_s), span_s, interval_s).round()
    times = times[rng.random(len(times)) > (0.6 if vessel.length_m < 50 else 0.25)]
    chance = rng.random()
    if chance < 0.12:
        silence_s = rng.uniform(5, 30) * 60
    elif chance < (0.15 if vessel.is_moving else 0.22):
        silence_s = rng.uniform(30, 60 if vessel.is_moving else 360) * 60
    else:
        return times
    start_s = -silence_s * rng.random()
    return times[(times < start_s) | (times > start_s + silence_s)]


def broadcasts(rng, vessel, number):
    times = broadcast_times(rng, vessel)
    is_merchant = vessel.type in (CARGO, TANKER)
    forward = rng.uniform(-0.45, -0.3) if is_merchant and rng.random() < 0.8 else rng.normal(0, 0.2)
    antenna = vessel.length_m * (np.clip(forward, -0.45, 0.45) + 1j * rng.uniform(-0.05, 0.05))
    centres, headings = vessel.path(times)
    places = centres + headings * antenna + scatter(rng, 5, len(times))
    velocity = (vessel.path(times + 5)[0] - vessel.path(times - 5)[0]) / 10
    velocity += scatter(rng, 0.07, len(times))

    is_glitch = rng.random(len(times)) < 0.01
    if rng.random() < 0.08:
        is_glitch[np.abs(times).argmin()] = True
    jumps = 10 ** rng.uniform(2.5, 5, len(times)) * np.exp(2j * np.pi * rng.random(len(times)))
    places += is_glitch * jumps

    chance = rng.random()
    error = rng.uniform(0.7, 1.3) if rng.random() < 0.03 else 1
    length = "" if chance < 0.15 else f"{vessel.length_m * error:.0f}"
    declared = ",," if chance < 0.04 else f"VESSEL {number},{vessel.type},{length}"
    return rows_of(vessel.mmsi, times, places, velocity if rng.random() > 0.05 else None, declared)


def beacons(rng, dark):
    """Returns the rows of beacons and buoys of every kind, each about 100 m from a dark ship."""
    kinds = [(970_120_000, ""), (972_120_000, ""), (992_440_000, ""), (941_200_000, "")]
    kinds += [(190_000_000, "NET 12 87%")]
    times, rows = np.arange(-1750, 1800, 180), []
    for number, vessel in enumerate(rng.choice(dark, 20, replace=False)):
        mmsi, name = kinds[number % len(kinds)]
        places = vessel.at(0)[0] + scatter(rng, 70) + scatter(rng, 5, len(times))
        rows += rows_of(mmsi + number, times, places, 0 * places, f"{name},,")
    return rows


def rows_of(mmsi, times, places, velocity, declared):
    stamps = np.datetime_as_string((TIME.timestamp() + times).astype("datetime64[s]")).tolist()
    motion = [","] * len(times)
    if velocity is not None:
        knots, courses = (np.abs(velocity) / KNOT_M_S).tolist(), bearing_deg(velocity).tolist()
        motion = [f"{sog:.1f},{cog:.1f}" for sog, cog in zip(knots, courses, strict=True)]
    lon, lat = (values.tolist() for values in lonlat(places))
    return [
        f"{mmsi},{stamp},{y:.5f},{x:.5f},{moving},{declared}"
        for stamp, y, x, moving in zip(stamps, lat, lon, motion, strict=True)
    ]


def frame(rng, vessels, pixel_m):
    """Returns a report of the vessels with a real frame's errors, and the vessels that it shows.

    The georeference is shifted and turned, and the clock is off. One vessel in twenty is missed,
    and every other tug is lost against its ship.
    """
    shift, turn, clock_s = scatter(rng, 35), np.exp(1j * rng.normal(0, 4e-4)), rng.normal(0, 3)
    seen = [each for each in vessels if rng.random() > (0.5 if each.group == "tug" else 0.05)]
    detections = []
    for number, vessel in enumerate(seen):
        centre, heading = vessel.at(clock_s)
        speed_m_s = abs(vessel.at(clock_s + 1)[0] - centre)
        wake_m = speed_m_s * rng.uniform(0, 10) if vessel.length_m < 50 else 0
        cut_m = vessel.length_m * rng.uniform(0.2, 0.6) if rng.random() < 0.03 else 0
        centre += scatter(rng, 2 + pixel_m / 2) - heading * (wake_m + cut_m) / 2
        length_m = vessel.length_m * rng.normal(1, 0.06) + rng.normal(0, 1.5 * pixel_m)
        length_m = max(length_m + wake_m - cut_m, 10)
        axis_deg = bearing_deg(heading) + rng.normal(0, 2 + 100 * pixel_m / vessel.length_m / 2)
        lon, lat = lonlat(centre * turn + shift)
        detections.append(
            Detection(number, 0, 0, 0.9, lon, lat, length_m, axis_deg=axis_deg % 180, time=TIME)
        )
    reading = Reading(pixel_size_m=(pixel_m, pixel_m))
    return Report("port", tuple(detections), reading=reading, time=TIME), seen


def scatter(rng, deviation, count=None):
    return rng.normal(0, deviation, count) + 1j * rng.normal(0, deviation, count)


def bearing_deg(direction):
    return (90 - np.degrees(np.angle(direction))) % 360


def lonlat(places):
    return LON + places.real / DEGREE_M.real, LAT + places.imag / DEGREE_M.imag
