"""Kaggle's F2 score, from the overlap of masks."""

import pytest

from edgeship.evaluation.overlap import score_tiles, tile_f2
from support import rectangle

SHIP, FAR, FURTHER = (rectangle(left, 0, 10, 10) for left in (0, 30, 60))


@pytest.mark.parametrize(
    ("labelled", "found", "f2"),
    [
        ([], [], 1),
        ([], [SHIP], 0),
        ([SHIP], [], 0),
        ([SHIP], [SHIP], 1),
        ([SHIP], [rectangle(0, 0, 10, 5)], 0),  # an IoU of 0.5 is not above 0.5
        ([SHIP], [rectangle(0, 0, 10, 8)], 0.6),  # 0.8 is above 0.50, 0.55 … 0.75
        ([SHIP], [rectangle(1, 0, 10, 10)], 0.7),  # 90 / 110
        ([SHIP, FAR], [SHIP], 5 / (5 + 4)),
        ([SHIP], [SHIP, FAR], 5 / (5 + 1)),
        ([SHIP], [SHIP, SHIP], 5 / (5 + 1)),
        # Two hits and an alarm at four thresholds; one hit, a miss and two alarms at six.
        ([SHIP, FAR], [SHIP, rectangle(30, 0, 10, 7), FURTHER], 0.4 * 10 / 11 + 0.6 * 5 / 11),
    ],
)
def test_f2_of_cases_worked_out_on_paper(labelled, found, f2):
    assert tile_f2(labelled, found) == pytest.approx(f2)


def test_blank_entry_is_scored_beside_the_model():
    figures = score_tiles([([], []), ([], []), ([], [SHIP]), ([SHIP], [SHIP]), ([SHIP], [])])
    assert (figures["f2"], figures["blank_f2"], figures["f2_with_ships"]) == (0.6, 0.6, 0.5)
