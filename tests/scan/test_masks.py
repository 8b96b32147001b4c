"""Run-length codes, tiles on disk, F2, and masks joined across squares."""

import csv
import tracemalloc

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from scipy import ndimage

from edgeship.datasets.chips import load_chips
from edgeship.datasets.tiles import load_tiles
from edgeship.errors import InputError
from edgeship.evaluation.overlap import score_tiles, tile_f2
from edgeship.masks import Mask
from edgeship.scan.masking import Ensemble, Masker
from support import rectangle, write_tiles


def painted(masks, shape):
    numbers = np.zeros(shape, int)
    for number, mask in enumerate(masks, 1):
        numbers[mask.place][mask.bitmap] = number
    return numbers


def test_code_counts_from_one_down_the_columns():
    mask = Mask.of_rle("1 2 6 2", (4, 3))
    assert painted([mask], (3, 4)).tolist() == [[1, 0, 1, 0], [1, 0, 0, 0], [0, 1, 0, 0]]
    assert mask.rle(3) == "1 2 6 2"


@given(arrays(bool, st.tuples(st.integers(1, 9), st.integers(1, 9))).filter(np.any))
def test_any_bitmap_survives_its_code(bitmap):
    code = Mask(0, 0, bitmap).rle(len(bitmap))
    decoded = Mask.of_rle(code, bitmap.shape[::-1])
    np.testing.assert_array_equal(painted([decoded], bitmap.shape), bitmap)


@pytest.mark.data
def test_every_real_row_survives_a_round_trip(data):
    with (data / "airbus" / "train_ship_segmentations_v2.csv").open() as file:
        codes = [row["EncodedPixels"] for row in csv.DictReader(file) if row["EncodedPixels"]]
    assert len(codes) > 80
    assert [Mask.of_rle(code, (768, 768)).rle(768) for code in codes] == codes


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


class Red:
    """A U-Net whose score is the red value, or a gate that needs so many red pixels."""

    def __init__(self, needs=None, gain=1):
        self.needs, self.gain, self.seen = needs, gain, 0

    def run(self, images):
        self.seen += len(images)
        red = images[..., :1] / 255 * self.gain
        return {"score": red if self.needs is None else 1.0 * (red.sum((1, 2)) >= self.needs)}


def test_each_flip_of_a_square_is_turned_back():
    squares = np.random.default_rng(0).integers(0, 2, (2, 8, 8, 3), np.uint8) * 255
    flipped = Ensemble([Red()], 0.5, range(8)).scores(squares)
    assert np.allclose(flipped, Ensemble([Red()], 0.5).scores(squares))


def ships_in(bitmap, size_px, needs=0, smallest_px=1, unets=None, strip=5):
    pixels = np.dstack([255 * bitmap, bitmap * 0 + 9, 0 * bitmap]).astype(np.uint8)
    ensembles = Ensemble([Red(needs)], 0.5), Ensemble(unets or [Red()], 0.5)
    strips = (pixels[top : top + strip] for top in range(0, len(pixels), strip))
    return Masker(*ensembles, size_px, smallest_px).ships(strips)


@given(
    arrays(bool, st.tuples(st.integers(1, 20), st.integers(1, 20)), fill=st.nothing()),
    st.integers(2, 9),
)
def test_ships_are_the_connected_parts_however_the_squares_fall(bitmap, size_px):
    found = painted([mask for mask, _ in ships_in(bitmap, size_px)], bitmap.shape)
    np.testing.assert_array_equal(found, ndimage.label(bitmap)[0])


@pytest.mark.parametrize("turns", range(4))
def test_ship_across_two_quarters_is_one_whole_mask_even_if_the_gate_misses_its_tip(turns):
    bitmap = np.rot90(painted([rectangle(300, 100, 87, 12)], (768, 768)), turns)
    unet = Red()
    ((mask, score),) = ships_in(bitmap, 384, needs=100, smallest_px=40, unets=[unet], strip=500)
    np.testing.assert_array_equal(painted([mask], bitmap.shape), bitmap)
    assert (score, unet.seen) == (1, 2)


def test_small_masks_are_dropped_only_after_the_quarters_are_joined():
    bitmap = painted([rectangle(12, 2, 8, 5), rectangle(2, 20, 13, 3)], (32, 32)) > 0
    assert [mask.bitmap.shape for mask, _ in ships_in(bitmap, 16, smallest_px=40)] == [(5, 8)]


def test_members_of_an_ensemble_are_averaged():
    bitmap = painted([SHIP], (16, 16))
    assert ships_in(bitmap, 16, unets=[Red(), Red(gain=0.2)])[0][1] == pytest.approx(0.6)
    assert ships_in(bitmap, 16, unets=[Red(gain=0.7), Red(gain=0.2)]) == []


@pytest.fixture
def tiles(tmp_path):
    return write_tiles(tmp_path, 4, 64)


def summary(folder):
    loaded = load_tiles(folder)
    return dict(zip(loaded.names, ([m.rle(64) for m in t.masks] for t in loaded), strict=True))


@pytest.mark.parametrize(
    "saved",
    [
        lambda text: "\ufeff" + text,
        lambda text: text.replace("\n", "\r\n"),
        lambda text: text.replace("\n", "\r"),
        lambda text: text.replace(",", ";"),
        lambda text: text.replace(",", "\t"),
        lambda text: "\n" + text.replace("\n", ",\n\n"),
        lambda text: text.lower().replace(",", " , ").rstrip("\n"),
        lambda text: '"' + text.replace(",", '","').replace("\n", '"\n"')[:-1],
        lambda text: text.replace("jpg,\n", "jpg\n"),
        lambda text: text + text.splitlines()[2],
    ],
)
def test_table_as_users_save_it_gives_the_same_masks(tiles, saved):
    clean, table = summary(tiles), tiles / "ships.csv"
    table.write_bytes(saved(table.read_text()).encode())
    assert summary(tiles) == clean
    assert sum(map(len, clean.values())) == 2


@pytest.mark.parametrize(
    ("row", "cause"),
    [
        ("000.jpg,5 3 9", "not pairs"),
        ("000.jpg,5 x", "'x' is not a count"),
        ("000.jpg,5 -3", "'-3' is not a count"),
        ("000.jpg,0 3", "count from 1"),
        ("000.jpg,9 3 10 2", "overlap"),
        ("000.jpg,4090 8", "past the end of a picture of 64×64"),
        ("000.jpg,5,3", "more cells"),
        ("gone.jpg,5 3", "no picture called gone.jpg"),
        ("../000.jpg,", "no picture"),
    ],
)
def test_bad_row_is_named_with_its_line_before_any_work(tiles, row, cause):
    with (tiles / "ships.csv").open("a") as file:
        file.write(f"{row}\n")
    with pytest.raises(InputError, match=rf"ships\.csv, line 6\b.*{cause}"):
        load_tiles(tiles)


def test_truncated_jpeg_is_named_and_left_out(tiles, capsys):
    cut, padded = (tiles / "train_v2" / name for name in ("001.jpg", "002.jpg"))
    cut.write_bytes(cut.read_bytes()[:-200])
    padded.write_bytes(padded.read_bytes() + b"\0")
    assert [name[-7:] for name in load_tiles(tiles).names] == ["000.jpg", "003.jpg", "002.jpg"]
    assert "001.jpg is truncated" in capsys.readouterr().err


def test_tile_with_only_boxes_has_a_label_and_no_mask(tiles):
    (tiles / "extra.jpg").write_bytes((tiles / "train_v2" / "001.jpg").read_bytes())
    (tiles / "extra.txt").write_text("0 0.5 0.5 0.25 0.125\n")
    loaded = load_tiles(tiles)
    (boxed,) = loaded[loaded.labels & ~loaded.masked]
    assert (boxed.masks, boxed.boxes[0].bounds_px) == ([], (24, 28, 40, 36))


def test_tiles_stay_on_disk_until_they_are_asked_for(tiles):
    code = rectangle(2, 2, 60, 20).rle(64)
    with (tiles / "ships.csv").open("a") as file:
        for n in range(3000):
            (tiles / "train_v2" / f"more{n}.jpg").hardlink_to(tiles / "train_v2" / "001.jpg")
            file.write(f"more{n}.jpg,{code}\n")
    tracemalloc.start()
    chips = load_chips(tiles, 96)
    held, _ = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert held < 250 * len(chips)
    assert np.asarray(chips.images[5:8]).shape == (3, 96, 96, 3)
