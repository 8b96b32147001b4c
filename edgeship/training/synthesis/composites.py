"""Whole composites: ports, coasts, the open sea and rivers."""

from dataclasses import replace

import numpy as np
from numpy.random import Generator
from PIL import Image

from edgeship.datasets.painting import Canvas
from edgeship.training.synthesis import boats, clutter, weather
from edgeship.training.synthesis.harbour import Harbour
from edgeship.training.synthesis.labelled_pictures import LabelledPicture
from edgeship.training.synthesis.materials import MUDDY, Materials


def paint_ships(rng: Generator, materials: Materials, size: int) -> LabelledPicture:
    """Paints ships in a port, off a coast or at sea."""
    harbour = Harbour(rng, materials, Canvas.on_water(materials.water(rng, size)))
    setting = rng.random()
    is_port = setting < 0.6
    if is_port:
        harbour.build_port()
    else:
        clutter.roughen(harbour, share=0.65)
        if setting < 0.72:
            harbour.raise_coast()
    for _ in range(rng.poisson(0.5)):
        harbour.build_breakwater()
    for _ in range(rng.poisson(0.4)):
        harbour.raise_island()
    if rng.random() < 0.08:
        clutter.cumulus(harbour)
    if is_port and harbour.span > 1 and rng.random() < 0.3:  # a row needs room
        harbour.moor_row()
    harbour.fill(berths=6 if is_port else 0, anchorages=2 if is_port else 6)
    boats.scatter(harbour, rng.poisson(1.5))
    return harbour.finished()


def paint_boats(rng: Generator, materials: Materials, size: int) -> LabelledPicture:
    """Paints boats on a muddy river, boats at sea among clutter, or woods without any boats."""
    setting = rng.random()
    if setting < 0.08:
        return LabelledPicture(clutter.woods(rng, size), np.full((size, size), 255, np.uint8))
    if setting < 0.42:
        water = weather.grainy(rng, materials.water(rng, size, MUDDY), rng.uniform(0, 10))
        harbour = Harbour(rng, materials, Canvas.on_water(water))
        if rng.random() < 0.4:
            harbour.raise_coast()
        boats.scatter_barges(harbour, int(rng.integers(3, 12)))
        boats.scatter(harbour, rng.poisson(1.5))
        return harbour.finished()
    harbour = Harbour(rng, materials, Canvas.on_water(materials.water(rng, size)))
    clutter.roughen(harbour, share=0.85)
    if rng.random() < 0.35:
        harbour.raise_coast()
        clutter.rocks(harbour)
    if rng.random() < 0.15:
        clutter.cumulus(harbour)
    boats.scatter(harbour, int(rng.integers(2, 9)))
    return harbour.finished()


def populate(
    rng: Generator, materials: Materials, real: LabelledPicture, berths: int
) -> LabelledPicture:
    """Adds vessels to a piece of a real frame: some on its water, and `berths` along its quays."""
    canvas = Canvas(Image.fromarray(real.pixels), Image.fromarray(real.taken), list(real.ships))
    harbour = Harbour(rng, materials, canvas, list(real.unsure))
    harbour.fill(berths, anchorages=int(rng.integers(3)))
    boats.scatter(harbour, rng.poisson(1.5))
    return replace(harbour.finished(), negative_weight=real.negative_weight)
