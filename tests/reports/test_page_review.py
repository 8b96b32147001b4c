"""A review on the page, from its start to the saved file, in headless Chromium."""

import json
import math
from dataclasses import replace

import numpy as np
import pytest
from affine import Affine
from rasterio.warp import transform

from edgeship import write_report
from edgeship.ais.records import AisMatch
from edgeship.reports.geojson import document, to_geojson
from edgeship.reports.reading import read_report
from edgeship.reports.records import SurveyShare
from support import (
    browsing,
    lonlat_of,
    metres_apart,
    surveys,
    turn_deg,
    write_picture,
    write_raster,
)
from support.browsing import (
    PHONE,
    column,
    download,
    middle_px,
    on_screen,
    press,
    row,
    totals,
    touch,
    words,
)

pytestmark = pytest.mark.browser
browser, harbour, show = browsing.browser, browsing.harbour, browsing.show  # fixtures

BOW, STERN = (380, 280), (440, 360)  # 300 m apart, along 143°


def reviews(report):
    return {detection.id: detection.review for detection in report.detections}


def saved_reviews(page):
    (report,) = read_report(download(page))
    return reviews(report)


def add_by_mouse(page, *ends):
    page.click("#add")
    for end in ends:
        page.mouse.click(*on_screen(page, *end))


def assert_reviewed(file, harbour, within_px):
    """Checks that ship 2 was accepted, ship 3 rejected, and one added from BOW to STERN."""
    (report,) = read_report(file)
    assert reviews(report) == {1: None, 2: "accepted", 3: "rejected", 4: "added"}
    assert [replace(detection, review=None) for detection in report.detections[:3]] == [
        *harbour.detections
    ]
    added = report.detections[3]
    assert (added.x_px, added.y_px) == pytest.approx((410, 320), abs=within_px)
    assert metres_apart((added.lon, added.lat), lonlat_of(added.x_px, added.y_px)) < 0.3
    assert added.length_m == pytest.approx(300, abs=6 * within_px)
    assert turn_deg(added.axis_deg, 143.5) < 1 + within_px
    assert (added.time, math.isnan(added.score)) == (report.time, True)
    # The reader has nothing to recount or to fill in.
    assert json.loads(file.read_bytes()) == json.loads(to_geojson([report]))


def test_review_by_mouse(show, harbour):
    page = show(harbour)
    row(page, 2).click()
    page.click("#accept")
    page.click("#reject")
    row(page, 1).get_by_label("Reject").click()
    assert totals(page)["vessels"] == "1"
    page.click("#undo")
    page.click("#fit")
    add_by_mouse(page, (30, 30), (30, 90))
    page.click("#reject")  # which removes it, and frees its number
    add_by_mouse(page, BOW, STERN)
    counts = {"vessels": "3", "not_checked": "1", "review": "3 of 4 reviewed"}
    assert totals(page).items() >= counts.items()
    assert_reviewed(download(page), harbour, within_px=1.5)
    assert words(page, "#kept") == "Saved as r.reviewed.geojson"


def steer(page, pixel):
    """Brings a pixel under the crosshair with the arrow keys."""
    offset = np.subtract(on_screen(page, *pixel), on_screen(page, *middle_px(page)))
    for step, (less, more) in zip(offset, (("Left", "Right"), ("Up", "Down")), strict=True):
        key = f"Arrow{more if step > 0 else less}"
        long, short = divmod(abs(step), 60)
        press(page, *[f"Shift+{key}"] * int(long), *[key] * round(short / 4))


def test_review_by_keyboard(show, harbour):
    page = show(harbour)
    press(page, "ArrowDown", "a", "r", "r")
    assert totals(page)["vessels"] == "1"
    press(page, "z", "n", "Enter", "Escape", "n")
    for end in (BOW, STERN):
        steer(page, end)
        press(page, "Enter")
    press(page, "r")
    assert len(column(page, "id")) == 3
    press(page, "Control+z")
    assert_reviewed(download(page, lambda: press(page, "s")), harbour, within_px=1.5)


def test_review_by_touch(show, harbour):
    page = show(harbour, screen=PHONE)
    dark = harbour.detections[1]
    page.touchscreen.tap(*on_screen(page, dark.x_px, dark.y_px))
    for button in ("#accept", "#reject", "#reject", "#undo", "#fit", "#add"):
        page.tap(button)
    x, y = on_screen(page, 410, 320)
    pinch = (
        [(x - n - 2 * shift, y - shift), (x + n - 2 * shift, y - shift)]
        for n, shift in ((20, 0), (30, 25), (40, 50))
    )
    list(touch(page, *pinch))
    assert math.dist(on_screen(page, *BOW), on_screen(page, *STERN)) > 130
    assert words(page, "#instruction") == "Mark one end of the ship."  # a pinch marks nothing
    for end in (BOW, STERN):
        page.touchscreen.tap(*on_screen(page, *end))
    assert_reviewed(download(page, lambda: page.tap("#save")), harbour, within_px=1.5)


def test_keys_work_through_the_unreviewed_and_accept_all_that_are_shown(show):
    ships = [surveys.ship(100 + 50 * n, score=0.99 - n / 100) for n in range(40)]
    page = show(surveys.report("a.tif", ships))
    press(page, "u", "a", *"arar" * 5)  # the first key only chooses
    assert (words(page, "#shown"), words(page, "#card h2")) == ("20 of 40", "Ship 21")
    page.keyboard.down("r")
    page.keyboard.down("r")  # held down
    page.keyboard.up("r")
    press(page, "u")
    page.fill("#slider", "0.7")
    press(page, "Shift+A")
    expected = ["accepted", "rejected"] * 10 + ["rejected"] + ["accepted"] * 9 + [None] * 10
    assert list(saved_reviews(page).values()) == expected
    press(page, "z")
    assert totals(page)["review"] == "21 of 40 reviewed"


def test_verdict_can_be_cleared_and_a_frame_is_recounted(show, harbour):
    ships = tuple(replace(detection, review="rejected") for detection in harbour.detections)
    page = show(replace(harbour, detections=ships))
    assert totals(page).items() >= {"vessels": "0", "dark": "0"}.items()
    row(page, 2).get_by_label("Reject").click()
    (summary,) = json.loads(download(page).read_bytes())["edgeship"]["frames"]
    assert (summary["status"], summary["ships"], summary["rejected"]) == ("ships", 1, 2)
    assert saved_reviews(page) == {1: "rejected", 2: None, 3: "rejected"}


# Added vessels


def test_point_alone_can_be_added_but_not_outside_the_frame(show, detector, tmp_path):
    page = show(detector.detect(write_picture(tmp_path / "a.png"), pictures=True))
    add_by_mouse(page, (-20, 100))
    assert words(page, "#instruction") == "That is outside the frame."
    page.mouse.click(*on_screen(page, 50, 200))
    page.click("#add-point")
    add_by_mouse(page, (150, 200), (150, 200))
    add_by_mouse(page, BOW, STERN)
    features = json.loads(download(page).read_bytes())["features"][3:]
    assert [feature["geometry"] for feature in features] == [None] * 3
    first, second, hull = (feature["properties"] for feature in features)
    assert (first["id"], first["length_m"], second["id"], second["length_m"]) == (4, None, 5, None)
    assert (hull["length_m"], hull["axis_deg"]) == pytest.approx((300, 143.1), abs=4)


@pytest.mark.parametrize(
    ("crs", "grid"),
    [
        (
            "EPSG:32660",
            Affine.translation(666_500, 6_655_000) @ Affine.rotation(30) @ Affine.scale(3, -3),
        ),
        ("EPSG:4326", Affine(3.5e-5, 0, 10, 0, -3.5e-5, 60)),
    ],
    ids=["turned, on the antimeridian", "in degrees at 60 north"],
)
def test_added_vessel_is_placed_and_measured_on_the_ground(show, detector, tmp_path, crs, grid):
    def lonlat(pixel):
        return np.ravel(transform(crs, "EPSG:4326", *np.transpose([grid @ pixel])))

    file = write_raster(tmp_path / "a.tif", crs=crs, transform=grid)
    page = show(detector.detect(file, pictures=True))
    add_by_mouse(page, (20, 30), (500, 380))
    added = json.loads(download(page).read_bytes())["features"][-1]
    place, values = added["geometry"]["coordinates"], added["properties"]
    assert metres_apart(place, lonlat((values["x_px"], values["y_px"]))) < 0.3
    assert abs(place[0]) <= 180
    bow, stern = lonlat((20, 30)), lonlat((500, 380))
    assert values["length_m"] == pytest.approx(metres_apart(bow, stern), rel=0.01)
    east = ((stern[0] - bow[0] + 180) % 360 - 180) * math.cos(math.radians(bow[1]))
    assert turn_deg(values["axis_deg"], math.degrees(math.atan2(east, stern[1] - bow[1]))) < 0.5


def test_added_vessel_stays_with_its_own_frame_of_two_namesakes(show, harbour):
    page = show(harbour, harbour)
    press(page, "j", "r")
    page.click("#fit")
    add_by_mouse(page, BOW, STERN)
    first, second = read_report(download(page))
    assert reviews(first) == {1: "rejected", 2: None, 3: None, 4: "added"}
    assert reviews(second) == {1: None, 2: None, 3: None}


def test_saving_keeps_all_else_and_an_earlier_addition_can_be_removed(show, harbour):
    own = {"note": "é </script>", "serial": 2**63 - 1, "draught": 12.0, "tags": [{"a": None}]}
    first, second, third = harbour.detections
    unplaced = replace(third, x_px=math.nan, y_px=math.nan, score=math.nan, review="added")
    ships = (replace(first, properties=own), second, unplaced)
    report = replace(harbour, detections=ships, members={"name": "March"})
    page = show(report)
    unchanged = json.loads(download(page).read_bytes())
    assert json.dumps(unchanged) == json.dumps(document([report]))
    press(page, "End", "r")
    assert saved_reviews(page) == {1: None, 2: None}


# Storage


def test_work_and_undo_survive_a_reload_and_stay_with_their_report(show, harbour):
    page = show(harbour)
    add_by_mouse(page, BOW, STERN)
    press(page, "Home", "a", "r", "r")
    page.reload()
    press(page, "z")
    assert_reviewed(download(page), harbour, within_px=1.5)
    other = show(replace(harbour, detections=harbour.detections[:2]))  # under the same file name
    assert totals(other)["review"] == "0 of 2 reviewed"
    moved = show(harbour, file="moved.html")
    assert totals(moved)["review"] == "3 of 4 reviewed"
    moved.once("dialog", lambda dialog: dialog.accept())
    moved.click("#start-over")
    assert moved.evaluate("localStorage.length") == 0


def test_two_tabs_share_their_work_and_each_undoes_only_its_own(show, harbour):
    first, second = show(harbour), show()
    add_by_mouse(first, BOW, STERN)
    add_by_mouse(second, (30, 30), (30, 90))
    row(first, 2).get_by_label("Accept").click()
    row(first, 1).get_by_label("Accept").click()
    row(second, 3).get_by_label("Reject").click()
    first.wait_for_selector("text=5 of 5 reviewed")
    first.click("#undo")
    second.wait_for_selector("text=4 of 5 reviewed")
    expected = {1: None, 2: "accepted", 3: "rejected", 4: "added", 5: "added"}
    assert saved_reviews(first) == saved_reviews(second) == expected


def test_unavailable_storage_is_said_at_once_and_the_review_still_saves(show, harbour):
    deny = """for (const name of ["localStorage", "sessionStorage"]) {
        const get = () => { throw new DOMException("", "SecurityError"); };
        Object.defineProperty(window, name, { get });
    }"""
    page = show(harbour, before=deny)
    assert "storage is unavailable" in words(page, "#storage-fault")
    press(page, "j", "a", "r", "z")
    assert words(page, "#kept") == "1 change, not saved"
    assert saved_reviews(page) == {1: None, 2: "accepted", 3: None}


def test_full_storage_is_said_and_catches_up_when_there_is_room(show, harbour):
    page = show(harbour)
    page.evaluate("""for (let size = 2 ** 22; size >= 1; size /= 2) {
        try { localStorage.setItem(`filler ${size}`, "-".repeat(size)); } catch {}
    }""")
    press(page, "j", "a")
    assert "storage is full" in words(page, "#storage-fault")
    page.evaluate("localStorage.removeItem(`filler ${2 ** 22}`)")
    press(page, "r")
    assert page.is_hidden("#storage-fault")
    page.reload()
    assert saved_reviews(page) == {1: None, 2: "accepted", 3: "rejected"}


# Surveys


def test_survey_shows_days_that_follow_the_review_and_reads_its_saved_file(show, cli, tmp_path):
    dark, matched = AisMatch("unmatched"), AisMatch("matched", "366000001")
    west = [surveys.ship(1000, ais=matched), surveys.ship(5500, score=0.99, ais=dark)]
    reports = [
        surveys.report("west.tif", west),
        surveys.report("east.tif", [surveys.ship(5500, ais=dark)], west_m=5000, seconds=2),
        surveys.report("later.tif", [surveys.ship(3000, ais=dark)], days=1),
    ]
    write_report(tmp_path / "all.geojson", *reports)
    assert cli("survey", "all.geojson", "-o", "r.html").code == 0
    page = show()
    assert "a survey is made from reports, which hold none" in words(page, "#no-picture")
    assert totals(page).items() >= {"vessels": "3", "dark": "2", "area": "102"}.items()

    page.select_option("#scene", label="east.tif")
    assert words(page, "#legend") == "1 listed under another frame"
    page.mouse.click(*on_screen(page, 500 / 3, 1000))
    assert "Also in east.tif" in words(page, "#card")
    press(page, "r")
    page.select_option("#scene", label="east.tif")
    add_by_mouse(page, (1000, 500), (1100, 500))
    assert words(page, "#card h2").startswith("Ship 2")  # 1 is the one that is listed elsewhere
    page.click("#tab-days")
    cells = page.locator("#days tbody tr").first.locator("td").all_inner_texts()
    assert cells == ["2024-03-01", "1", "2", "66", "0", "2", "0", "1", "1", "0", "–"]
    page.click("#days >> text=2024-03-02")
    assert words(page, "#shown") == "1 of 4"

    file = download(page)
    days = json.loads(file.read_bytes())["edgeship"]["days"]
    assert [(day["vessels"], day["dark"]) for day in days] == [(2, 0), (1, 1)]
    assert document(read_report(file))["edgeship"]["days"] == days
    assert json.loads(cli("survey", file).out)["edgeship"]["days"] == days


def test_fixed_object_counts_as_nothing_else(show):
    platform = surveys.ship(1000, ais=AisMatch("unmatched"), fixed=True)
    report = surveys.report("a.tif", [platform])
    page = show(replace(report, survey=SurveyShare(1, 36)))
    assert totals(page).items() >= {"vessels": "1", "fixed": "1", "dark": "0"}.items()
    press(page, "d")
    assert column(page, "id") == []
