"""Tiles in the layout of the Airbus Ship Detection Challenge, read from disk as they are needed."""

import csv
import os
import sqlite3
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path, PurePath
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from edgeship.console import say
from edgeship.datasets.formats.pictures import read_size
from edgeship.datasets.formats.yolo import read_yolo
from edgeship.datasets.labels import Ship
from edgeship.datasets.outlines import ship_of
from edgeship.errors import InputError
from edgeship.frames.deliveries.grouping import walk
from edgeship.frames.deliveries.names import is_image
from edgeship.frames.opening import open_frame
from edgeship.geometry import Pixels
from edgeship.masks import COLUMNS, Mask, parse_rle
from edgeship.scan.mask_cascade import squares_of

Selection = NDArray[np.integer] | NDArray[np.bool_] | slice

_ANY_SIZE_PX = (2**20, 2**20)
_JPEG_END = b"\xff\xd9"


@dataclass(frozen=True)
class LabelledTile:
    """A tile's pixels, with a mask for each ship or else only a box round each."""

    pixels: Pixels
    masks: list[Mask]
    boxes: list[Ship]


class Square(NamedTuple):
    """A square of pixels, and a mask that is 1 wherever a ship's mask or box lies."""

    pixels: Pixels
    ships: Pixels

    @classmethod
    def of_tile(cls, tile: LabelledTile) -> "Square":
        ships = np.zeros(tile.pixels.shape[:2], np.uint8)
        for ship in tile.boxes:
            left, top, right, bottom = (max(0, round(side)) for side in ship.bounds_px)
            ships[top:bottom, left:right] = 1
        for mask in tile.masks:
            ships[mask.place] |= mask.bitmap
        return cls(tile.pixels, ships)

    def quarters(self, size_px: int) -> Iterator["Square"]:
        """Cuts this square as `edgeship segment` does, into any number of squares of `size_px`."""
        ships = squares_of(self.ships[..., None], size_px)[..., 0]
        return map(Square, squares_of(self.pixels, size_px), ships)


@dataclass(frozen=True)
class Tiles:
    """A set of tiles, each of which is read from disk when it is needed.

    `names` are paths from the table's folder. `labels` says which tiles have ships, and `masked`
    which have rows in the table. The rows stay in a temporary database, so that memory holds only a
    few bytes for each tile.
    """

    table: Path
    names: NDArray[np.str_]
    labels: NDArray[np.bool_]
    masked: NDArray[np.bool_]
    rows: sqlite3.Connection

    def __len__(self) -> int:
        return len(self.names)

    def __getitem__(self, which: Selection) -> "Tiles":
        return replace(
            self, names=self.names[which], labels=self.labels[which], masked=self.masked[which]
        )

    def __iter__(self) -> Iterator[LabelledTile]:
        return map(self.read, range(len(self)))

    def path(self, number: int) -> Path:
        return self.table.parent / str(self.names[number])

    def read(self, number: int) -> LabelledTile:
        path = self.path(number)
        pixels = read_pixels(path)
        if not self.masked[number]:
            return LabelledTile(pixels, [], _boxes(path))
        masks = []
        query = "SELECT line, code FROM ships WHERE name = ? AND code != '' ORDER BY line"
        for line, code in self.rows.execute(query, [path.name]).fetchall():
            try:
                masks.append(Mask.of_rle(code, (pixels.shape[1], len(pixels))))
            except ValueError as error:
                raise _bad_row(self.table, line, error) from error
        return LabelledTile(pixels, masks, [])


def read_pixels(path: Path) -> Pixels:
    with open_frame(path) as frame:
        return frame.whole()


def find_table(path: Path) -> Path | None:
    """Returns the CSV file of masks that `path` is or holds, or None.

    Kaggle's sample submission is passed over, since it holds no labels.
    """
    tables = [
        file
        for file in (sorted(path.iterdir()) if path.is_dir() else [path])
        if file.suffix.lower() == ".csv" and not file.name.startswith(".")
        if file == path or ("submission" not in file.name.lower() and _has_rle_column(file))
    ]
    if len(tables) > 1:
        raise InputError(f"{path} has both {tables[0].name} and {tables[1].name}. Give --data one.")
    return tables[0] if tables else None


def load_tiles(path: Path) -> Tiles:
    """Lists the pictures under the table's folder that it names, or that have YOLO boxes.

    A truncated JPEG is left out, with a message that names it.
    """
    if (table := find_table(path)) is None:
        raise InputError(
            f"{path} has no CSV file of {' and '.join(COLUMNS)}. Give a folder in the layout of "
            "the Airbus Ship Detection Challenge."
        )
    rows = sqlite3.connect("", check_same_thread=False)
    rows.executescript(
        "CREATE TABLE ships (line, name, code, reach, UNIQUE (name, code) ON CONFLICT IGNORE);"
        "CREATE TABLE pictures (path, name, boxed); CREATE INDEX by_name ON pictures (name);"
    )
    rows.executemany("INSERT INTO ships VALUES (?, ?, ?, ?)", _rows(table))
    rows.executemany("INSERT INTO pictures VALUES (?, ?, ?)", _pictures(table.parent))
    unmatched = rows.execute(
        "SELECT line, name, (SELECT count(*) FROM pictures WHERE name = ships.name) AS count "
        "FROM ships WHERE count != 1 ORDER BY line LIMIT 1"
    ).fetchone()
    if unmatched:
        line, name, count = unmatched
        cause, fix = ("two pictures", "one") if count else ("no picture", "the row, or add it")
        raise InputError(
            f"{table}, line {line}: {table.parent} has {cause} called {name}. Remove {fix}."
        )
    listing = (
        "SELECT path, coalesce(max(code != ''), boxed) AS label, count(line) > 0 FROM pictures "
        "LEFT JOIN ships USING (name) GROUP BY path HAVING label NOT NULL ORDER BY label, path"
    )
    (longest,) = rows.execute("SELECT coalesce(max(length(path)), 1) FROM pictures").fetchone()
    usable = (row for row in rows.execute(listing) if _is_whole(table.parent / row[0]))
    columns = np.fromiter(usable, f"U{longest},?,?")
    if not len(columns):
        raise InputError(f"{table} names no picture that can be read. Add some.")
    tiles = Tiles(table, columns["f0"], columns["f1"], columns["f2"], rows)
    # Tiles all have one size, so reading the one whose code reaches furthest finds a code that is
    # too long now, and not hours into training.
    furthest = rows.execute(
        "SELECT path FROM ships JOIN pictures USING (name) ORDER BY reach DESC LIMIT 1"
    ).fetchone()
    if furthest:
        list(tiles[tiles.names == furthest[0]])
    return tiles


def _has_rle_column(table: Path) -> bool:
    with table.open("rb") as file:
        return COLUMNS[1].lower().encode() in file.read(400).replace(b"\0", b"").lower()


def _rows(table: Path) -> Iterator[tuple[int, str, str, int]]:
    """Yields each row's line number, picture and run-length code, and the code's last pixel."""
    csv.field_size_limit(2**24)
    try:
        with table.open(encoding="utf-8-sig", newline="") as file:
            separator = max(",;\t", key=file.read(400).lstrip().partition("\n")[0].count)
            file.seek(0)
            reader = csv.reader(file, delimiter=separator, skipinitialspace=True, strict=True)
            stripped = ([cell.strip() for cell in row] for row in reader)
            lines = (cells for cells in stripped if any(cells))
            header = [cell.lower() for cell in next(lines, [])]
            if not {column.lower() for column in COLUMNS} <= {*header}:
                raise InputError(
                    f"{table} does not start with {','.join(COLUMNS)}. Save it in UTF-8, with "
                    "that header as its first line."
                )
            for cells in lines:
                row = dict(zip(header, cells, strict=False))
                name, code = (row.get(column.lower(), "") for column in COLUMNS)
                if any(cells[len(header) :]):
                    raise csv.Error("it has more cells than the header")
                reach = int(np.add(*parse_rle(code, _ANY_SIZE_PX))[-1]) if code else 0
                yield reader.line_num, name, code, reach
    except OSError as error:
        raise InputError(f"{table} cannot be read: {error.strerror}.") from error
    except UnicodeError as error:
        raise InputError(f"{table} is not in UTF-8. Save it again as UTF-8.") from error
    except (csv.Error, ValueError) as error:
        raise _bad_row(table, reader.line_num, error) from error


def _bad_row(table: Path, line: int, error: Exception) -> InputError:
    return InputError(f"{table}, line {line}, is not a ship's mask: {error}. Mend or remove it.")


def _pictures(top: Path) -> Iterator[tuple[str, str, bool | None]]:
    """Yields each picture's path and name and, if it has a YOLO file, whether that has a box."""
    for folder, names in walk(top, lambda unlisted: say(f"{unlisted} cannot be listed.")):
        text_files = {name for name in names if name.endswith(".txt")}
        for name in filter(is_image, map(PurePath, names)):
            boxed = None
            if name.with_suffix(".txt").name in text_files:
                boxed = bool(_boxes(folder / name))
            yield (folder / name).relative_to(top).as_posix(), name.name, boxed


def _boxes(picture: Path) -> list[Ship]:
    annotations = read_yolo(picture.with_suffix(".txt"), read_size(picture), {})
    return [ship_of(annotation.outline) for annotation in annotations]


def _is_whole(path: Path) -> bool:
    """Tells whether a tile can be read, and says so if it cannot.

    Decoding every tile would take an hour, so a JPEG with a sound header and end is trusted.
    """
    try:
        with open_frame(path) as frame, path.open("rb") as file:
            file.seek(-len(_JPEG_END), os.SEEK_END)
            if file.read() != _JPEG_END:
                frame.whole()
    except (InputError, OSError) as error:
        say(f"Left out: {error}")
        return False
    return True
