"""The manual holds together: its links lead somewhere, and the README's figures are its pages'."""

import re

import pytest

from support import ROOT
from support.manual import PAGES, name_of, sections

README = ROOT / "README.md"
NUMBER = r"\d+(?:[.,]\d+)*"


@pytest.mark.parametrize("page", PAGES, ids=name_of)
def test_links_lead_somewhere(page):
    for file, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text("utf-8")):
        target = page.parent / file if file else page
        assert target.exists(), file
        assert not anchor or anchor in sections(target), f"{file}#{anchor}"


def test_readme_lists_every_page():
    listed = set(re.findall(r"\]\((docs/[^)#]*\.md)", README.read_text("utf-8")))
    assert listed == {name_of(page) for page in PAGES if page.is_relative_to(ROOT / "docs")}


def rows_of(text):
    """The cells of each row of the tables in some Markdown."""
    lines = (line for line in text.splitlines() if line.startswith("|") and "---" not in line)
    return [[cell.strip(" *") for cell in line.split("|")[1:-1]] for line in lines]


def first_cells(rows):
    return [row[0] for row in rows]


HEADLINES = rows_of(sections(README)["figures"])[1:]
WHOLE_SCAN = "The whole `detect` with `ships`, from memory"
LARGE_FILE = "`detect`, an uncompressed GeoTIFF of 20,000 × 20,000 in tiles"
ON_A_GPU = "`ships`, 8192 × 8192"
# For each row of the README's table, where each number of its result stands in the section that it
# links to: the first cell of a row there, and a column.
SOURCES = {
    "Ships in ports that it has never seen": [("F1", 2), ("Ships found", 2), ("False alarms", 2)],
    "Ships on another sensor": [("F1", 3), ("Ships found", 3), ("False alarms", 3)],
    "Ships in Sentinel-2": [("L2A", 3), ("L2A", 1), ("L2A", 2)],
    "Speed of the whole scan": [
        (WHOLE_SCAN, 1),
        (WHOLE_SCAN, 2),
    ],
    "A large file": [(LARGE_FILE, 1), (LARGE_FILE, 2)],
    "The whole scan on a GPU": [(ON_A_GPU, 2), (ON_A_GPU, 3)],
}


def test_readme_has_each_of_these_figures():
    assert [re.match(r"\[(.*)\]", subject)[1] for subject, *_ in HEADLINES] == list(SOURCES)


@pytest.mark.parametrize(
    ("subject", "result", "measured_on"), HEADLINES, ids=lambda cell: cell[:24]
)
def test_readme_figure_is_that_of_the_page_that_it_links_to(subject, result, measured_on):
    title, file, anchor = re.fullmatch(r"\[(.*)\]\((.*)#(.*)\)", subject).groups()
    section = sections(ROOT / file)[anchor]
    rows = {row[0]: row for row in reversed(rows_of(section))}
    cells = " ".join(rows[label][column] for label, column in SOURCES[title])

    def numbers(text):
        return re.findall(rf"(?<![\w-]){NUMBER}", text)

    assert numbers(result) == numbers(cells)
    # What it was measured on stands in its column's heading, its row's label or the text beside.
    label, column = SOURCES[title][0]
    table = next(rows for rows in map(rows_of, section.split("\n\n")) if label in first_cells(rows))
    prose = re.sub(r"(?m)^\|.*", "", section)
    context = f"{table[0][0]} {table[0][column]} {label} {prose}"
    assert set(numbers(measured_on)) <= set(numbers(context))
