"""What release 0.1.0 stored opens whole. write_files.py had that release write the files."""

import json
import shutil
import sqlite3
from contextlib import closing

import pytest

from edgeship import Detector, write_report
from edgeship.bundle import load_bundle
from edgeship.datasets.simulator import simulate_sea
from edgeship.geometry import Box
from edgeship.reports.reading import read_report
from edgeship.run import load_run
from support import HARBOUR, RELEASED, SHIPS, assert_same_ships

REPORTS = sorted(str(file.relative_to(RELEASED)) for file in RELEASED.rglob("*.geojson"))


def assert_holds(new, old):
    """Every value of the old JSON is in the new one, which may have more keys."""
    if isinstance(old, dict):
        for key, value in old.items():
            assert_holds(new[key], value)
    elif isinstance(old, list):
        for pair in zip(new, old, strict=True):
            assert_holds(*pair)
    else:
        assert new == (pytest.approx(old, abs=1e-9) if isinstance(old, float) else old)


def test_bundle_gives_the_results_of_the_release_that_wrote_it():
    moored = Box(400, 300, 72, 12, 50)
    ships = [Box(110, 90, 70, 12, 30), Box(380, 110, 133, 20, 100), Box(120, 300, 30, 7, 160)]
    frame = simulate_sea(520, 400, [*ships, moored, moored.moved(3, 13.5)], seed=1)
    report = Detector(RELEASED / "ships", "native").detect(frame.pixels)
    released = [
        (109.0, 90.6, 0.9995, 215.7, 38.1, 30.3),
        (378.8, 109.1, 0.9201, 416.1, 61.1, 102.1),
        (119.8, 298.7, 0.9502, 92.2, 20.6, 159.0),
        (398.7, 299.5, 0.9996, 207.8, 37.6, 50.0),
        (409.0, 309.7, 0.9988, 201.2, 42.6, 49.4),
    ]
    found = [
        (d.x_px, d.y_px, d.score, d.length_m, d.width_m, d.axis_deg) for d in report.detections
    ]
    assert found == [pytest.approx(ship, abs=1e-4) for ship in released]
    stored = json.loads((RELEASED / "report.geojson").read_text())["edgeship"]["frames"][-1]
    assert report.provenance.as_json() | {"edgeship": "0.1.0"} == stored["provenance"]


@pytest.mark.parametrize(
    ("engine", "precision"),
    [*(("onnxruntime", name) for name in ("fp32", "fp16", "int8", "int8-trt")), ("keras", "fp32")],
)
def test_every_file_of_the_bundle_runs(engine, precision):
    report = Detector(RELEASED / "ships", engine, precision).detect(HARBOUR.pixels)
    assert report.provenance.precision == precision
    assert_same_ships(report.detections, SHIPS)


@pytest.fixture
def run(tmp_path):
    shutil.unpack_archive(RELEASED / "run.tar.xz", tmp_path, filter="data")
    return tmp_path / "run"


def test_run_opens_with_its_stages_split_and_dev_chips(run):
    record, opened = json.loads((run / "run.json").read_text()), load_run(run)
    assert record["format_version"] == 1
    assert [(stage.name, stage.threshold) for stage in opened.stages] == [
        ("screener", 0.3),
        ("verifier", 0.6),
    ]
    assert (opened.split, opened.training) == (record["split"], record["training"])
    assert len(opened.dev_data().images) == len(record["split"]["dev"])


@pytest.mark.recipes
def test_run_exports_to_a_bundle_that_finds_ships(run, cli, tmp_path):
    assert cli("export", run, "-o", "bundle").code == 0
    assert load_bundle(tmp_path / "bundle").stage("verifier").threshold == 0.6
    assert_same_ships(Detector(tmp_path / "bundle").detect(HARBOUR.pixels).detections, SHIPS)


@pytest.mark.parametrize("name", REPORTS)
def test_report_loses_nothing_when_it_is_read_and_written_again(name, tmp_path):
    write_report(tmp_path / "again.geojson", *read_report(RELEASED / name))
    again, stored = (
        json.loads(file.read_text()) for file in (tmp_path / "again.geojson", RELEASED / name)
    )
    assert_holds(again, stored)


@pytest.mark.parametrize("name", ["pass", "frames"])
def test_packets_decode_as_the_release_decoded_them(name, cli):
    ran = cli("decode", RELEASED / f"{name}.bin")
    assert ran.code == 0
    assert_holds(json.loads(ran.out), json.loads((RELEASED / f"{name}.geojson").read_text()))


def test_ledger_keeps_its_rows_and_its_reports(cli, tmp_path):
    for folder in ("inbox", "outbox"):
        shutil.copytree(RELEASED / folder, tmp_path / folder)

    def finished_rows():
        query = "SELECT path, content, ships, finished FROM frames WHERE status = 'done'"
        with closing(sqlite3.connect(tmp_path / "outbox" / ".ledger.sqlite")) as ledger:
            return sorted(ledger.execute(query))

    before = finished_rows()
    ran = cli("watch", "inbox", "-o", "outbox", "--once", "--settle=0")
    events = [json.loads(line) for line in ran.err.splitlines()]
    assert [event["frame"] for event in events if "frame" in event] == ["broken.png"]
    assert (len(before), finished_rows()) == (2, before)
    for report in RELEASED.glob("outbox/*.geojson"):
        assert (tmp_path / "outbox" / report.name).read_bytes() == report.read_bytes()


def test_outbox_is_surveyed_with_the_frame_that_failed(cli, tmp_path):
    ran = cli("survey", shutil.copytree(RELEASED / "outbox", tmp_path / "outbox"))
    frames = json.loads(ran.out)["edgeship"]["frames"]
    assert sorted((frame["status"], frame["ships"]) for frame in frames) == [
        ("failed", 0),
        ("no_ships", 0),
        ("ships", 2),
    ]
