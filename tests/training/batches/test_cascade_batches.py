"""The targets of a cascade's windows and chips, and the processes that make its batches."""

import multiprocessing
from itertools import islice

import cv2
import numpy as np
import pytest

from edgeship.geometry import Box, decode
from edgeship.training.batches import judge
from edgeship.training.batches.targets import NEGATIVE, POSITIVE, WindowGrid
from edgeship.training.batches.workers import from_workers
from edgeship.training.synthesis.labelled_pictures import LabelledPicture
from support import (
    HARBOUR,
    SHIPS,
)


def test_no_negative_is_taken_inside_a_circle_or_near_a_ship():
    picture = LabelledPicture(
        HARBOUR.pixels, HARBOUR.pixels[..., 0], (SHIPS[0],), ((400, 200, 40),)
    )
    negative = WindowGrid(80, 8).targets(picture)[..., NEGATIVE]
    assert [
        negative[(y - 40) // 8, (x - 40) // 8] for x, y in [(112, 96), (432, 200), (448, 200)]
    ] == [0, 0, 1]


def test_judges_chips_have_their_ships_where_the_targets_say():
    ships = (Box(90, 100, 70, 11, 30), Box(170, 150, 12, 4, 100))
    pixels = np.full((240, 240, 3), 9, np.uint8)
    for ship in ships:
        along, across = ship.local(*np.meshgrid(np.arange(240) + 0.5, np.arange(240) + 0.5))
        pixels[(np.abs(along) < ship.length_px / 2) & (np.abs(across) < ship.width_px / 2)] = 250
    logits = np.full((21, 21, 7), (-9, 0, 0, 0, 0, 1, 0), np.float32)
    logits[18, 2, 0] = 5  # a false alarm
    rng, picture = np.random.default_rng(0), LabelledPicture(pixels, pixels[..., 0], ships)
    examples = [
        e for _ in range(20) for e in judge.examples(rng, picture, logits, WindowGrid(80, 8))
    ]
    lengths = set()
    for chip, ((target,),) in examples:
        if target[POSITIVE]:
            dx, dy, length, *_ = decode(target[3:])
            assert chip[int(40 + dy), int(40 + dx), 0] > 200
            lengths.add(round(length))
        elif target[NEGATIVE]:
            # The end of a long hull is a negative too, but no ship's middle is.
            *_, centres = cv2.connectedComponentsWithStats(np.uint8(chip[..., 0] > 200))
            assert (np.hypot(*(centres[1:] + 0.5 - 40).T) > 6).all()
    assert lengths == {70, 35, 12}  # the long ship is also seen at half scale
    assert sum(target[0, 0, NEGATIVE] for _, target in examples) >= 20


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_workers_are_seeded_differ_and_end_with_their_reader():
    def numbers(rng):
        while True:
            yield int(rng.integers(2**60))

    def first_six():
        items = from_workers(numbers, np.random.default_rng(0), 3)
        taken = list(islice(items, 6))
        items.close()
        return taken

    others = set(multiprocessing.active_children())
    taken = first_six()
    assert taken == first_six()
    assert len(set(taken)) == 6
    assert set(multiprocessing.active_children()) <= others
