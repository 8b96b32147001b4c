"""Lays out rows and facts as aligned text for a terminal."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from edgeship.console import printable


def aligned(rows: Sequence[Mapping[str, Any]]) -> str:
    """Returns the rows as text in columns. A column that is None throughout is left out."""
    names = dict.fromkeys(name for row in rows for name in row)
    columns = []
    for name in names:
        values = [row.get(name) for row in rows]
        if all(value is None for value in values):
            continue
        cells = [
            printable(name),
            *("" if value is None else printable(_as_text(value)) for value in values),
        ]
        is_text = any(cell[:1].isalpha() for cell in cells[1:])
        width = max(map(len, cells))
        columns.append([cell.ljust(width) if is_text else cell.rjust(width) for cell in cells])
    return "".join("  ".join(line).rstrip() + "\n" for line in zip(*columns, strict=True))


def listed(facts: Mapping[str, Any]) -> str:
    """Returns text with a line for each fact, and an indented one for each member of a group."""

    def lines(group: Mapping[str, Any], indent: str) -> Iterator[tuple[str, str]]:
        for name, value in group.items():
            if isinstance(value, Mapping):
                yield indent + name, ""
                yield from lines(value, indent + "  ")
            else:
                yield indent + name, _as_text(value)

    pairs = list(lines(facts, ""))
    width = max(len(name) for name, _ in pairs)
    return "".join(printable(f"{name:{width}}  {text}".rstrip()) + "\n" for name, text in pairs)


def _as_text(value: object) -> str:
    if value is None:
        return "unknown"
    if isinstance(value, bool):
        return "yes" if value else "no"
    if isinstance(value, tuple):
        return ", ".join(map(str, value))
    if isinstance(value, float):
        return f"{value:,.0f}" if abs(value) >= 1000 else f"{value:.4g}"
    return str(value)
