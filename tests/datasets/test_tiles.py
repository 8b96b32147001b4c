"""Tiles on disk, and the table of run-length codes that labels them."""

import tracemalloc

import numpy as np
import pytest

from edgeship.datasets.chips import load_chips
from edgeship.datasets.tiles import load_tiles
from edgeship.errors import InputError
from support import rectangle, write_tiles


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
        for n in range(1000):
            (tiles / "train_v2" / f"more{n}.jpg").hardlink_to(tiles / "train_v2" / "001.jpg")
            file.write(f"more{n}.jpg,{code}\n")
    tracemalloc.start()
    chips = load_chips(tiles, 96)
    held, _ = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert held < 250 * len(chips)
    assert np.asarray(chips.images[5:8]).shape == (3, 96, 96, 3)
