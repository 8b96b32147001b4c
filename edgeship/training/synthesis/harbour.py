"""The painter of a composite's quays, piers, islands and ships.

Ships and the things mistaken for them are laid by the same code, from the same textures, so neither
a seam nor a crane gives the answer away.
"""

from dataclasses import dataclass, field

import cv2
import numpy as np
from numpy.random import Generator
from PIL import Image

from edgeship.datasets import painting
from edgeship.datasets.painting import Canvas, one_of, pick
from edgeship.geometry import Box, Floats
from edgeship.training.synthesis.hulls import beam_px
from edgeship.training.synthesis.labelled_pictures import Circle, LabelledPicture
from edgeship.training.synthesis.materials import Materials

PAINTED_M = 3.0  # the size of a pixel, in which all lengths here are given
_USUAL_SIZE_PX = 240
SHIP_LENGTHS_PX = (17, 136)  # 50 to 400 m
CRANES = ((238, 232, 220), (226, 220, 210), (196, 120, 96), (110, 140, 170), (222, 176, 124))
_PROBES = np.reshape(np.meshgrid(np.linspace(-0.5, 0.5, 13), [-0.5, 0, 0.5]), (2, -1))


@dataclass
class Harbour:
    """A composite under construction, with one sun and one sensor for all that is laid on it.

    It may show any water, with or without a port. `unsure` holds circles round what is neither a
    ship nor background. `span` is the picture's side as a multiple of the usual one.
    """

    rng: Generator
    materials: Materials
    canvas: Canvas
    unsure: list[Circle] = field(default_factory=list)

    def __post_init__(self) -> None:
        self.size = self.canvas.image.width
        self.span = self.size / _USUAL_SIZE_PX
        dx, dy = self.rng.normal(0, self.rng.choice([1.5, 1.5, 3, 4.5]), 2)
        self.canvas.shadow_px = (dx, dy)
        self.shadow = self.rng.uniform(0.1, 0.8)
        # Pixels that were shrunk from a finer sensor's are sharp.
        self.blur_px = self.rng.uniform(*((0, 0.4) if self.rng.random() < 0.2 else (0.55, 1)))

    @property
    def quay_px(self) -> tuple[int, int]:
        """The length and depth of a quay that reaches past the picture's edges."""
        return round(340 * self.span), round(170 * self.span)

    def finished(self) -> LabelledPicture:
        """Returns the picture as it is now, with its labels."""
        pixels, taken = np.asarray(self.canvas.image), np.asarray(self.canvas.taken)
        return LabelledPicture(pixels, taken, tuple(self.canvas.ships), tuple(self.unsure))

    def leave_unlabelled(self, box: Box) -> None:
        """Marks a vessel's place as neither a ship nor background."""
        self.unsure.append((box.x_px, box.y_px, box.length_px / 2 + 6))

    def build_port(self) -> None:
        """Lays one or two quays, with finger piers and jetties."""
        rng = self.rng
        span = self.span
        axis = rng.uniform(0, 360)
        turns = [0, one_of(rng, [90, 180, 180, rng.uniform(60, 300)])]
        for turn in turns[: rng.integers(1, 3)]:
            edge = Box(self.size / 2, self.size / 2, 0, 0, axis + turn)
            edge = edge.moved(0, span * (rng.uniform(25, 75) if turn else rng.uniform(-10, 70)))
            length, full_depth = self.quay_px
            depth = int(rng.choice([*[full_depth] * 3, rng.uniform(12, 60)]))
            ends_in_view = span * rng.uniform(-220, 220) if rng.random() < 0.3 else 0
            quay = edge.moved(ends_in_view, depth / 2).resized(length, depth)
            self.lay_land(self.quay(length, depth), quay)
            for _ in range(rng.poisson(span**1.5)):
                self._build_pier(edge.moved(span * rng.uniform(-90, 90)))

    def quay(self, length: int, depth: int) -> Image.Image:
        """Paints a quay's surface: land, often with a paved apron and sheds along its edge."""
        rng = self.rng
        land = self.materials.land(rng, length, depth)
        if rng.random() < 0.7:
            apron = Image.new("RGB", (length, int(rng.integers(2, 16))), pick(rng, painting.PAVING))
            land.paste(painting.weathered(rng, apron, rng.uniform(3, 16)))
        # Sheds and stacks as long as a ship, at the very edge.
        for _ in range(rng.poisson(1.3 * self.span)):
            shape = (int(rng.integers(25, 110)), int(rng.integers(6, 24)))
            shed = Image.new("RGB", shape, pick(rng, painting.ROOFS))
            if rng.random() < 0.35:
                shed = painting.containers(rng, *shape, 4)
            corner = (int(rng.integers(length)), int(rng.integers(0, 9)))
            land.paste(painting.weathered(rng, shed, rng.uniform(2, 9)), corner)
        return land

    def _build_pier(self, root: Box) -> None:
        rng = self.rng
        length = int(rng.uniform(25, 150))
        width = int(rng.choice([rng.uniform(2, 6), rng.uniform(6, 16), rng.uniform(12, 34)]))
        heading = root.turned(-90 + (rng.normal(0, 25) if rng.random() < 0.4 else 0))
        deck = self.quay(length, width)
        if width < 6 or rng.random() < 0.35:
            deck = self.paving(length, width)
        self.lay_land(deck, heading.moved(length / 2 - 4).resized(length, width))
        if width < 6 and rng.random() < 0.6:  # a jetty head, or a row of dolphins
            head = heading.moved(length - 5).turned(90).resized(rng.uniform(25, 110), width)
            self.lay_land(self.paving(60, 4), head.moved(rng.normal(0, 12)))
            self.lay_land(self.paving(16, 8), head.resized(*rng.uniform((6, 5), (26, 12))))
        elif width < 6 and rng.random() < 0.5:  # a marina
            for along in np.arange(12, length - 4, rng.uniform(7, 14)):
                pontoon = heading.moved(along).turned(90).resized(rng.uniform(25, 40), 4)
                self.lay_land(self.paving(30, 4, painting.WHITE, 45), pontoon)

    def build_breakwater(self) -> None:
        """Lays a thin wall, perhaps bent, or a bridge that crosses the whole picture."""
        rng = self.rng
        if rng.random() < 0.25:
            bridge = self.anywhere().resized(500 * self.span, rng.uniform(4, 16))
            self.lay_land(self.paving(300, 8), bridge)
            return
        width = rng.uniform(1.5, 5)
        start = self.anywhere()
        deck = self.paving(100, 4)
        for _ in range(rng.integers(1, 4)):
            length = rng.uniform(45, 170)
            self.lay_land(deck, start.moved(length / 2).resized(length + 1, width))
            start = start.moved(length).turned(rng.normal(0, 45))

    def raise_coast(self) -> None:
        rng = self.rng
        size = self.size
        height = painting.mottle(rng, size, size, rng.uniform(50, 140))
        height = height + rng.uniform(0.05, 0.3) * painting.mottle(rng, size, size, 14)
        self._lay_terrain(height - rng.uniform(0, 1), Box(size / 2, size / 2, size, size, 90))

    def raise_island(self) -> None:
        rng = self.rng
        length = int(rng.uniform(14, 100))
        width = max(8, int(length / rng.uniform(1, 3)))
        y, x = np.ogrid[-1 : 1 : width * 1j, -1 : 1 : length * 1j]
        power = rng.choice([2, 2, 8])
        height = 0.65 - np.abs(x) ** power - np.abs(y) ** power
        height = height + rng.uniform(0.08, 0.3) * painting.mottle(rng, width, length, width / 3)
        self._lay_terrain(height, self.anywhere().resized(length, width))

    def _lay_terrain(self, height: Floats, box: Box) -> None:
        """Lays land wherever `height` is positive, inside a rim of beach or rock."""
        rng = self.rng
        rows, columns = height.shape
        land = self.materials.land(rng, columns, rows)
        if rng.random() < 0.4:
            scrub = Image.new("RGB", land.size, pick(rng, painting.SCRUB))
            land = Image.blend(land, painting.weathered(rng, scrub, 10), 0.85)
        rim = np.clip(1.5 - height / rng.uniform(0.02, 0.25), 0, 1) * rng.uniform(0, 255)
        land.paste(pick(rng, painting.PAVING), mask=Image.fromarray(painting.to_pixels(rim)))
        land.putalpha(Image.fromarray(painting.to_pixels(height * 4000)))
        self.lay_land(land, box)

    def fill(self, berths: int, anchorages: int) -> None:
        """Picks berths and anchorages at random, and lays ships in most of those that are free."""
        rng = self.rng
        for berth in self._berths(round(berths * self.span)):
            if not self.is_free(berth):
                continue
            if rng.random() < 0.75:
                self.lay_ship(berth)
                self.raft_up(berth)
                if rng.random() < 0.1:  # a dock, or a slip between two piers
                    wall = berth.resized(berth.length_px + 20, rng.uniform(5, 20))
                    wall = wall.moved(0, -(berth.width_px + wall.width_px) / 2 - rng.uniform(1, 6))
                    if self.is_free(wall):
                        self.lay_land(self.quay(round(wall.length_px), 16), wall)
            if berth.length_px > 45 and rng.random() < 0.5:
                self._raise_cranes(berth)
        for _ in range(anchorages):
            spot = self._hull_sized(self.anywhere())
            if self.is_free(spot.resized(spot.length_px + 4, spot.width_px + 4)):
                if rng.random() < 0.25:
                    self.lay_wake(
                        spot.moved(rng.choice([0, 0.9]) * spot.length_px), rng.uniform(1, 3)
                    )
                self.lay_ship(spot)
                self.raft_up(spot)

    def moor_row(self) -> None:
        """Lays hulls abreast with their sterns to a quay, as ferries and idle ships lie."""
        rng = self.rng
        for berth in self._berths(1):
            stern = berth.moved(-berth.length_px / 2, berth.width_px / 2 - 2)
            usual_px = rng.uniform(20, 65)
            slant = one_of(rng, [0, rng.normal(0, 15)])
            for _ in range(rng.integers(2, 9)):
                length = usual_px * rng.uniform(0.7, 1.25)
                width = beam_px(rng, length)
                ship = stern.moved(width / 2).turned(slant - 90).moved(length / 2 + 2)
                ship = ship.resized(length, width)
                if self.is_free(ship):
                    self.lay_ship(ship)
                stern = stern.moved(width + rng.uniform(0.5, 4))

    def _berths(self, count: int) -> list[Box]:
        """Returns up to `count` places in the water with a straight shore to starboard."""
        rng = self.rng
        taken = np.asarray(self.canvas.taken)
        shore = np.argwhere(cv2.Canny(taken, 200, 400)[36:-36, 36:-36]) + 36
        if not count or not len(shore):
            return []
        smooth = cv2.GaussianBlur(taken.astype(np.float32), (0, 0), 2.5)
        down, right = np.gradient(smooth)
        berths = []
        for row, column in shore[rng.integers(len(shore), size=6 * count)]:
            near = np.s_[row - 12 : row + 13, column - 12 : column + 13]
            slope = complex(right[row, column], down[row, column])
            # Squaring makes the two sides of a thin pier agree on its direction.
            normal = np.sqrt(((right[near] + 1j * down[near]) ** 2).sum())
            normal = normal if (normal * slope.conjugate()).real > 0 else -normal
            edge = self._hull_sized(Box(column + 0.5, row + 0.5, 0, 0, np.angle(normal, deg=True)))
            berth = edge.moved(0, -edge.width_px / 2 - rng.uniform(-0.5, 3.5))
            alongside = self.share_taken(edge.moved(0, 1.5).resized(edge.length_px, 0))
            if alongside > 0.55 and self.is_free(berth):
                berths.append(berth)
            if len(berths) == count:
                break
        return berths

    def raft_up(self, ship: Box) -> None:
        """Sometimes moors more ships, or a bunker boat, on the ship's port side."""
        rng = self.rng
        chance = self.rng.random()
        if chance > 0.26:
            return
        is_boat = chance > 0.14
        length = max(SHIP_LENGTHS_PX[0], ship.length_px * rng.uniform(0.7, 1.1))
        if is_boat:
            length = min(rng.uniform(8, 38), ship.length_px / 2.2)
        for _ in range(2 if chance < 0.05 else 1):
            width = beam_px(rng, length)
            across = (ship.width_px + width) / 2 + rng.uniform(0.7, 4)
            ship = ship.moved(rng.normal(0, ship.length_px / 10), -across).resized(length, width)
            if not self.is_free(ship):
                return
            if length < SHIP_LENGTHS_PX[0]:  # against a ship, it is too small to be told from it
                self.lay_hull(ship)
                self.leave_unlabelled(ship)
            else:
                self.lay_ship(ship)

    def _raise_cranes(self, berth: Box) -> None:
        rng = self.rng
        sprite = painting.crane(rng, pick(rng, CRANES, 0.08))
        span = rng.uniform(6, 11)
        behind = rng.uniform(14, 24)
        for along in rng.uniform(-0.42, 0.42, rng.integers(1, 7)) * berth.length_px:
            reach = berth.width_px * rng.choice([rng.uniform(0.9, 1.25), 0.3], p=[0.8, 0.2])
            crane = berth.moved(along, berth.width_px / 2 + (behind - reach) / 2).turned(-90)
            crane = crane.resized(reach + behind, span)
            self.canvas.lay(
                sprite, crane, blur_px=self.blur_px, shadow=self.shadow, height=3, solid=False
            )

    def lay_ship(self, box: Box) -> None:
        """Lays a hull that points either way along the box, and labels it."""
        self.lay_hull(box.turned(one_of(self.rng, [0, 180])))
        self.canvas.ships.append(box)

    def lay_hull(self, box: Box) -> None:
        """Lays a hull without labelling it."""
        hull = self.materials.hull(self.rng)
        missing_blur = max(0, 1 - (box.length_px / hull.length_px) ** 2) ** 0.5
        self.canvas.lay(
            hull.sprite,
            box.resized(box.length_px, box.width_px / hull.width_share),
            blur_px=self.blur_px * missing_blur,
            shadow=self.shadow,
        )

    def lay_wake(self, ship: Box, lengths: float, opacity: float = 1.0) -> None:
        """Lays a wake that is so many ship `lengths` long."""
        length = lengths * ship.length_px
        trail = ship.moved(2 - (ship.length_px + length) / 2)
        trail = trail.resized(length, ship.width_px * self.rng.uniform(2, 4))
        self.canvas.lay(painting.translucent(painting.wake(self.rng), opacity), trail, solid=False)

    def lay_land(self, sprite: Image.Image, box: Box) -> None:
        blur_px = self.blur_px * self.rng.uniform(0.6, 1)
        self.canvas.lay(sprite.convert("RGBA"), box, blur_px=blur_px, shadow=self.shadow / 2)

    def paving(
        self,
        length: int,
        width: int,
        palette: tuple[painting.Colour, ...] = painting.PAVING + painting.ROOFS,
        wear: float = 22,
    ) -> Image.Image:
        """Paints a stained surface in a colour from the palette."""
        surface = Image.new("RGB", (length, width), pick(self.rng, palette))
        return painting.weathered(self.rng, surface, self.rng.uniform(3, wear))

    def anywhere(self) -> Box:
        """Returns a box of no size, at a random place and angle."""
        x, y = self.rng.uniform(30, self.size - 30, 2)
        return Box(x, y, 0, 0, self.rng.uniform(0, 360))

    def _hull_sized(self, box: Box) -> Box:
        shortest, longest = SHIP_LENGTHS_PX
        length = shortest + (longest - shortest) * self.rng.beta(1.1, 1.45)
        return box.resized(length, beam_px(self.rng, length))

    def is_free(self, box: Box) -> bool:
        """Tells whether nearly all of the box is open water."""
        return self.share_taken(box.resized(box.length_px, max(1, box.width_px - 2))) < 0.07

    def share_taken(self, box: Box) -> float:
        """Returns the share of a grid of points over the box that lies on land or ships.

        Points beyond the picture's edge count as water.
        """
        sin, cos = np.sin(np.radians(box.axis_deg)), np.cos(np.radians(box.axis_deg))
        along, across = _PROBES * [[box.length_px], [box.width_px]]
        x = (box.x_px + along * sin + across * cos).astype(int)
        y = (box.y_px - along * cos + across * sin).astype(int)
        inside = (np.minimum(x, y) >= 0) & (np.maximum(x, y) < self.size)
        taken = np.asarray(self.canvas.taken)[y[inside], x[inside]]
        return np.count_nonzero(taken > 127) / len(x)
