"""Finds the header of a CSV table, and rewrites its rows so that each is one well-quoted line.

A ship's name may hold a quote, which many exports do not escape. A CSV parser takes it for the
start of a quoted cell, and swallows the rows that follow.
"""

import csv
import re
from collections.abc import Iterator
from dataclasses import dataclass
from typing import TextIO

from edgeship.ais.columns import NAMES, Columns, find_columns

_DELIMITERS = ",;\t|"
_BLOCK_CHARS = 1 << 20
_LONGEST_ROW_CHARS = 1 << 14


@dataclass(frozen=True)
class Header:
    """The header row of a table: its line, counted from 1, and how rows are divided."""

    line: int
    delimiter: str
    width: int
    columns: Columns


def find_header(start: str, source: str) -> Header | None:
    """The header among the first lines of a file, below any title; None if it is no AIS table."""
    static = None
    for number, line in enumerate(start.split("\n"), 1):
        letters = re.sub("[^a-z]+", "", line.lower())
        if "\0" in line or not any(name in letters for name in NAMES["mmsi"].split()):
            continue
        for delimiter in _DELIMITERS:
            headings = next(csv.reader([line], delimiter=delimiter, skipinitialspace=True))
            if columns := find_columns(headings, source):
                header = Header(number, delimiter, len(headings), columns)
                if columns.has_positions:
                    return header
                static = static or header
    return static


def read_rows(start: str, rest: TextIO, header: Header) -> Iterator[str]:
    """Yields the lines below the header in blocks. `start` is what has been read of the file."""
    mender = _Mender(header)
    held = "".join(start.split("\n", header.line)[header.line :])
    while more := rest.read(_BLOCK_CHARS) + rest.readline():
        block = held + more
        if not block.endswith("\n"):
            held = block
            continue
        mended, held = mender.mend(block, stop=len(block) - _LONGEST_ROW_CHARS)
        yield mended
    yield mender.mend(held + "\n", stop=len(held))[0]


class _Mender:
    """Tells the quotes that enclose a cell from those that are part of its text."""

    def __init__(self, header: Header) -> None:
        self._delimiter, self._width = header.delimiter, header.width
        self._mmsi_place = dict(header.columns.places)["mmsi"]
        mark = re.escape(header.delimiter)
        cell = rf'(?:"[^"\n]*+"(?:"[^"\n]*+")*+|[^"\n{mark}]*+)'
        self._sound_rows = re.compile(
            rf'(?:(?=[^"\n]*+"){cell}(?:{mark}{cell}){{{header.width - 1}}}\n)*+'
        )
        quoted = rf' *"(?:[^"]|"")*+" *(?={mark}|\n)'
        self._cell = re.compile(rf"({quoted}|[^\n{mark}]*)({mark}|\n)")

    def mend(self, block: str, stop: int) -> tuple[str, str]:
        """The block's mended lines, and those left because a doubtful row starts after `stop`."""
        parts, done, position = [], 0, 0
        while (quote := block.find('"', position)) >= 0:
            start = block.rfind("\n", 0, quote) + 1
            sound = self._sound_rows.match(block, start)
            if sound and sound.end() > start:
                position = sound.end()
                continue
            parts.append(block[done:start])
            if start > stop:
                return "".join(parts), block[start:]
            row, cells = self._row_at(block, start)
            quoted = ('"' + _unquote(cell).replace('"', '""') + '"' for cell in cells)
            parts.append(self._delimiter.join(quoted) + "\n" * row.count("\n"))
            done = position = start + len(row)
        return "".join(parts) + block[done:], ""

    def _row_at(self, block: str, start: int) -> tuple[str, list[str]]:
        """The text and the cells of the row that starts there."""
        line = block[start : block.index("\n", start) + 1]
        row, cells = self._split(block, start, start + max(len(line), _LONGEST_ROW_CHARS))
        if row != line and self._is_one_row(row, cells):
            return row, cells
        cells = self._split(line, 0, len(line))[1]
        bare = line[:-1].split(self._delimiter)
        # In text, a comma has a space after it. Without one, two stray quotes have joined cells.
        is_text = any(self._delimiter + " " in cell for cell in cells)
        return line, bare if len(bare) == self._width and not is_text else cells

    def _split(self, block: str, start: int, end: int) -> tuple[str, list[str]]:
        cells, position = [], start
        while cell := self._cell.match(block, position, end):
            cells.append(cell[1])
            position = cell.end()
            if cell[2] == "\n":
                return block[start:position], cells
        return "", []

    def _is_one_row(self, row: str, cells: list[str]) -> bool:
        """Whether a cell really has a line break in it, as a spreadsheet allows."""
        lines = [line.split(self._delimiter)[self._mmsi_place :] for line in row.split("\n")]
        vessels = sum(
            bool(line and re.fullmatch(r'[ "]*\d{7,9}[ ".0]*', line[0])) for line in lines
        )
        is_short = row.count(self._delimiter) < 2 * (self._width - 1)
        return 0 < len(cells) <= self._width and vessels <= 1 and is_short


def _unquote(cell: str) -> str:
    text = cell.strip().replace("\n", " ")
    if len(text) > 1 and text[0] == text[-1] == '"':
        return text[1:-1].replace('""', '"')
    return text
