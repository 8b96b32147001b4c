"""What the page shows, in headless Chromium. test_page_review.py tests what is done on it."""

import math
import re
from dataclasses import replace

import numpy as np
import pytest
from affine import Affine

from edgeship import write_report
from edgeship.ais.records import AisMatch, UnseenVessel
from edgeship.reports.reading import read_report
from edgeship.reports.records import Provenance, Report
from support import EAST, HARBOUR, NORTH, browsing, lonlat_of, surveys, write_picture, write_raster
from support.browsing import (
    MARKUP,
    PHONE,
    column,
    download,
    middle_px,
    on_screen,
    press,
    row,
    screenshot,
    settle,
    totals,
    touch,
    turn_wheel,
    words,
)

pytestmark = pytest.mark.browser
browser, harbour, show = browsing.browser, browsing.harbour, browsing.show  # fixtures

LONG_NAME = "S2B_MSIL2A_20240603T103629_N0510_R008_T31SDA_20240603T134512.SAFE"
REASON = "lost.tif cannot be read: " + "the tile is cut short, " * 12 + "so copy it again."
# Keeps what was last written on the picture, as `written`.
SPY_ON_TEXT = """
    const drawing = CanvasRenderingContext2D.prototype, { fillText, scale } = drawing;
    drawing.scale = function (...all) { window.written = []; scale.apply(this, all); };
    drawing.fillText = function (...all) { written.push(all[0]); fillText.apply(this, all); };
"""


def many(count, name="many.tif", **frame):
    """Returns a report with ships in rows of 70, each longer than the last."""
    ships = [surveys.ship(80 + 80 * (n % 70), 80 + 80 * (n // 70), 20 + n) for n in range(count)]
    return surveys.report(name, ships, **frame)


def named(report, frame, ship):
    first, *others = report.detections
    first = replace(first, ais=replace(first.ais, name=ship))
    return replace(report, frame=frame, detections=(first, *others))


def is_in_window(locator):
    box = locator.bounding_box()
    width = locator.page.viewport_size["width"]
    return box["width"] > 20 and 0 <= box["x"] <= box["x"] + box["width"] <= width


def is_cut_short(page, selector):
    is_cut = "(e) => e.scrollWidth > e.clientWidth || e.scrollHeight > e.clientHeight"
    return page.eval_on_selector(selector, is_cut)


def extent(is_marked):
    """Returns the left, top, width and height of what is marked in a picture."""
    rows, columns = np.nonzero(is_marked)
    return columns.min(), rows.min(), np.ptp(columns) + 1, np.ptp(rows) + 1


def is_magenta(pixels):
    return (pixels[..., 0] > 200) & (pixels[..., 1] < 60) & (pixels[..., 2] > 200)


def with_patch(report, left, top, width, height):
    """Returns the report without ships, and with a magenta patch on a full-size overview."""
    size_px = report.reading.height_px, report.reading.width_px
    overview = np.full((*size_px, 3), 40, np.uint8)
    overview[top : top + height, left : left + width] = (255, 0, 255)
    return replace(report, overview=overview, detections=())


# Totals and the list


def test_page_opens_on_totals_and_one_list_with_a_failed_frame_in_plain_sight(show, harbour):
    coverage = replace(harbour.coverage, unreadable_km2=0.5)
    reading = replace(harbour.reading, damage="tile 7 is corrupt")
    torn = replace(harbour, frame="torn.tif", coverage=coverage, reading=reading)
    whole = [replace(harbour, frame=f"{n}.tif") for n in range(39)]
    page = show(*whole, Report.failed("lost.tif", REASON), torn)
    counts = {"vessels": "120", "dark": "40", "frames": "41", "failed": "1", "partial": "1"}
    assert totals(page).items() >= counts.items()
    assert words(page, "#shown") == "120 of 120"
    assert words(page, ".notice.failed") == f"Failed {REASON}"
    assert "torn.tif: 3 ships" in words(page, ".notice.partial")
    assert "(tile 7 is corrupt)" in words(page, ".notice.partial")
    assert not is_cut_short(page, "#notices")
    page.click("#tab-frames")
    assert REASON in words(page, "#frames")
    page.click("#frames >> text=lost.tif")
    assert "could not be read" in words(page, "#no-picture")
    assert page.is_disabled("#add")


def test_users_text_stays_text(show, harbour):
    unseen = (UnseenVessel(MARKUP, *lonlat_of(50, 50), 3.0, MARKUP, MARKUP),)
    report = replace(named(harbour, MARKUP, MARKUP), unseen=unseen)
    page = show(report, Report.failed("b", MARKUP))
    row(page, 1).click()
    page.click("#tab-unseen")
    for selector in ("#headline", "#notices", "#card", "#unseen"):
        assert MARKUP in page.inner_text(selector)
    assert page.locator("img[src=x]").count() == 0


def test_list_has_chips_and_the_card_all_that_ais_says(show, harbour):
    page = show(harbour)
    page.wait_for_function(
        "() => [...document.images].filter((i) => i.naturalWidth === 144).length === 3"
    )
    row(page, 1).click()
    assert "ALGOL · MMSI 366000001 · IMO 9811000 · Cargo · declares 210 m" in words(page, "#card")
    row(page, 3).click()
    assert "Not checked: the AIS data end before the frame" in words(page, "#card")


def test_list_sorts_and_filters(show, harbour):
    page = show(harbour)
    assert column(page, "id") == ["2", "3", "1"]
    page.click("th.length button")
    assert column(page, "id") == ["3", "1", "2"]
    page.click("th.length button")
    assert column(page, "id") == ["2", "1", "3"]
    page.select_option("#kind-filter", "dark")
    assert (column(page, "id"), words(page, "#legend")) == (["2"], "1 dark 2 filtered out")
    page.select_option("#kind-filter", "")
    page.click("#search")
    page.keyboard.type("algo")
    assert (column(page, "id"), totals(page)["review"]) == (["1"], "0 of 3 reviewed")


def test_score_filter_keeps_a_row_that_reads_as_its_limit(show, harbour):
    page = show(harbour)
    page.fill("#slider", "0.86")
    assert (column(page, "score"), words(page, "#lowest")) == (["0.95", "0.86"], "0.86")
    page.fill("#slider", "0.87")
    assert column(page, "score") == ["0.95"]


def test_frame_filter_tells_namesakes_apart_and_shows_the_frame(show, harbour):
    page = show(harbour, replace(harbour, detections=harbour.detections[:1]))
    page.select_option("#frame-filter", label="a.tif (2)")
    assert column(page, "id") == ["1"]
    assert words(page, "#headline").startswith("a.tif: 1 ship in")
    page.select_option("#scene", label="a.tif (1)")
    assert len(column(page, "id")) == 3


def test_long_list_holds_few_rows_reaches_its_end_and_sorts_back_to_its_top(show):
    page = show(many(3000))
    assert page.locator("#rows tr").count() < 50
    page.hover("#list")
    turn_wheel(page, 10**6, until="byId('list').scrollTop > 0")
    row(page, 3000).wait_for()
    page.click("th.length button")
    assert page.eval_on_selector("#list", "(list) => list.scrollTop") == 0
    assert column(page, "length")[:2] == ["20", "21"]


def test_double_click_selects_a_western_longitude_with_its_sign(show, harbour):
    page = show(harbour)
    for place in (row(page, 1).locator(".lon span"), page.locator("#card .copyable").last):
        place.dblclick()
        selected = page.evaluate("getSelection().toString()").strip()
        assert selected == f"{harbour.detections[0].lon:.5f}"
        assert selected.startswith("-122.")


def test_dark_ships_differ_by_more_than_colour_with_a_legend_and_a_count(show, harbour):
    page = show(named(harbour, LONG_NAME, "A VERY LONG NAME " * 8), before=SPY_ON_TEXT)
    assert words(page, "#total-dark") == "1 dark"
    assert words(page, "#legend") == "1 dark 1 not checked 1 matched"
    shapes = page.eval_on_selector_all("#legend path", "(all) => all.map((p) => p.outerHTML)")
    assert len(set(shapes)) == 3
    assert words(page, "#rows .is-dark .ais") == "DARK"
    assert sorted(page.evaluate("written")) == ["1", "2 DARK", "3"]  # each box has its number
    assert all(is_in_window(cell) for cell in page.locator("#rows :is(.ais, .review)").all())
    assert not page.eval_on_selector("#list", "(list) => list.scrollWidth > list.clientWidth")


def test_vessels_on_ais_that_were_not_seen_are_listed_and_marked(show, harbour):
    tug = UnseenVessel("244000111", *lonlat_of(440, 330), 12.0, "MARS", "Tug", "9000001", 32.0)
    page = show(replace(harbour, unseen=(tug,)), before=SPY_ON_TEXT)
    assert (totals(page)["unseen"], "MARS" in page.evaluate("written")) == ("1", True)
    page.click("#tab-unseen")
    assert "MARS MMSI 244000111 · IMO 9000001 · Tug 32" in words(page, "#unseen")
    page.click("#unseen >> text=MARS")
    assert middle_px(page) == pytest.approx([440, 330], abs=0.1)


def test_page_of_planes_never_says_ship(show, harbour):
    provenance = Provenance(label="plane", model="planes")
    planes = tuple(replace(detection, ais=None) for detection in harbour.detections)
    report = replace(harbour, provenance=provenance, detections=planes)
    page = show(report, replace(report, frame="b.tif", detections=()))
    press(page, "j", "n")
    page.click("#tab-frames")
    text = page.evaluate(
        "[...document.querySelectorAll('body > :not(script)')].map((e) => e.textContent)"
    )
    assert "no planes" in " ".join(text)
    assert not re.search(r"(?i)\bship|vessel", " ".join(text))


@pytest.mark.parametrize("reports", [[], [Report.failed("lost.tif", REASON)]], ids=len)
def test_page_of_nothing_still_works(show, reports):
    page = show(*reports)
    press(page, "j", "a", "n", "z", "End", "+", "0", "Shift+A")
    assert (totals(page)["vessels"], words(page, "#empty")) == ("0", "No detections are listed.")


# The picture


def test_mouse_zooms_pans_and_chooses(show, harbour):
    page = show(harbour)
    first, second, _ = harbour.detections
    fitted, under_mouse = on_screen(page, 0, 0), np.round(on_screen(page, 200, 200))
    page.mouse.move(*under_mouse)
    turn_wheel(page, -200, until="!isFitted")
    assert on_screen(page, 200, 200) == pytest.approx(under_mouse, abs=1)
    page.mouse.down()
    page.mouse.move(*under_mouse + np.array([60, 30]), steps=3)
    page.mouse.up()
    assert on_screen(page, 200, 200) == pytest.approx(under_mouse + np.array([60, 30]), abs=1)
    page.click("#fit")
    assert on_screen(page, 0, 0) == fitted
    page.mouse.click(*on_screen(page, *first.box.point(30)))  # its bow
    assert words(page, "#rows [aria-selected=true] .id") == "1"
    row(page, 2).click()
    assert middle_px(page) == pytest.approx([second.x_px, second.y_px])


def test_keys_reach_each_ship_and_pan_and_zoom_the_picture(show, harbour):
    page = show(harbour)
    for number in (2, 3, 1):
        press(page, "ArrowDown")
        ship = harbour.detections[number - 1]
        assert middle_px(page) == pytest.approx([ship.x_px, ship.y_px])
    x, y = on_screen(page, ship.x_px, ship.y_px)
    press(page, "Shift+ArrowRight", "+")
    assert on_screen(page, ship.x_px, ship.y_px) == pytest.approx((x - 60 * 1.6, y))
    page.focus("#picture")
    press(page, "ArrowUp")
    assert on_screen(page, ship.x_px, ship.y_px)[1] == pytest.approx(y + 60)
    press(page, "?")
    assert "Accept all that are shown" in words(page, "#help")


def test_pinch_zooms_steadily_about_the_fingers(show, harbour):
    page = show(harbour, screen=PHONE)
    x, y = on_screen(page, 200, 200)
    apart = math.dist(on_screen(page, 0, 0), on_screen(page, 100, 0))
    for (left, _), _ in touch(page, *([(x - n, y), (x + n, y)] for n in range(30, 91, 15))):
        assert on_screen(page, 200, 200) == pytest.approx((x, y), abs=1)
        now_apart = math.dist(on_screen(page, 0, 0), on_screen(page, 100, 0))
        assert now_apart == pytest.approx(apart * (x - left) / 30, rel=0.02)
    assert page.evaluate("[visualViewport.scale, chosen]") == [1, None]


def test_drop_down_and_picture_agree_after_back(show, harbour, tmp_path):
    page = show(harbour, replace(harbour, frame="b.tif"))
    page.select_option("#frame-filter", label="b.tif")
    (tmp_path / "other.html").write_text("elsewhere")
    page.goto((tmp_path / "other.html").as_uri())
    page.go_back()
    settle(page)
    name = page.eval_on_selector("#scene", "(select) => select.selectedOptions[0].text")
    assert words(page, "#headline").startswith(name)
    assert len(column(page, "id")) == (3 if page.input_value("#frame-filter") else 6)


def test_scale_bar_is_right_before_and_after_the_details_open(show, harbour):
    page = show(with_patch(harbour, 100, 100, 300, 200))
    widths = []
    for _ in range(2):
        widths.append(extent(is_magenta(screenshot(page)))[2])
        metres = float(words(page, "#scale").removesuffix(" m"))
        bar = page.locator("#scale").bounding_box()["width"]
        assert widths[-1] * metres / bar == pytest.approx(900, rel=0.02)
        page.click("#headline")
    assert widths[1] < 0.9 * widths[0]
    assert "model sha256" in page.text_content("#facts")


def test_frame_in_degrees_at_60_north_has_its_true_shape(show, detector, tmp_path):
    transform = Affine(3.5e-5, 0, 10, 0, -3.5e-5, 60)
    file = write_raster(tmp_path / "a.tif", crs="EPSG:4326", transform=transform)
    page = show(with_patch(detector.detect(file, pictures=True), 100, 50, 300, 300))
    *_, width, height = extent(is_magenta(screenshot(page)))
    assert width / height == pytest.approx(0.5, abs=0.01)


def test_north_is_marked_where_it_is_known(show, detector, tmp_path):
    top_is_east = Affine(0, -3, EAST, -3, 0, NORTH)
    turned = detector.detect(write_raster(tmp_path / "a.tif", transform=top_is_east), pictures=True)
    page = show(turned, detector.detect(write_picture(tmp_path / "b.png"), pictures=True))
    turn = page.eval_on_selector("#north", "(arrow) => parseFloat(arrow.style.rotate)")
    assert turn == pytest.approx(-90, abs=1)
    press(page, "]")
    settle(page)
    assert (page.is_hidden("#north"), words(page, "#no-north")) == (True, "No georeference")
    assert "in 1 frame: pixel size assumed to be 3 m" in words(page, "#notices")
    assert words(page, "#scale").startswith("~")


def test_overview_of_a_part_lies_where_that_part_is(show, harbour):
    overview = np.full((50, 100, 3), (255, 0, 255), np.uint8)
    bounds = (200, 100, 400, 200)
    page = show(replace(harbour, overview=overview, overview_bounds_px=bounds, detections=()))
    assert middle_px(page) == [300, 150]
    press(page, "-")
    left, top, width, height = extent(is_magenta(screenshot(page)))
    box = page.locator("#picture").bounding_box()
    corner = (box["x"] + left + width, box["y"] + top + height)
    assert on_screen(page, 400, 200) == pytest.approx(corner, abs=2)


def test_cloud_is_named_and_tinted_where_there_is_some(show, detector, harbour):
    pixels = HARBOUR.pixels.copy()
    pixels[200:, 360:] = (230, 232, 235)
    page = show(detector.detect(pixels, pictures=True), harbour)
    page.select_option("#scene", "0")
    assert "cloud hid 0." in words(page, "#headline")
    assert totals(page)["cloud"].startswith("0.")
    tinted = screenshot(page).mean(axis=(0, 1))
    page.click("#show-cloud")
    assert screenshot(page).mean(axis=(0, 1))[0] > tinted[0] + 2
    page.select_option("#scene", "1")
    assert page.is_hidden("#show-cloud")


def test_mask_from_segment_is_tinted_and_saved_as_it_was(show, harbour):
    ring = [[20, 200], [120, 200], [120, 260], [20, 260], [20, 200]]
    outline = [[[list(lonlat_of(*pixel)) for pixel in ring]]]
    masked = replace(harbour.detections[1], outline_px=[[ring]], outline=outline)
    plain = show(replace(harbour, detections=harbour.detections[1:2]), file="plain.html")
    page = show(replace(harbour, detections=(masked,)))
    _, _, width, height = extent((screenshot(page) != screenshot(plain)).any(axis=2))
    assert width / height == pytest.approx(100 / 60, rel=0.05)
    press(page, "j", "a")
    (report,) = read_report(download(page))
    assert (report.detections[0].outline, report.detections[0].review) == (outline, "accepted")


# Pages without a picture


def test_page_from_match_says_why_it_has_no_picture_and_draws_the_hulls(show, cli, tmp_path):
    write_report(tmp_path / "a.geojson", surveys.report("a.tif", [surveys.ship(3000)]))
    lon, lat = surveys.lonlat(3000, 3000)
    (tmp_path / "ais.csv").write_text(
        f"MMSI,BaseDateTime,LAT,LON\n366000001,2024-03-01T10:00:00,{lat},{lon}\n"
    )
    assert cli("match", "a.geojson", "--ais", "ais.csv", "-o", "r.html").code == 0
    page = show()
    assert "made from a report that holds none" in words(page, "#no-picture")
    press(page, "j")
    red, green, _ = screenshot(page).astype(int).transpose(2, 0, 1)
    is_box = green - red > 100
    left, _, width, _ = extent(is_box)
    assert width > 3 * extent(is_box[:, left : left + 10])[3]  # at its end, clear of its number


@pytest.mark.parametrize("write", [write_raster, write_picture])
def test_page_from_decode_says_why_it_has_no_picture(show, cli, tmp_path, write):
    frame = write(tmp_path / "a.tif")
    assert cli("detect", frame, "--downlink", "down", "--budget-bytes", 4000).code == 0
    assert cli("decode", "down", "-o", "r.html").code == 0
    page = show(before=SPY_ON_TEXT)
    assert "a downlink carries positions" in words(page, "#no-picture")
    assert {"1", "2", "3"} <= set(page.evaluate("written"))
    press(page, "j", "a")
    assert totals(page)["review"] == "1 of 3 reviewed"


def test_map_keeps_frames_together_across_the_antimeridian(show):
    frames = [many(2, f"{west}.tif", west_m=west, lon=180) for west in (-6000, 0)]
    page = show(*frames)
    assert words(page, "#scale") in ("1 km", "2 km")
    assert words(page, "#legend") == "4 ships"


# Narrow screens and paper


def test_at_390_px_the_name_positions_and_ais_are_on_screen(show, harbour):
    dark = replace(harbour.detections[1], ais=AisMatch("unmatched"))
    report = named(replace(harbour, detections=(harbour.detections[0], dark)), LONG_NAME, LONG_NAME)
    page = show(report, Report.failed("lost.tif", REASON), screen=PHONE)
    row(page, 1).locator(".id").tap()
    parts = page.locator("#rows :is(.frame, .lat, .lon, .kind, button), #headline, #save, #accept")
    assert all(is_in_window(part) for part in parts.all())
    assert LONG_NAME in words(page, "#headline")
    assert not any(is_cut_short(page, each) for each in ("#rows .lon", "#notices", "#save"))
    assert page.evaluate("document.documentElement.scrollWidth") == 390


def test_print_has_every_row_and_every_frame(show):
    page = show(many(300), Report.failed("lost.tif", REASON))
    page.evaluate("""addEventListener("beforeprint", () => {
        const count = (rows) => document.querySelectorAll(rows).length;
        window.printed = [count("#rows tr"), count("#frames tbody tr")];
    })""")
    sheets = len(re.findall(rb"/Type /Page\b", page.pdf(format="A4")))
    assert page.evaluate("printed") == [300, 2]
    assert 300 / 70 < sheets < 300 / 20
    assert page.locator("#rows tr").count() < 50
