"""Detections against the labels of whole scenes. docs/evaluation.md states the rule."""

import math
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import shapely

from edgeship.datasets.labels import Scene, Ship
from edgeship.reports.records import Detection, Report

LENGTH_CLASSES = ("0–100 m", "100–200 m", "200–300 m", "300 m and over")

_HIT_MARGIN_PX, _HIT_MARGIN_M = 8, 30  # whichever is less
_EDGE_MARGIN_PX = 24
_SMALL_SHIP_M, _SMALL_SHIPS_FORGIVEN_A_SCENE = 100, 2
# Labels are taken to leave boats out, unless this share of them is of boats.
_BOAT_M, _BOAT_SHARE = 60, 0.1
_BOAT_PX = 10  # in coarse frames, labels that leave boats out also leave out longer ones


@dataclass(frozen=True)
class SceneScore:
    """`hits` pairs each ship found with its detection. `pixel_sizes_m` has each scene's.

    `unlabelled_boats` are short detections that count neither way, as the labels have no boats.
    """

    hits: list[tuple[Scene, Ship, Detection]]
    misses: list[tuple[Scene, Ship]]
    false_alarms: list[tuple[Scene, Detection]]
    unlabelled_boats: int
    scanned_km2: float
    pixel_sizes_m: dict[Scene, float]

    @property
    def precision(self) -> float:
        return len(self.hits) / max(1, len(self.hits) + len(self.false_alarms))

    @property
    def recall(self) -> float:
        return len(self.hits) / max(1, len(self.hits) + len(self.misses))

    @property
    def f1(self) -> float:
        wrong = len(self.misses) + len(self.false_alarms)
        return 2 * len(self.hits) / max(1, 2 * len(self.hits) + wrong)

    def summary(self) -> dict[str, Any]:
        found = [(scene, ship) for scene, ship, _ in self.hits]
        measured = [hit for hit in self.hits if hit[1].length_px > 0 and hit[2].length_m]
        return {
            "ships": len(self.hits) + len(self.misses),
            "found": len(self.hits),
            "false_alarms": len(self.false_alarms),
            "unlabelled_boats": self.unlabelled_boats,
            "precision": self.precision,
            "recall": self.recall,
            "f1": self.f1,
            "scanned_km2": self.scanned_km2,
            "false_alarms_per_100_km2": 100 * len(self.false_alarms) / (self.scanned_km2 or 1),
            "recall_by_kind": _recall(
                *([s.kind for _, s in part] for part in (found, self.misses))
            ),
            "recall_by_length": _recall(
                *([self._length_class(*pair) for pair in part] for part in (found, self.misses))
            ),
            "measured": len(measured),
            "mean_length_error_m": _mean(
                abs(found.length_m - ship.length_px * self.pixel_sizes_m[scene])
                for scene, ship, found in measured
                if found.length_m
            ),
            "mean_axis_error_deg": _mean(
                abs((found.box.axis_deg - ship.axis_deg + 90) % 180 - 90)
                for _, ship, found in measured
            ),
        }

    def _length_class(self, scene: Scene, ship: Ship) -> str:
        hundreds = min(3, int(ship.extent_px * self.pixel_sizes_m[scene] // 100))
        return LENGTH_CLASSES[hundreds]


def score_scenes(results: Sequence[tuple[Scene, Report]]) -> SceneScore:
    sizes = {scene: math.prod(report.reading.pixel_size_m) ** 0.5 for scene, report in results}
    are_boats = [ship.extent_px * sizes[scene] < _BOAT_M for scene in sizes for ship in scene.ships]
    labels_boats = sum(are_boats) >= _BOAT_SHARE * len(are_boats)
    hits, misses, boats = [], [], 0
    alarms: list[tuple[Scene, Detection]] = []
    small: list[tuple[Scene, Detection]] = []
    for scene, report in results:
        unfound = list(scene.ships)
        shortest_px = (report.provenance.min_length_m or 0) / sizes[scene]
        margin_px = min(_HIT_MARGIN_PX, _HIT_MARGIN_M / sizes[scene])
        for found in sorted(report.detections, key=lambda found: -found.score):
            length_m = found.length_m or math.inf
            if near := [ship for ship in unfound if _distance_px(found, ship) <= margin_px]:
                centre = (found.x_px, found.y_px)
                ship = min(near, key=lambda ship: math.dist(centre, (ship.box.x_px, ship.box.y_px)))
                unfound.remove(ship)
                if ship.extent_px >= shortest_px:
                    hits.append((scene, ship, found))
            elif length_m < max(_BOAT_M, _BOAT_PX * sizes[scene]) and not labels_boats:
                boats += 1
            elif not _is_excused(found, scene, report):
                is_small = scene.ignore is None and length_m < _SMALL_SHIP_M
                (small if is_small else alarms).append((scene, found))
        misses += [(scene, ship) for ship in unfound if ship.extent_px >= shortest_px]
    alarms += small[_SMALL_SHIPS_FORGIVEN_A_SCENE * len(results) :]
    scanned_km2 = sum(_labelled_km2(scene, report) for scene, report in results)
    return SceneScore(hits, misses, alarms, boats, scanned_km2, sizes)


def _labelled_km2(scene: Scene, report: Report) -> float:
    if scene.labelled_px is None:
        return report.coverage.scanned_km2
    area_km2: float = scene.labelled_px.area * math.prod(report.reading.pixel_size_m) / 1e6
    return min(area_km2, report.coverage.scanned_km2)


def _distance_px(found: Detection, ship: Ship) -> float:
    left, top, right, bottom = ship.bounds_px
    dx = max(left - found.x_px, 0, found.x_px - right)
    dy = max(top - found.y_px, 0, found.y_px - bottom)
    return math.hypot(dx, dy)


def _is_excused(found: Detection, scene: Scene, report: Report) -> bool:
    x, y = found.x_px, found.y_px
    if scene.labelled_px is not None and not shapely.intersects_xy(scene.labelled_px, x, y):
        return True
    if scene.ignore is not None:
        return any(math.hypot(x - cx, y - cy) <= radius for cx, cy, radius in scene.ignore)
    return min(x, y, report.reading.width_px - x, report.reading.height_px - y) <= _EDGE_MARGIN_PX


def _recall(found: list[str], missed: list[str]) -> dict[str, dict[str, float]]:
    hits, totals = Counter(found), Counter(found + missed)
    return {
        group: {"found": hits[group], "ships": total, "recall": hits[group] / total}
        for group, total in sorted(totals.items())
    }


def _mean(values: Iterable[float]) -> float | None:
    known = [value for value in values if not math.isnan(value)]
    return sum(known) / len(known) if known else None
