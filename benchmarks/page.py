"""The time to write the page for review, to open it in Chromium, to judge a vessel and to save.

    python benchmarks/page.py

The pages are 50 simulated frames of 100 vessels, without and with chips, and a survey of 1000 such
frames. A page is open once its list and its picture are painted. Each time in the browser is the
median of five, each in a new tab. It needs the `dev` extra and Chromium.
"""

import shutil
import sys
import time
from dataclasses import replace
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory

import numpy as np
from playwright.sync_api import Browser, Page, sync_playwright

from edgeship.ais.records import AisMatch
from edgeship.datasets.simulator import simulate_chips
from edgeship.reports.html import to_html
from edgeship.reports.records import Report, SurveyShare

sys.path.append(str(Path(__file__).parents[1] / "tests"))
from support.surveys import SIDE_M, report, ship

VESSELS_A_FRAME, FRAMES_A_PASS, CHIP_PX, RUNS = 100, 10, 144, 5


def frames(count: int) -> list[Report]:
    rng, entries = np.random.default_rng(0), []
    for number in range(count):
        day, west_m = number // FRAMES_A_PASS, number % FRAMES_A_PASS * SIDE_M
        ships = []
        for n, (east_m, north_m) in enumerate(
            rng.uniform(0, SIDE_M, (VESSELS_A_FRAME, 2)).tolist()
        ):
            ais = (
                AisMatch("matched", f"366{n:06}", f"VESSEL {n}") if n % 5 else AisMatch("unmatched")
            )
            measures = rng.uniform((30, 0, 0.5), (300, 180, 1)).round(2).tolist()
            ships.append(ship(west_m + east_m, north_m, *measures, ais=ais))
        entries.append(report(f"{number}.tif", ships, west_m, days=day))
    return entries


def with_chips(entries: list[Report]) -> list[Report]:
    chips, _ = simulate_chips(VESSELS_A_FRAME, CHIP_PX)
    return [
        replace(
            entry,
            detections=tuple(
                replace(found, chip=chip)
                for found, chip in zip(entry.detections, chips, strict=True)
            ),
        )
        for entry in entries
    ]


def surveyed(entries: list[Report]) -> list[Report]:
    return [
        replace(entry, survey=SurveyShare(n // FRAMES_A_PASS, 36))
        for n, entry in enumerate(entries)
    ]


def seconds_until_painted(page: Page, start: float) -> float:
    page.evaluate("new Promise((done) => requestAnimationFrame(() => requestAnimationFrame(done)))")
    return time.perf_counter() - start


def visit(browser: Browser, file: Path) -> tuple[float, float, float]:
    """The seconds to open the page, to accept a vessel and go to the next, and to save."""
    with browser.new_page(viewport={"width": 1280, "height": 760}) as page:
        start = time.perf_counter()
        page.goto(file.as_uri())
        opening = seconds_until_painted(page, start)
        assert page.locator("#rows tr").count()
        page.keyboard.press("ArrowDown")
        seconds_until_painted(page, start)
        start = time.perf_counter()
        page.keyboard.press("a")
        judging = seconds_until_painted(page, start)
        start = time.perf_counter()
        with page.expect_download() as saved:
            page.keyboard.press("s")
        saved.value.path()
        return opening, judging, time.perf_counter() - start


def main(browser: Browser, file: Path) -> None:
    print(f"Chromium {browser.version}")
    for name, entries in (
        ("5000 vessels", frames(50)),
        ("5000 vessels with chips", with_chips(frames(50))),
        ("survey of 100,000 vessels", surveyed(frames(1000))),
    ):
        start = time.perf_counter()
        size_mb = file.write_bytes(to_html(entries)) / 1e6
        writing = time.perf_counter() - start
        visits = [visit(browser, file) for _ in range(RUNS)]
        opening, judging, saving = map(median, zip(*visits, strict=True))
        print(
            f"{name:26} {size_mb:5.1f} MB, written in {writing:.2f} s, open in {opening:.2f} s, "
            f"a verdict in {judging:.2f} s, saved in {saving:.2f} s",
            flush=True,
        )


if __name__ == "__main__":
    chromium = shutil.which("chromium") or shutil.which("chromium-browser")
    with TemporaryDirectory() as folder, sync_playwright() as playwright:
        main(playwright.chromium.launch(executable_path=chromium), Path(folder) / "page.html")
