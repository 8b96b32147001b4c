"""Simulated water, land, hulls and wakes, and a canvas to lay them on.

A sprite is an RGBA picture whose x runs from stern to bow and which exactly fills its box.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np
from numpy.random import Generator
from PIL import Image, ImageDraw, ImageFilter

from edgeship.geometry import Box, Floats, Pixels

Colour = tuple[int, int, int]

# A 3 m sensor spreads a point over about this much.
OPTICS_BLUR_PX = 0.7
_SHADOW_STEP_PX = 3

SEAS = ((62, 84, 76), (38, 62, 68), (84, 96, 80), (70, 108, 104), (52, 76, 96))
DECKS = (
    (190, 105, 85), (160, 84, 70), (215, 140, 115), (100, 140, 120), (128, 132, 128),
    (235, 228, 210), (120, 92, 76), (84, 80, 76), (96, 120, 146), (178, 172, 160),
)  # fmt: skip
CONTAINERS = ((166, 112, 96), (112, 114, 122), (200, 190, 176), (120, 100, 92), (150, 136, 124))
PAVING = ((188, 176, 160), (160, 150, 138), (220, 208, 188), (126, 120, 112))
ROOFS = ((246, 240, 224), (206, 198, 186), (150, 152, 152), (176, 130, 112), (110, 108, 104))
SCRUB = ((58, 66, 50), (120, 104, 84))
WHITE = ((244, 238, 224),)


@dataclass
class Canvas:
    """A picture that is being painted. `taken` is non-zero wherever there is no open water."""

    image: Image.Image
    taken: Image.Image
    ships: list[Box] = field(default_factory=list)
    shadow_px: tuple[float, float] = (-1.5, -1.5)

    @classmethod
    def on_water(cls, pixels: Pixels) -> "Canvas":
        """Returns a canvas over these pixels, all of which count as open water."""
        image = Image.fromarray(pixels)
        return cls(image, Image.new("L", image.size))

    def lay(
        self,
        sprite: Image.Image,
        box: Box,
        *,
        blur_px: float = OPTICS_BLUR_PX,
        shadow: float = 0.0,
        height: float = 1.0,
        solid: bool = True,
    ) -> None:
        """Paints a sprite, stretched over the box.

        `shadow` is the darkness of its shadow, from 0 to 1, and `height` scales the shadow's
        length, with 1 for a hull. A `solid` sprite marks its place as taken.
        """
        xs, ys = zip(*box.resized(box.length_px + 6, box.width_px + 6).corners(), strict=True)
        left, top = max(0, int(min(xs))), max(0, int(min(ys)))
        right = min(self.image.width, math.ceil(max(xs)))
        bottom = min(self.image.height, math.ceil(max(ys)))
        if left >= right or top >= bottom:
            return
        length, width = max(1, round(box.length_px)), max(1, round(box.width_px))
        flat = sprite.convert("RGBa").resize((length, width), Image.Resampling.BICUBIC)
        flat = flat.crop((-3, -3, length + 3, width + 3))
        if blur_px:
            flat = flat.filter(ImageFilter.GaussianBlur(blur_px))
        along, across = box.local(float(left), float(top))
        sin, cos = math.sin(math.radians(box.axis_deg)), math.cos(math.radians(box.axis_deg))
        to_sprite = (sin, -cos, along + flat.width / 2, cos, sin, across + flat.height / 2)
        patch = flat.transform(
            (right - left, bottom - top),
            Image.Transform.AFFINE,
            to_sprite,
            Image.Resampling.BICUBIC if length < 150 else Image.Resampling.BILINEAR,
        ).convert("RGBA")
        alpha = patch.getchannel("A")
        if shadow:
            dx, dy = (round(height * step) for step in self.shadow_px)
            mask = np.asarray(alpha)
            mask, (x, y) = _swept(mask, dx, dy) if solid else (mask, (dx, dy))
            shade = Image.fromarray((mask * np.float32(shadow)).astype(np.uint8))
            self.image.paste((8, 14, 18), (left + x, top + y), shade)
        self.image.paste(patch, (left, top), alpha)
        if solid:
            self.taken.paste(255, (left, top), alpha)


def _swept(mask: Pixels, dx: int, dy: int) -> tuple[Pixels, tuple[int, int]]:
    """Returns a solid thing's shadow, which reaches back to its foot, and the shadow's offset."""
    steps = max(abs(dx), abs(dy)) // _SHADOW_STEP_PX + 1
    if steps == 1:
        return mask, (dx, dy)
    height, width = mask.shape
    swept = np.zeros((height + abs(dy), width + abs(dx)), np.uint8)
    corner = (min(dx, 0), min(dy, 0))
    for step in range(1, steps + 1):
        x, y = dx * step // steps - corner[0], dy * step // steps - corner[1]
        part = swept[y : y + height, x : x + width]
        np.maximum(part, mask, out=part)
    return swept, corner


def one_of[Choice](rng: Generator, choices: Sequence[Choice]) -> Choice:
    """Returns one of the choices at random."""
    return choices[int(rng.integers(len(choices)))]


def pick(rng: Generator, palette: tuple[Colour, ...], spread: float = 0.12) -> Colour:
    """Returns a random colour near one of the palette's."""
    gain = rng.normal(1, spread) + rng.normal(0, spread / 5, 3)
    red, green, blue = np.clip(gain * one_of(rng, palette), 0, 255)
    return int(red), int(green), int(blue)


def to_pixels(values: Floats) -> Pixels:
    """Rounds and clips values to 8 bits."""
    return np.asarray(np.clip(values + 0.5, 0, 255), np.uint8)


def mottle(rng: Generator, height: int, width: int, grain_px: float) -> Floats:
    """Returns smooth noise with a standard deviation of about 1."""
    shape = (int(height / grain_px) + 2, int(width / grain_px) + 2)
    coarse = Image.fromarray(rng.standard_normal(shape, np.float32))
    return np.asarray(coarse.resize((width, height), Image.Resampling.BICUBIC))


def water(rng: Generator, height: int, width: int, colour: Colour) -> Pixels:
    """Paints open water of one colour, with slow changes of light and fine ripples."""
    light = 2.5 * mottle(rng, height, width, 150) + 1.5 * mottle(rng, height, width, 1.7)
    return np.dstack([to_pixels(light + level) for level in colour])


def blurred_beam_px(rng: Generator, length_px: float) -> float:
    """Returns a likely width for a ship, with the sensor's blur. Small ships look stubbier."""
    return length_px / rng.uniform(4.9, 8.0) + rng.uniform(0.8, 2.5)


def hull_outline(rng: Generator, length: int, width: int) -> Image.Image:
    """Returns the mask of a hull with a pointed or bluff bow and a rounded transom."""
    x = (np.arange(length) + 0.5) / length
    bow, stern = rng.uniform(0.08, 0.28), rng.uniform(0.04, 0.16)
    half = 1 - np.clip((x - 1 + bow) / bow, 0, 1) ** rng.uniform(1.7, 3)
    half *= 1 - rng.uniform(0.1, 0.45) * np.clip(1 - x / stern, 0, 1) ** 2
    y = np.abs(np.arange(width) + 0.5 - width / 2)[:, None]
    return Image.fromarray(to_pixels(255 * (half * width / 2 - y + 0.5)))


def hull(rng: Generator) -> Image.Image:
    """Paints a tanker, a bulk carrier, a container ship or a ferry."""
    length, width = 120, 20
    kind = rng.choice(["tanker", "bulk", "container", "ferry"], p=[0.24, 0.2, 0.46, 0.1])
    deck = pick(rng, WHITE if kind == "ferry" else DECKS)
    sprite = Image.new("RGB", (length, width), deck)
    draw = ImageDraw.Draw(sprite)
    bridge = int(rng.integers(7, 15))
    if kind == "tanker":
        draw.line((18, 10, 108, 10), pick(rng, (deck,), 0.25), 3)
        draw.line((62, 2, 62, 17), pick(rng, (deck, *WHITE), 0.2), 3)
    elif kind == "bulk":
        pitch = int(rng.integers(10, 20))
        cover = pick(rng, (deck, deck, *DECKS), 0.25)
        for x in range(25, 112 - pitch, pitch):
            draw.rectangle((x, 4, x + pitch * 0.65, 15), cover)
    elif kind == "container":
        sprite.paste(containers(rng, 104, 20, int(rng.integers(4, 8))), (3, 0))
        bridge = int(rng.choice([bridge, 30, 72]))
    else:
        for x in rng.integers(8, 100, 6):
            draw.rectangle((x, 6, x + rng.integers(3, 14), 13), pick(rng, ROOFS))
    depth = int(rng.integers(3, 9))
    draw.rectangle((bridge - 4, 4, bridge, 15), pick(rng, ((70, 66, 62), deck)))
    draw.rectangle((bridge, 1, bridge + depth, 18), pick(rng, WHITE))
    sprite = weathered(rng, sprite, rng.uniform(3, 14))
    sprite.putalpha(hull_outline(rng, length, width))
    return sprite


def airliner(rng: Generator) -> Image.Image:
    """Paints a white airliner, whose swept wings are as wide as it is long."""
    colour = pick(rng, WHITE, 0.03)
    sprite = Image.new("RGBA", (64, 64), (*colour, 0))
    draw = ImageDraw.Draw(sprite)
    draw.rounded_rectangle((0, 28, 63, 35), 4, colour)
    for root, chord, reach, sweep in ((41, 12, 31, 19), (11, 7, 12, 9)):
        left, right = ((root - sweep, 31.5 + side * reach) for side in (-1, 1))
        tips = [(x + 4, y) for x, y in (right, left)]
        draw.polygon([(root - chord, 31.5), right, tips[0], (root, 31.5), tips[1], left], colour)
    return sprite


def containers(rng: Generator, length: int, width: int, bay_px: int) -> Image.Image:
    """Paints bays of mixed containers, with a dark gap after each bay."""
    shape = (width // 4 + 1, length // bay_px + 1)
    boxes = np.array(CONTAINERS)[rng.integers(len(CONTAINERS), size=shape)]
    boxes = boxes * rng.normal(rng.uniform(0.65, 1.25), rng.uniform(0.1, 0.3), (*shape, 1))
    stacks = boxes.repeat(4, axis=0).repeat(bay_px, axis=1)[:width, :length]
    stacks[:, ::bay_px] *= rng.uniform(0.4, 0.9)
    return Image.fromarray(to_pixels(stacks))


def weathered(rng: Generator, picture: Image.Image, strength: float) -> Image.Image:
    """Returns the picture with random stains of about `strength` levels."""
    stains = strength * mottle(rng, picture.height, picture.width, rng.uniform(2, 5))
    return Image.fromarray(to_pixels(np.asarray(picture) + stains[..., None]))


def translucent(sprite: Image.Image, opacity: float) -> Image.Image:
    """Returns the sprite with its alpha multiplied by `opacity`."""
    return Image.fromarray(to_pixels(np.asarray(sprite) * np.array([1, 1, 1, opacity])))


def wake(rng: Generator) -> Image.Image:
    """Paints foam that spreads and fades away from a ship, whose stern is at the right."""
    age = np.linspace(1, 0, 96)
    side = np.abs(np.linspace(-1, 1, 24))[:, None]
    spread = 0.22 + rng.uniform(0, 0.5) * age
    foam = np.exp(-((side / spread) ** 2))
    foam += rng.uniform(0, 0.6) * np.exp(-(((side - 0.25 - 0.7 * age) / 0.1) ** 2))
    foam *= (1 - age) ** rng.uniform(1, 3) * (1 + 0.25 * mottle(rng, 24, 96, 2.5))
    sprite = Image.new("RGB", (96, 24), pick(rng, ((226, 236, 226),), 0.05))
    sprite.putalpha(Image.fromarray(to_pixels(foam * rng.uniform(60, 260))))
    return sprite


def spray(rng: Generator) -> Image.Image:
    """Paints the solid white streak behind a fast boat, which may be turning."""
    age = np.linspace(1, 0, 96)
    bend = rng.choice([0, 0, 1]) * rng.uniform(-0.6, 0.6) * age**2
    side = np.abs(np.linspace(-1, 1, 16)[:, None] - bend)
    spread = rng.uniform(0.25, 0.5) + rng.uniform(0, 0.4) * age
    foam = np.exp(-((side / spread) ** 4)) * (1 - rng.uniform(0, 1) * age * (side < 0.2))
    foam *= (1 - age) ** rng.uniform(0.7, 2.5) * (1 + 0.35 * age * mottle(rng, 16, 96, 3))
    sprite = Image.new("RGB", (96, 16), pick(rng, ((240, 244, 232),), 0.04))
    sprite.putalpha(Image.fromarray(to_pixels(foam * rng.uniform(160, 480))))
    return sprite


def crane(rng: Generator, colour: Colour) -> Image.Image:
    """Paints a quay crane from above: a boom to the right, with legs and a machine house behind."""
    sprite = Image.new("RGBA", (48, 10), (*colour, 0))
    draw = ImageDraw.Draw(sprite)
    boom = int(rng.integers(1, 3))
    draw.rectangle((8, 0, 21, 9), (*colour, int(rng.integers(40, 200))), (*colour, 230))
    draw.rectangle((0, 5 - boom, 47, 4 + boom), (*colour, int(rng.integers(170, 256))))
    draw.rectangle((2, 2, int(rng.integers(7, 12)), 7), pick(rng, WHITE))
    return sprite


def yard(rng: Generator, length: int, width: int) -> Image.Image:
    """Paints port land: paving with sheds, tank farms and rows of containers."""
    land = Image.new("RGB", (length, width), pick(rng, PAVING))
    draw = ImageDraw.Draw(land)
    for _ in range(length * width // 1500 + 1):
        x = int(rng.integers(-20, length))
        y = int(rng.integers(width))
        use = rng.random()
        if use < 0.4:
            rows = containers(rng, int(rng.integers(25, 130)), int(rng.integers(3, 14)), 4)
            for row in range(rng.integers(1, 4)):
                land.paste(rows, (x, y + row * (rows.height + 3)))
        elif use < 0.85:
            right, bottom = x + int(rng.integers(6, 80)), y + int(rng.integers(5, 22))
            draw.rectangle((x - 1, y - 1, right, bottom), (62, 60, 58))
            draw.rectangle((x, y, right, bottom), pick(rng, ROOFS))
        else:
            radius = int(rng.integers(3, 10))
            colour = pick(rng, WHITE)
            for tank in range(rng.integers(1, 6)):
                draw.circle((x + tank * (2 * radius + 3) - 1, y - 1), radius, (62, 60, 58))
                draw.circle((x + tank * (2 * radius + 3), y), radius, colour)
    return weathered(rng, land, rng.uniform(4, 12))
