"""Simulated frames with known ships, for the demo, tests and benchmarks.

They show that the pipeline works and how fast. They say nothing about accuracy on real imagery.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.random import Generator
from numpy.typing import NDArray

from edgeship.datasets import painting
from edgeship.datasets.painting import Canvas
from edgeship.geometry import Box, Pixels

_ANCHORAGE_PX = 170  # each ship swings in a square of its own
_QUAY_PX = 260
_LONGEST_PX = 140


@dataclass(frozen=True)
class Simulation:
    """A simulated frame, and the true box of each ship in it."""

    pixels: Pixels
    ships: tuple[Box, ...]


def simulate_sea(width_px: int, height_px: int, ships: Sequence[Box], seed: int = 0) -> Simulation:
    """Paints open water with exactly these ships. A ship without a width gets a likely one."""
    rng = np.random.default_rng(seed)
    canvas = _sea(rng, width_px, height_px)
    for ship in ships:
        _lay_ship(rng, canvas, ship)
    return Simulation(np.array(canvas.image), tuple(canvas.ships))


def simulate_harbour(
    width_px: int = 1600, height_px: int = 1000, ships: int = 12, seed: int = 0
) -> Simulation:
    """Paints a port along the left edge, and as many of the `ships` as there is room for.

    The ships are at anchor or under way.
    """
    rng = np.random.default_rng(seed)
    canvas = _sea(rng, width_px, height_px)
    shore_px = width_px // 4
    for top in range(0, height_px, _QUAY_PX):
        reach = int(shore_px * rng.uniform(0.6, 1)) + 1
        quay = Box(reach / 2 - 2, top + _QUAY_PX / 2, reach + 4, _QUAY_PX + 4, 90)
        canvas.lay(painting.yard(rng, reach, _QUAY_PX).convert("RGBA"), quay, shadow=0.3)
    columns, rows = (width_px - shore_px) // _ANCHORAGE_PX, height_px // _ANCHORAGE_PX
    for place in rng.permutation(columns * rows)[:ships]:
        row, column = divmod(int(place), columns)
        x, y = (np.array([column, row]) + rng.uniform(0.4, 0.6, 2)) * _ANCHORAGE_PX
        ship = Box(shore_px + x, y, rng.uniform(40, 115), axis_deg=rng.uniform(0, 360))
        if rng.random() < 0.3:
            trail = ship.moved(-ship.length_px * 0.95).resized(ship.length_px, ship.length_px / 3)
            canvas.lay(painting.wake(rng), trail)
        _lay_ship(rng, canvas, ship)
    return Simulation(np.array(canvas.image), tuple(canvas.ships))


def simulate_airfield(
    width_px: int = 300, height_px: int = 200, planes: int = 12, seed: int = 0
) -> Simulation:
    """Paints an apron with parked airliners, whose boxes are the result's `ships`."""
    rng = np.random.default_rng(seed)
    canvas = _apron(rng, width_px, height_px)
    columns, rows = width_px // 40, height_px // 40
    for place in rng.permutation(columns * rows)[:planes]:
        y, x = (np.array(divmod(int(place), columns)) + rng.uniform(0.4, 0.6, 2)) * 40
        _lay_plane(rng, canvas, Box(x, y, rng.uniform(13, 19), axis_deg=rng.uniform(0, 360)))
    return Simulation(np.array(canvas.image), tuple(canvas.ships))


def simulate_chips(
    count: int, size_px: int = 80, seed: int = 0, label: str = "ship"
) -> tuple[Pixels, NDArray[np.bool_]]:
    """Returns simulated chips and their labels.

    One chip in three has a centred ship, and the others show part of a ship, or land. With the
    label `plane`, they show planes instead.
    """
    rng = np.random.default_rng(seed)
    chips = []
    lay: Callable[[Generator, Canvas, Box], None]
    if label == "plane":
        ground, lay, shortest = _apron, _lay_plane, 0.65
    else:
        ground, lay, shortest = _sea, _lay_ship, 0.45
    for number in range(count):
        canvas = ground(rng, size_px, size_px)
        length = rng.uniform(shortest, 0.95) * min(size_px, _LONGEST_PX)
        ship = Box(size_px / 2, size_px / 2, length, axis_deg=rng.uniform(0, 360))
        if number % 3 == 2:
            land = ship.moved(0, rng.uniform(0.2, 0.7) * size_px).resized(2 * size_px, size_px)
            canvas.lay(painting.yard(rng, 2 * size_px, size_px).convert("RGBA"), land)
        else:
            lay(rng, canvas, ship.moved(0, number % 3 * rng.uniform(0.3, 0.6) * size_px))
        chips.append(np.asarray(canvas.image))
    return np.stack(chips), np.arange(count) % 3 == 0


def simulate_frame(label: str) -> Pixels:
    """Paints an airfield for the label `plane`, and a harbour for any other."""
    return (simulate_airfield() if label == "plane" else simulate_harbour()).pixels


def _apron(rng: Generator, width_px: int, height_px: int) -> Canvas:
    colour = painting.pick(rng, painting.PAVING[:2], 0.05)
    return Canvas.on_water(painting.water(rng, height_px, width_px, colour))


def _lay_plane(rng: Generator, canvas: Canvas, plane: Box) -> None:
    plane = plane.resized(plane.length_px, 0.92 * plane.length_px)
    canvas.lay(painting.airliner(rng), plane, shadow=0.3, height=0.7)
    canvas.ships.append(plane)


def _sea(rng: Generator, width_px: int, height_px: int) -> Canvas:
    colour = painting.pick(rng, painting.SEAS[:2], 0.05)
    return Canvas.on_water(painting.water(rng, height_px, width_px, colour))


def _lay_ship(rng: Generator, canvas: Canvas, ship: Box) -> None:
    if not ship.width_px > 0:
        ship = ship.resized(ship.length_px, painting.blurred_beam_px(rng, ship.length_px))
    canvas.lay(painting.hull(rng), ship, shadow=0.4)
    canvas.ships.append(ship)
