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
class HeaderRow:
    """A table's header row: its line number from 1, its delimiter and its number of cells."""

    line: int
    delimiter: str
    width: int
    columns: Columns


def find_header(start: str, source: str) -> HeaderRow | None:
    """Returns the header row from a file's first lines, or None if it is not an AIS table.

    The header may lie below a title. A header of positions is preferred to one of static data.
    """
    static = None
    for number, line in enumerate(start.split("\n"), 1):
        letters = re.sub("[^a-z]+", "", line.lower())
        if "\0" in line or not any(name in letters for name in NAMES["mmsi"].split()):
            continue
        for delimiter in _DELIMITERS:
            headings = next(csv.reader([line], delimiter=delimiter, skipinitialspace=True))
            if columns := find_columns(headings, source):
                header = HeaderRow(number, delimiter, len(headings), columns)
                if columns.has_positions:
                    return header
                static = static or header
    return static


def read_rows(start: str, rest: TextIO, header: HeaderRow) -> Iterator[str]:
    """Yields the lines below the header in blocks, with their quotes repaired.

    `start` is the text that has been read already, and `rest` is the remainder of the file.
    """
    repairer = _QuoteRepairer(header)
    held = "".join(start.split("\n", header.line)[header.line :])
    while more := rest.read(_BLOCK_CHARS) + rest.readline():
        block = held + more
        if not block.endswith("\n"):
            held = block
            continue
        repaired, held = repairer.repair(block, stop=len(block) - _LONGEST_ROW_CHARS)
        yield repaired
    yield repairer.repair(held + "\n", stop=len(held))[0]


class _QuoteRepairer:
    """Rewrites rows in which a quote is part of a cell's text and does not enclose the cell."""

    def __init__(self, header: HeaderRow) -> None:
        self._delimiter, self._width = header.delimiter, header.width
        self._mmsi_index = dict(header.columns.indexes)["mmsi"]
        delimiter = re.escape(header.delimiter)
        cell = rf'(?:"[^"\n]*+"(?:"[^"\n]*+")*+|[^"\n{delimiter}]*+)'
        self._valid_rows = re.compile(
            rf'(?:(?=[^"\n]*+"){cell}(?:{delimiter}{cell}){{{header.width - 1}}}\n)*+'
        )
        quoted = rf' *"(?:[^"]|"")*+" *(?={delimiter}|\n)'
        self._cell = re.compile(rf"({quoted}|[^\n{delimiter}]*)({delimiter}|\n)")

    def repair(self, block: str, stop: int) -> tuple[str, str]:
        """Returns the block's repaired lines, and the text that must wait for the next block.

        A malformed row that starts after `stop` waits, because it may go on beyond this block.
        """
        parts = []
        done = position = 0
        while (quote := block.find('"', position)) >= 0:
            start = block.rfind("\n", 0, quote) + 1
            valid = self._valid_rows.match(block, start)
            if valid and valid.end() > start:
                position = valid.end()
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
        """Returns the text and the cells of the row that begins at `start`."""
        line = block[start : block.index("\n", start) + 1]
        row, cells = self._split(block, start, start + max(len(line), _LONGEST_ROW_CHARS))
        if row != line and self._is_one_row(row, cells):
            return row, cells
        cells = self._split(line, 0, len(line))[1]
        bare = line[:-1].split(self._delimiter)
        # In text, a comma has a space after it. Without one, two stray quotes have joined cells.
        is_text = any(self._delimiter + " " in cell for cell in cells)
        if len(bare) == self._width and not is_text:
            return line, bare
        return line, cells

    def _split(self, block: str, start: int, end: int) -> tuple[str, list[str]]:
        cells = []
        position = start
        while cell := self._cell.match(block, position, end):
            cells.append(cell[1])
            position = cell.end()
            if cell[2] == "\n":
                return block[start:position], cells
        return "", []

    def _is_one_row(self, row: str, cells: list[str]) -> bool:
        """Tells whether several lines are one row whose cell has a line break, as in Excel."""
        lines = [line.split(self._delimiter)[self._mmsi_index :] for line in row.split("\n")]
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
