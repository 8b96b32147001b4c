"""`edgeship search`, against rustac's STAC API on loopback."""

import json
import subprocess

import pytest

from support import EDGESHIP
from support.catalogue import serving
from support.sentinel2 import box, item, write_item, write_json

JUNE = "2024-06-01/2024-06-30"
CLEAR_IN_JUNE = 230  # which takes three pages


def taken(name, time, cloud=10, base="", **changes):
    return item(base, name=name, datetime=time, **{"eo:cloud_cover": cloud}) | changes


@pytest.fixture(scope="module")
def shared_api(tmp_path_factory):
    items = [
        taken(f"clear-{n}", f"2024-06-{28 - n % 28:02}T10:00:00Z") for n in range(CLEAR_IN_JUNE)
    ]
    across = [[179.5, 0], [180, 0], [180, 1], [179.5, 1], [179.5, 0]]
    items += [
        taken("cloudy", "2024-06-30T23:30:00Z", cloud=80),
        taken("elsewhere", "2024-06-10T10:00:00Z", geometry=box(9000, 0, 9100, 100)),
        taken("july", "2024-07-01T00:30:00Z", base="file:///private/"),
        *(
            taken(name, "2024-06-10T10:00:00Z", geometry={"type": "Polygon", "coordinates": [ring]})
            for name, ring in (("west", across), ("east", [[-x, y] for x, y in across]))
        ),
    ]
    with serving(items, tmp_path_factory.mktemp("api")) as proxy:
        yield proxy


@pytest.fixture
def api(shared_api):
    shared_api.searches, shared_api.fault = 0, None
    return shared_api


@pytest.fixture
def search(cli, api, tmp_path):
    def run(dates, *flags, area=None, catalog=api.url):
        write_json(tmp_path / "aoi.geojson", area or box(20, 20, 500, 350))
        return cli("search", "--aoi=aoi.geojson", "--dates", dates, "--catalog", catalog, *flags)

    return run


def ids_of(ran):
    assert ran.code == 0, ran.err
    return [found["id"] for found in json.loads(ran.out)["features"]]


def piped(folder, catalog, dates):
    """Runs `search | detect -`. Returns both exit codes, and what `detect` printed."""
    aoi = ["--aoi", write_json(folder / "aoi.geojson", box(20, 20, 500, 350))]
    asking = [*EDGESHIP, "search", *aoi, "--dates", dates, "--catalog", catalog]
    with subprocess.Popen(asking, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL) as first:
        command = [*EDGESHIP, "detect", "-", *aoi, "--engine=native"]
        second = subprocess.run(command, stdin=first.stdout, capture_output=True, text=True)
    return first.returncode, second.returncode, second.stdout, second.stderr


def test_all_pages_are_listed_in_the_order_of_their_times(search, api):
    ran = search(JUNE)
    times = [found["properties"]["datetime"] for found in json.loads(ran.out)["features"]]
    assert sorted(ids_of(ran)) == sorted(f"clear-{n}" for n in range(CLEAR_IN_JUNE))
    assert times == sorted(times)
    assert api.searches >= 3


def test_cloud_limit_says_what_it_left_out(search):
    ran = search("2024-06-30")
    assert ids_of(ran) == []
    assert "left out 1 with over 50% cloud" in ran.err
    assert ids_of(search("2024-06-29/2024-06-30", "--max-cloud=80")) == ["cloudy"]


def test_area_across_the_antimeridian_finds_both_sides(search):
    ring = [[179.8, 0.2], [-179.8, 0.2], [-179.8, 0.4], [179.8, 0.4], [179.8, 0.2]]
    assert ids_of(search(JUNE, area={"type": "Polygon", "coordinates": [ring]})) == ["east", "west"]


def test_printed_items_point_at_no_local_file(search, api):
    first, last = json.loads(search("2024-06-30/2024-07-01", "--max-cloud=100").out)["features"]
    assert all(asset["href"].startswith(api.url) for asset in first["assets"].values())
    assert (len(first["assets"]), last["assets"]) == (4, {})


def test_items_that_are_found_are_scanned_through_a_pipe(detector, site):
    product = write_item(site.folder / "a", 1000)
    items = [item(f"{site.url}/a/", offset=1000, name=name) for name in ("one", "two")]
    with serving(items, site.folder) as proxy:
        *codes, out, _ = piped(site.folder, proxy.url, "2024-04-07/2024-04-07")
    frames = json.loads(out)["edgeship"]["frames"]
    ships = len(detector.detect(product).detections)
    assert (codes, ships > 0) == ([0, 0], True)
    assert [(frame["frame"], frame["ships"]) for frame in frames] == [
        ("one", ships),
        ("two", ships),
    ]


def test_empty_answer_ends_plainly_with_no_report(api, tmp_path):
    *codes, out, err = piped(tmp_path, api.url, "2020-01-01/2020-01-31")
    assert (codes, out, err.count("\n")) == ([0, 0], "", 1)
    assert "no sea was scanned" in err


def test_failed_search_fails_the_scan_too(api, tmp_path):
    api.fault, api.fails_from = (400, b"{}"), 1
    assert piped(tmp_path, api.url, JUNE)[:3] == (1, 1, "")


@pytest.mark.parametrize(
    ("fails_from", "fault", "words"),
    [
        (0, (403, b"<html>\nsecret"), "HTTP 403"),
        (0, (200, b"<html>"), "does not answer as a STAC API"),
        (1, (200, b'{"error": "busy"}'), "does not answer as a STAC API"),
        (2, (503, b""), "HTTP 503"),
    ],
)
def test_failing_request_prints_no_items_and_one_line(
    search, api, monkeypatch, fails_from, fault, words
):
    monkeypatch.setattr("edgeship.frames.deliveries.search._RETRY.backoff_factor", 0)
    api.fault, api.fails_from = fault, fails_from
    ran = search(JUNE, catalog=f"{api.url}?token=secret")
    assert (ran.code, ran.out, ran.err.count("\n"), "secret" in ran.err) == (1, "", 1, False)
    assert words in ran.err


def test_collection_that_the_catalogue_lacks_is_not_an_empty_answer(search):
    ran = search(JUNE, "--collection=sentinel-2")
    assert (ran.code, ran.out) == (1, "")
    assert "such as sentinel-2-l2a" in ran.err


@pytest.mark.parametrize("dates", ["01/06/2024", "2024-06-30/2024-06-01", "2024-06-01/", "June"])
def test_bad_dates_are_refused_before_any_request(search, api, dates):
    ran = search(dates)
    assert (ran.code, ran.err.count("\n"), api.searches) == (2, 1, 0)


def test_only_the_newest_processing_of_a_pass_is_listed(search, tmp_path):
    def version(name, baseline, time="10:00:00", **changes):
        found = taken(name, f"2024-06-10T{time}Z", **changes)
        found["properties"]["s2:processing_baseline"] = baseline
        return found

    items = [
        version("old", "02.14"),
        version("new", "05.00", "10:00:03"),
        version("other-datastrip", "02.14", geometry=box(0, 0, 200, 100)),
    ]
    with serving(items, tmp_path) as proxy:
        listed = json.loads(search(JUNE, catalog=proxy.url).out)["features"]
    assert [each["id"] for each in listed] == ["other-datastrip", "new"]
