"""Composites of ships at sea, as sharp as a finer sensor shows them.

ShipsNet's hulls lie still on calm, dark water. These are under way in their own foam, in the sun's
full glint, or have a bunker vessel alongside.
"""

import numpy as np
from numpy.random import Generator
from PIL import Image

from edgeship.datasets import painting
from edgeship.datasets.painting import Canvas, one_of, pick
from edgeship.geometry import Box
from edgeship.training.synthesis import boats, clutter
from edgeship.training.synthesis.harbour import SHIP_LENGTHS_PX, Harbour
from edgeship.training.synthesis.hulls import beam_px
from edgeship.training.synthesis.labelled_pictures import LabelledPicture
from edgeship.training.synthesis.materials import Materials

_SMALLEST_PX = 13  # 40 m


def paint_open_sea(rng: Generator, materials: Materials, size: int) -> LabelledPicture:
    """Paints ships under way, ships that are bunkering, and working craft."""
    harbour = Harbour(rng, materials, Canvas.on_water(materials.water(rng, size)))
    if rng.random() < 0.6:
        harbour.blur_px = rng.uniform(0, 0.4)
    if rng.random() < 0.35:
        clutter.full_glint(harbour)
    else:
        clutter.roughen(harbour, share=0.7)
    if rng.random() < 0.15:
        harbour.raise_island()
    if rng.random() < 0.1:
        clutter.cumulus(harbour)
    for _ in range(round(5 * harbour.span**2)):
        length = float(np.exp(rng.uniform(*np.log((_SMALLEST_PX, SHIP_LENGTHS_PX[1])))))
        is_stubby = length < 40 and rng.random() < 0.3  # a tug, a dredger or a barge
        width = length / rng.uniform(2.4, 4.2) if is_stubby else beam_px(rng, length)
        ship = harbour.anywhere().resized(length, width)
        if not harbour.is_free(ship.resized(length + 12, width + 16)):
            continue
        is_under_way = rng.random() < 0.45
        if is_under_way:
            _lay_foam(harbour, ship)
        harbour.lay_hull(ship)
        harbour.canvas.ships.append(ship)
        if not is_under_way and length > 45 and rng.random() < 0.7:
            _lay_bunker_vessel(harbour, ship)
    boats.scatter(harbour, rng.poisson(1))
    return harbour.finished()


def _lay_foam(harbour: Harbour, ship: Box) -> None:
    """Lays a ship's wake and bow wave, either of which may be brighter than its hull."""
    rng = harbour.rng
    length = ship.length_px * float(np.exp(rng.uniform(*np.log((0.4, 4)))))
    wake = ship.moved(3 - (ship.length_px + length) / 2)
    wake = wake.resized(length, ship.width_px * rng.uniform(1.3, 3))
    layers = [(one_of(rng, (painting.wake, painting.spray))(rng), wake)]
    if rng.random() < 0.6:
        length = ship.length_px * rng.uniform(0.5, 1.9)
        wave = ship.moved((ship.length_px - length) / 2 + rng.uniform(0, 3))
        layers.append((_bow_wave(rng), wave.resized(length, ship.width_px * rng.uniform(1.8, 4))))
    for sprite, box in layers:
        harbour.canvas.lay(_churned(rng, sprite, box), box, blur_px=harbour.blur_px, solid=False)


def _bow_wave(rng: Generator) -> Image.Image:
    """Paints the foam that parts at a bow, which is at the right, and runs down both sides."""
    age = np.linspace(1, 0, 96)
    side = np.abs(np.linspace(-1, 1, 32))[:, None]
    edge = 0.8 * age ** rng.uniform(0.25, 0.6)
    crest = np.exp(-(((side - edge) / rng.uniform(0.08, 0.2)) ** 2))
    foam = np.maximum(crest, rng.uniform(0, 1) * (side < edge)) * (1 - age) ** rng.uniform(0.3, 1.5)
    sprite = Image.new("RGB", (96, 32), pick(rng, clutter.FOAM, 0.04))
    sprite.putalpha(Image.fromarray(painting.to_pixels(foam * rng.uniform(120, 450))))
    return sprite


def _churned(rng: Generator, foam: Image.Image, box: Box) -> Image.Image:
    """Returns foam at the size of its box, broken up into patches of a few pixels."""
    length, width = max(1, round(box.length_px)), max(1, round(box.width_px))
    foam = foam.resize((length, width))
    patches = 1 + rng.uniform(0, 0.5) * painting.mottle(rng, width, length, rng.uniform(1.2, 3))
    foam.putalpha(Image.fromarray(painting.to_pixels(np.asarray(foam)[..., 3] * patches)))
    return foam


def _lay_bunker_vessel(harbour: Harbour, ship: Box) -> None:
    """Lays a smaller hull hard against either side of a ship, anywhere along it."""
    rng = harbour.rng
    length = rng.uniform(_SMALLEST_PX + 3, min(48, 0.6 * ship.length_px))
    width = beam_px(rng, length) * rng.uniform(1, 1.25)
    along = rng.uniform(-0.45, 0.45) * (ship.length_px - length)
    across = one_of(rng, (-1, 1)) * ((ship.width_px + width) / 2 + rng.uniform(0.3, 2))
    harbour.lay_ship(ship.moved(along, across).resized(length, width))
