"""Ships from outlines: their bounds and, where an outline follows the hull, length and axis."""

import math
from collections.abc import Sequence
from typing import Any

import shapely

from edgeship.datasets.labels import Ship
from edgeship.geometry import Point

_UPRIGHT_FILL = 0.995  # of its bounds, which leaves room for rounded coordinates
# These are lengths over widths.
_SLIMMEST_WITHOUT_AXIS = 1.2
_SLIM = 2.5


def is_upright(polygon: Any) -> bool:
    """Tells whether a polygon is a rectangle whose sides are parallel to the axes."""
    left, top, right, bottom = polygon.bounds
    return bool(polygon.area >= _UPRIGHT_FILL * (right - left) * (bottom - top))


def are_oriented(outlines: Sequence[Sequence[Point]]) -> bool:
    """Tells whether most outlines follow their hulls, in which case an upright one may too."""
    return 2 * sum(not is_upright(_convex_hull(outline)) for outline in outlines) > len(outlines)


def bounds(outline: Sequence[Point]) -> tuple[float, float, float, float]:
    """Returns an outline's left, top, right and bottom."""
    xs, ys = zip(*outline, strict=True)
    return min(xs), min(ys), max(xs), max(ys)


def ship_of(outline: Sequence[Point], kind: str = "ship", among_oriented: bool = False) -> Ship:
    """Returns a ship with the length and axis of the smallest rectangle round its outline.

    An upright box gives neither, unless it is slim and `among_oriented` labels. A square never
    gives them.
    """
    hull = _convex_hull(outline)
    is_box = is_upright(hull)
    if is_box and not among_oriented:
        return Ship(bounds(outline), kind)
    a, b, c = shapely.get_coordinates(shapely.oriented_envelope(hull))[:3].tolist()
    width_px, length_px = sorted([math.dist(a, b), math.dist(b, c)])
    if length_px < (_SLIM if is_box else _SLIMMEST_WITHOUT_AXIS) * width_px:
        return Ship(bounds(outline), kind)
    end = a if math.dist(a, b) == length_px else c
    axis_deg = math.degrees(math.atan2(end[0] - b[0], b[1] - end[1])) % 180
    return Ship(bounds(outline), kind, length_px, axis_deg)


def _convex_hull(outline: Sequence[Point]) -> Any:
    """Returns the convex hull of corners in any order, or their box if they lie on a line."""
    hull = shapely.convex_hull(shapely.linestrings(outline))
    return hull if hull.area else shapely.box(*bounds(outline))
