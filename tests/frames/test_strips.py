"""Strips say why each cell is blank, whatever the layout of the rows in memory."""

from dataclasses import replace

import numpy as np

from edgeship.frames.cells import Cell
from edgeship.frames.opening import open_frame
from edgeship.frames.options import FrameOptions
from edgeship.frames.plan import plan_lines
from edgeship.frames.radiometry.validity import NoData
from edgeship.frames.sources.source import Rows
from edgeship.frames.strips import StripMaker
from edgeship.preprocessing import Preprocessing
from support import (
    HARBOUR,
)


def test_strip_says_why_each_cell_is_blank():
    pixels = HARBOUR.pixels.copy()
    pixels[:, :80] = pixels[200:216] = 0
    with open_frame(pixels, model=Preprocessing(3.0)) as frame:
        cells = np.concatenate([strip.cells for strip in frame.strips()])
    assert (cells[0, 0], cells[0, 10], cells[25, 30]) == (
        Cell.NO_DATA,
        Cell.SCANNED,
        Cell.UNREADABLE,
    )


def test_specks_of_a_fill_are_treated_alike_in_any_layout():
    pixels = np.random.default_rng(0).integers(20, 200, (200, 280, 3), np.uint8)
    pixels[50, 60:63] = 1
    by_band = pixels.transpose(2, 0, 1).copy().transpose(1, 2, 0)
    plan = replace(
        plan_lines("rows", 280, FrameOptions(), Preprocessing(3.0)),
        no_data=NoData(outlier=(1, 1, 1)),
    )
    first, second = (next(StripMaker(plan).push(Rows(rows), True)) for rows in (pixels, by_band))
    np.testing.assert_equal(first.pixels, second.pixels)
    assert (pixels[50, 60:63] == 1).all()
