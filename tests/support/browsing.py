"""Opens, reads and works the review page in headless Chromium."""

import io
import shutil
from dataclasses import replace

import numpy as np
import pytest
from PIL import Image

from edgeship.ais.records import AisMatch
from edgeship.reports.html import to_html
from support import write_raster

MARKUP = "</script><img src=x onerror=alert(1)>$report"
DESK = {"viewport": {"width": 1280, "height": 760}}
PHONE = {"viewport": {"width": 390, "height": 844}, "has_touch": True, "is_mobile": True}


@pytest.fixture(scope="module")
def browser():
    from playwright.sync_api import sync_playwright

    if not (chromium := shutil.which("chromium") or shutil.which("chromium-browser")):
        pytest.skip("needs Chromium")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium)


@pytest.fixture(scope="module")
def harbour(detector, tmp_path_factory):
    """A georeferenced frame. By score, its ships are 2 (dark), 3 (not checked) and 1 (matched)."""
    file = write_raster(
        tmp_path_factory.mktemp("harbour") / "a.tif",
        edit=lambda dataset: dataset.update_tags(ACQUISITIONDATETIME="2024-03-21 12:00:00"),
    )
    report = detector.detect(file, pictures=True)
    states = [
        AisMatch("matched", "366000001", "ALGOL", type="Cargo", imo="9811000", length_m=210.0),
        AisMatch("unmatched"),
        AisMatch("not_checked", reason="the AIS data end before the frame"),
    ]
    ships = [
        replace(ship, ais=state, score=score)
        for ship, state, score in zip(report.detections, states, (0.8, 0.95, 0.858), strict=True)
    ]
    return replace(report, frame="a.tif", detections=tuple(ships))


@pytest.fixture
def show(browser, tmp_path):
    """Opens a page of reports, or an HTML file. The test's pages share one storage.

    An error, a dialog that the test does not await or a request to a network fails the test.
    """
    contexts, trouble = [], []

    def open_page(*reports, file="r.html", screen=DESK, before=None):
        if reports or not (tmp_path / file).exists():
            (tmp_path / file).write_bytes(to_html(reports))
        if not contexts:
            contexts.append(browser.new_context(**screen))
            contexts[0].set_default_timeout(15_000)
        page = contexts[0].new_page()
        if before:
            page.add_init_script(before)
        page.on("pageerror", lambda error: trouble.append(error.stack))
        page.on("console", lambda message: trouble.append(message.text))
        page.on("dialog", lambda dialog: dialog.type == "alert" and trouble.append(dialog))
        local = ("file:", "data:", "blob:")
        page.on("request", lambda r: r.url.startswith(local) or trouble.append(r.url))
        page.goto((tmp_path / file).as_uri())
        settle(page)
        return page

    yield open_page
    for context in contexts:
        context.close()
    assert trouble == []


def settle(page):
    """Waits until the picture has been painted."""
    page.evaluate("new Promise((done) => requestAnimationFrame(() => requestAnimationFrame(done)))")


def press(page, *keys):
    for key in keys:
        page.keyboard.press(key)


def turn_wheel(page, px, until):
    """Turns the mouse wheel until a JavaScript condition shows that the page has noticed.

    Chromium aims the wheel at what it last drew, so on a busy machine a turn can be lost.
    """
    for _ in range(50):
        page.mouse.wheel(0, px)
        settle(page)
        if page.evaluate(until):
            return
    pytest.fail(f"The wheel did not lead to {until}.")


def column(page, name):
    return page.locator(f"#rows td.{name}").all_inner_texts()


def row(page, number):
    return page.locator(f"#rows tr:has(.id :text-is('{number}'))")


def words(page, selector):
    return " ".join(page.inner_text(selector).split())


def totals(page):
    figures = page.eval_on_selector_all(
        "#totals li", "(all) => all.map((li) => [li.id.slice(6), li.firstChild.textContent])"
    )
    return dict(figures)


def on_screen(page, x_px, y_px):
    """Returns where a pixel of the shown frame is in the window."""
    settle(page)
    x, y = page.evaluate("(pixel) => toScreen(scene.fromPixel(pixel))", [x_px, y_px])
    box = page.locator("#picture").bounding_box()
    return box["x"] + x, box["y"] + y


def middle_px(page):
    """Returns the pixel of the frame that is in the middle of the picture."""
    return page.evaluate("scene.toPixel([camera.x, camera.y])")


def screenshot(page, selector="#picture"):
    settle(page)
    return np.asarray(Image.open(io.BytesIO(page.locator(selector).screenshot())).convert("RGB"))


def touch(page, *steps):
    """Plays a touch gesture, and yields after each step.

    Each step has a point for each finger that is down. The fingers lift after the last.
    """
    session = page.context.new_cdp_session(page)
    for number, step in enumerate(steps):
        points = [{"x": x, "y": y, "id": finger} for finger, (x, y) in enumerate(step)]
        kind = "touchMove" if number else "touchStart"
        session.send("Input.dispatchTouchEvent", {"type": kind, "touchPoints": points})
        settle(page)
        yield step
    session.send("Input.dispatchTouchEvent", {"type": "touchEnd", "touchPoints": []})


def download(page, start=None):
    """Returns the file that is saved by `start`, or by a click on the Save button."""
    with page.expect_download() as saved:
        if start:
            start()
        else:
            page.click("#save")
    return saved.value.path()
