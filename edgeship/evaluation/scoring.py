"""Scoring detections against the labels of whole scenes, by the rule in docs/evaluation.md."""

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
    """The hits, misses and false alarms in a set of scenes.

    hits: each labelled ship that was found, with its detection.
    unlabelled_boats: short detections that count neither way, as the labels have no boats.
    pixel_sizes_m: the pixel size of each scene.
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
        hit_ships = [(scene, ship) for scene, ship, _ in self.hits]
        measured = [
            (scene, ship, detection)
            for scene, ship, detection in self.hits
            if ship.length_px > 0 and detection.length_m
        ]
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
                [ship.kind for _, ship in hit_ships], [ship.kind for _, ship in self.misses]
            ),
            "recall_by_length": _recall(
                [self._length_class(scene, ship) for scene, ship in hit_ships],
                [self._length_class(scene, ship) for scene, ship in self.misses],
            ),
            "measured": len(measured),
            "mean_length_error_m": _mean(
                abs(detection.length_m - ship.length_px * self.pixel_sizes_m[scene])
                for scene, ship, detection in measured
                if detection.length_m
            ),
            "mean_axis_error_deg": _mean(
                abs((detection.box.axis_deg - ship.axis_deg + 90) % 180 - 90)
                for _, ship, detection in measured
            ),
        }

    def _length_class(self, scene: Scene, ship: Ship) -> str:
        hundreds = min(3, int(ship.extent_px * self.pixel_sizes_m[scene] // 100))
        return LENGTH_CLASSES[hundreds]


def score_scenes(results: Sequence[tuple[Scene, Report]]) -> SceneScore:
    """Matches each scene's detections with its labelled ships, the most confident first."""
    pixel_sizes_m = {
        scene: math.prod(report.reading.pixel_size_m) ** 0.5 for scene, report in results
    }
    are_boats = [
        ship.extent_px * pixel_sizes_m[scene] < _BOAT_M
        for scene in pixel_sizes_m
        for ship in scene.ships
    ]
    has_boat_labels = sum(are_boats) >= _BOAT_SHARE * len(are_boats)
    hits, misses = [], []
    boats = 0
    alarms: list[tuple[Scene, Detection]] = []
    small_alarms: list[tuple[Scene, Detection]] = []
    for scene, report in results:
        unmatched = list(scene.ships)
        shortest_px = (report.provenance.min_length_m or 0) / pixel_sizes_m[scene]
        margin_px = min(_HIT_MARGIN_PX, _HIT_MARGIN_M / pixel_sizes_m[scene])
        for detection in sorted(report.detections, key=lambda detection: -detection.score):
            length_m = detection.length_m or math.inf
            if near := [ship for ship in unmatched if _distance_px(detection, ship) <= margin_px]:
                centre = (detection.x_px, detection.y_px)
                ship = min(near, key=lambda ship: math.dist(centre, (ship.box.x_px, ship.box.y_px)))
                unmatched.remove(ship)
                if ship.extent_px >= shortest_px:
                    hits.append((scene, ship, detection))
            elif length_m < max(_BOAT_M, _BOAT_PX * pixel_sizes_m[scene]) and not has_boat_labels:
                boats += 1
            elif not _is_excused(detection, scene, report):
                if scene.ignore is None and length_m < _SMALL_SHIP_M:
                    small_alarms.append((scene, detection))
                else:
                    alarms.append((scene, detection))
        misses += [(scene, ship) for ship in unmatched if ship.extent_px >= shortest_px]
    alarms += small_alarms[_SMALL_SHIPS_FORGIVEN_A_SCENE * len(results) :]
    scanned_km2 = sum(_labelled_km2(scene, report) for scene, report in results)
    return SceneScore(hits, misses, alarms, boats, scanned_km2, pixel_sizes_m)


def _labelled_km2(scene: Scene, report: Report) -> float:
    if scene.labelled_px is None:
        return report.coverage.scanned_km2
    area_km2: float = scene.labelled_px.area * math.prod(report.reading.pixel_size_m) / 1e6
    return min(area_km2, report.coverage.scanned_km2)


def _distance_px(detection: Detection, ship: Ship) -> float:
    """Returns the distance from a detection's centre to a labelled ship's bounding box."""
    left, top, right, bottom = ship.bounds_px
    dx = max(left - detection.x_px, 0, detection.x_px - right)
    dy = max(top - detection.y_px, 0, detection.y_px - bottom)
    return math.hypot(dx, dy)


def _is_excused(detection: Detection, scene: Scene, report: Report) -> bool:
    """Whether an unmatched detection lies where the labels cannot say that it is wrong."""
    x, y = detection.x_px, detection.y_px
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
