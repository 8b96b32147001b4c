"""Composites of the places where ships are hardest to see: container terminals and dockyards.

Berths are empty often enough that only a hull, and not its surroundings, says that a ship is there.
"""

import numpy as np
from numpy.random import Generator
from PIL import Image, ImageDraw

from edgeship.datasets import painting
from edgeship.datasets.painting import Canvas, one_of, pick
from edgeship.geometry import Box
from edgeship.training.synthesis import boats
from edgeship.training.synthesis.harbour import CRANES, Harbour
from edgeship.training.synthesis.hulls import beam_px
from edgeship.training.synthesis.labelled_pictures import LabelledPicture
from edgeship.training.synthesis.materials import Materials


def paint_terminal(rng: Generator, materials: Materials, size: int) -> LabelledPicture:
    """Paints a container terminal, a dockyard or dry docks, with their ships."""
    harbour = Harbour(rng, materials, Canvas.on_water(materials.water(rng, size)))
    middle = Box(size / 2, size / 2, 0, 0, rng.uniform(0, 360))
    build = painting.one_of(rng, [_container_terminal] * 4 + [_dockyard] * 3 + [_dry_docks])
    build(harbour, middle)
    if rng.random() < 0.3:
        _under_way(harbour)
    boats.scatter(harbour, rng.poisson(0.7))
    return harbour.finished()


def _container_terminal(harbour: Harbour, middle: Box) -> None:
    rng = harbour.rng
    length, depth = harbour.quay_px
    edge = middle.moved(0, rng.uniform(-25, 40) * harbour.span)
    land = harbour.materials.land(rng, length, depth)
    paving = pick(rng, painting.PAVING)
    apron = int(rng.integers(12, 34))
    stacked = rng.random() < 0.6
    land.paste(harbour.paving(length, depth if stacked else apron, (paving,), 9))
    for top in range(apron, depth if stacked else 0, int(rng.integers(9, 15))):
        land.paste(_cargo(rng, length, int(rng.integers(5, 9)), paving), (0, top))
    harbour.lay_land(land, edge.moved(0, depth / 2).resized(length, depth))

    along = rng.uniform(-130, -50) * harbour.span
    colour = pick(rng, CRANES, 0.06)
    while along < 70 * harbour.span:
        ship_px = rng.uniform(45, 134)
        beam = beam_px(rng, ship_px) * rng.uniform(0.85, 1)
        berth = edge.moved(along + ship_px / 2, rng.uniform(-2, 1) - beam / 2)
        berth = berth.resized(ship_px, beam)
        occupied = rng.random() < 0.7
        if occupied:
            _lay_container_ship(harbour, berth)
        _gang_of_cranes(harbour, berth, colour, lowered=rng.random() < (0.9 if occupied else 0.4))
        along += ship_px + rng.uniform(6, 30)


def _gang_of_cranes(harbour: Harbour, berth: Box, colour: painting.Colour, lowered: bool) -> None:
    rng = harbour.rng
    sprite = painting.crane(rng, colour)
    span = rng.uniform(8, 12)
    behind = rng.uniform(16, 28)
    reach = berth.width_px * rng.uniform(0.9, 1.6) if lowered else rng.uniform(2, 8)
    along = rng.uniform(-0.48, -0.05) * berth.length_px
    gap_px = rng.choice([1.5, 6])
    for _ in range(rng.integers(2, 10)):
        crane = berth.moved(along, (berth.width_px + behind - reach) / 2).turned(-90)
        harbour.canvas.lay(
            sprite,
            crane.resized(reach + behind, span),
            blur_px=harbour.blur_px,
            shadow=harbour.shadow,
            height=4,
            solid=False,
        )
        along += span + rng.exponential(gap_px)
        if along > 0.45 * berth.length_px:
            break


def _dockyard(harbour: Harbour, middle: Box) -> None:
    """Lays piers, slips and dry docks in a row, with ships hard against them."""
    rng = harbour.rng
    length, depth = harbour.quay_px
    root = middle.moved(rng.uniform(-90, -40))
    ashore = root.turned(-90).moved(0, -depth / 2).resized(length, depth).turned(180)
    harbour.lay_land(harbour.quay(length, depth), ashore)
    across = rng.uniform(-100, -70) * harbour.span
    paving = pick(rng, painting.PAVING + painting.WHITE)
    ships = []
    while across < 80 * harbour.span:
        pier_px = int(rng.uniform(70, 190))
        width = int(rng.choice([4, 8, 14, 24, 40]))
        deck = harbour.paving(pier_px, width, (paving,), 14)
        if width > 8 and rng.random() < 0.6:
            deck = harbour.quay(pier_px, width) if rng.random() < 0.5 else _with_shed(rng, deck)
        harbour.lay_land(
            deck, root.moved(pier_px / 2 - 2, across + width / 2).resized(pier_px, width)
        )
        across += width
        for slip in range(rng.integers(1, 3)):  # one berth, or one on each side of the basin
            ship_px = rng.uniform(35, min(pier_px + 10, 130))
            beam = beam_px(rng, ship_px)
            across += slip * rng.uniform(1, 40) + rng.uniform(0, 3)
            along = ship_px / 2 + rng.uniform(2, max(3, pier_px - ship_px))
            if rng.random() < 0.6:
                ships.append(root.moved(along, across + beam / 2).resized(ship_px, beam))
            across += beam + rng.uniform(0, 3)
    for ship in ships:
        harbour.lay_ship(ship)


def _dry_docks(harbour: Harbour, middle: Box) -> None:
    """Lays trenches in the land, with no water round the ships that stand in them."""
    rng = harbour.rng
    length, depth = harbour.quay_px
    gate = middle.moved(rng.uniform(35, 80))
    paving = pick(rng, painting.PAVING)
    yard = harbour.quay(length, depth)
    yard = Image.blend(yard, harbour.paving(length, depth, (paving,), 14), rng.uniform(0.2, 0.9))
    harbour.lay_land(yard, gate.turned(90).moved(0, depth / 2).resized(length, depth))
    across = rng.uniform(-90, -60)
    while across < 70:
        dock_px = rng.uniform(60, 150)
        width = dock_px / rng.uniform(4, 6.5)
        dock = gate.moved(-dock_px / 2 - 2, across + width / 2).resized(dock_px, width)
        red, green, blue = np.rint(np.multiply(paving, rng.uniform(0.45, 0.9))).astype(int).tolist()
        harbour.lay_land(harbour.paving(100, 20, ((red, green, blue),), 12), dock)
        if rng.random() < 0.65:
            ship_px = dock_px * rng.uniform(0.55, 0.92)
            ship = dock.resized(ship_px, min(beam_px(rng, ship_px), width - 2))
            harbour.lay_ship(ship.moved(rng.uniform(-0.5, 0.5) * (dock_px - ship_px)))
        across += width + rng.uniform(5, 30)


def _with_shed(rng: Generator, deck: Image.Image) -> Image.Image:
    """Adds a bright roof as large as a ship, out to the pier's very edge."""
    length = rng.uniform(0.3, 0.9) * deck.width
    left, top = rng.uniform(0, deck.width - length), int(rng.integers(3))
    roof = (left, top, left + length, top + min(deck.height - 3, rng.uniform(9, 28)))
    ImageDraw.Draw(deck).rectangle(roof, pick(rng, painting.ROOFS + painting.WHITE * 3, 0.06))
    return deck


def _under_way(harbour: Harbour) -> None:
    """Lays a laden container ship at sea, which is darker and rougher than any in ShipsNet."""
    length = harbour.rng.uniform(50, 134)
    ship = harbour.anywhere().resized(length, beam_px(harbour.rng, length))
    if harbour.is_free(ship):
        harbour.lay_wake(
            ship.moved(length * harbour.rng.uniform(0, 0.5)), harbour.rng.uniform(1, 2)
        )
        _lay_container_ship(harbour, ship)


def _lay_container_ship(harbour: Harbour, box: Box) -> None:
    rng = harbour.rng
    if rng.random() < 0.25:
        harbour.lay_ship(box)
        return
    length, width = round(box.length_px), round(box.width_px)
    deck = pick(rng, painting.DECKS)
    sprite = Image.new("RGB", (length, width), deck)
    sprite.paste(_cargo(rng, int(length * rng.uniform(0.82, 0.93)), width, deck), (2, 0))
    bridge = rng.uniform(0.1, 0.7) * length
    ImageDraw.Draw(sprite).rectangle(
        (bridge, 0, bridge + rng.uniform(1, 4), width), pick(rng, painting.WHITE)
    )
    sprite.putalpha(painting.hull_outline(rng, length, width))
    heading = box.turned(one_of(rng, [0, 180]))
    height = rng.uniform(1, 3)
    harbour.canvas.lay(
        sprite, heading, blur_px=harbour.blur_px, shadow=harbour.shadow, height=height
    )
    harbour.canvas.ships.append(box)


def _cargo(rng: Generator, length: int, width: int, floor: painting.Colour) -> Image.Image:
    """Paints container stacks from black to white, with the floor showing between them."""
    stacks = np.asarray(painting.containers(rng, length, width, int(rng.integers(3, 6))), float)
    grey = stacks.mean(axis=-1, keepdims=True)
    stacks = grey + (stacks - grey) * rng.uniform(0.3, 1.2)
    stacks *= 1 + rng.uniform(0.1, 0.4) * painting.mottle(rng, width, length, 2.5)[..., None]
    stacks += (stacks.mean() - stacks) * rng.choice([0, rng.uniform(0, 0.65)])
    bare = painting.mottle(rng, width, length, 7)[..., None] > rng.uniform(0.6, 2)
    return Image.fromarray(painting.to_pixels(np.where(bare, floor, stacks)))
