import csv
import io
import json
import os
import re
import shutil
import signal
import socket
import subprocess
import sys
from xml.etree import ElementTree

import numpy as np
import pytest
from PIL import Image

from edgeship.bundle import SHIPPED
from edgeship.reports.geojson import to_geojson
from edgeship.reports.reading import read_report
from support import (
    EDGESHIP,
    HARBOUR,
    SHIPS,
    lonlat_of,
    metres_apart,
    python,
    write_picture,
    write_raster,
)

HOSTILE = "=cmd|'a';@SUM(1)<b onload=x>&\x1b[31m\n.tif"


def test_demo_finds_the_simulated_ships_and_saves_a_picture(cli, tmp_path):
    ran = cli("demo")
    assert ran.code == 0
    assert ran.out.startswith("simulated harbour: 12 ships")
    assert "12 ships were simulated" in ran.err
    assert Image.open(tmp_path / "demo.png").size == (1600, 1000)


def test_pipe_gets_geojson_with_coverage_and_provenance(cli, tmp_path, detector):
    write_raster(tmp_path / "20170719_180901_101d.tif")
    ran = cli("detect", "20170719_180901_101d.tif", "--engine", "native")
    report = json.loads(ran.out)
    first = report["features"][0]
    assert list(first["properties"]) == [
        *("id", "frame", "time", "x_px", "y_px", "score"),
        *("lon", "lat", "length_m", "width_m", "axis_deg"),
    ]
    assert first["properties"]["time"] == "2017-07-19T18:09:01Z"
    assert metres_apart(first["geometry"]["coordinates"], lonlat_of(110, 90)) < 9
    (frame,) = report["edgeship"]["frames"]
    assert (frame["status"], frame["ships"], ran.code) == ("ships", 3, 0)
    assert frame["coverage"]["scanned_km2"] == pytest.approx(1.872, rel=0.01)
    assert frame["provenance"] == detector.provenance.as_json()
    assert cli("detect", "20170719_180901_101d.tif", "--engine", "native").out == ran.out


def test_terminal_gets_a_table_and_a_progress_bar(tmp_path):
    terminal, screen = os.openpty()
    command = [*EDGESHIP, "detect", write_picture(tmp_path / "a.png")]
    subprocess.run(
        command, stdout=screen, stderr=screen, check=True, env=os.environ | {"TERM": "xterm"}
    )
    shown = os.read(terminal, 1 << 16).decode()
    assert "Scanning" in shown
    assert "a.png: 3 ships in 1.87 km²" in shown
    assert "length_m" in shown


def test_bad_files_get_one_line_each_and_the_others_are_still_done(cli, tmp_path):
    write_picture(tmp_path / "good.png")
    (tmp_path / "empty.tif").touch()
    (tmp_path / "nothing").mkdir()
    ran = cli("detect", "empty.tif", "good.png", "missing.png", "nothing")
    frames = json.loads(ran.out)["edgeship"]["frames"]
    assert {frame["frame"]: frame["status"] for frame in frames} == {
        "empty.tif": "failed", "good.png": "ships", "missing.png": "failed", "nothing": "failed",
    }  # fmt: skip
    assert (ran.code, len(ran.err.splitlines())) == (1, 4)


def test_report_of_an_earlier_run_survives_a_run_that_reads_nothing(cli, tmp_path):
    (tmp_path / "ships.csv").write_text("earlier")
    ran = cli("detect", "missing.png", "-o", "ships.csv")
    assert (ran.code, ran.err) == (1, "missing.png does not exist. Check the path.\n")
    assert (tmp_path / "ships.csv").read_text() == "earlier"


def test_partial_frame_is_reported_with_exit_code_1(cli, tmp_path):
    path = write_raster(tmp_path / "a.tif")
    path.write_bytes(path.read_bytes()[:400_000])
    ran = cli("detect", "a.tif")
    assert (ran.code, json.loads(ran.out)["edgeship"]["frames"][0]["status"]) == (1, "partial")
    assert "a.tif: 2 ships" in ran.err
    assert "truncated" in ran.err


@pytest.mark.parametrize(
    "arguments",
    [
        ["-o", "a.png"],
        ["-o", "link.png"],
        ["-o", "ships.xyz"],
        ["b.png", "-o", "both.png"],
        ["--format", "xml"],
        ["--bands", "3,2"],
        ["--scale", "9,1"],
        ["--gsd", "-1"],
        ["--time", "2024-03-01"],
        ["--threshold", "2"],
        ["--downlink", "x.bin"],
        ["--downlink", "a.png", "--budget-bytes", "500"],
    ],
)
def test_wrong_usage_is_exit_code_2_and_harms_nothing(cli, tmp_path, arguments):
    before = write_picture(tmp_path / "a.png").read_bytes()
    (tmp_path / "link.png").symlink_to("a.png")
    ran = cli("detect", "a.png", *arguments)
    assert (ran.code, ran.out, len(ran.err.splitlines())) == (2, "", 1)
    assert (tmp_path / "a.png").read_bytes() == before


@pytest.mark.parametrize(
    ("damage", "cause"),
    [
        (
            lambda b: (b / "verifier.fp16.onnx").write_bytes(b"x"),
            "fp16.onnx does not match its checksum",
        ),
        (lambda b: (b / "screener.native.npz").unlink(), "screener.native.npz"),
        (lambda b: (b / "manifest.json").write_text("[]"), "damaged"),
        (lambda b: (b / "manifest.json").write_text('{"format_version": 4}'), "Upgrade edgeship"),
        (shutil.rmtree, "is not a model"),
    ],
)
def test_damaged_bundle_is_exit_code_3(cli, tmp_path, damage, cause):
    damage(shutil.copytree(SHIPPED / "ships", tmp_path / "model"))
    ran = cli("detect", write_picture(tmp_path / "a.png"), "--model", "model")
    assert (ran.code, ran.out) == (3, "")
    assert cause in ran.err


def test_folder_of_frames_gives_a_folder_of_reports_and_chips(cli, tmp_path):
    for name in (
        "in/x/a.tif",
        "in/y/a.tif",
        "in/y/a_udm2.tif",
        "in/.hidden.tif",
        "in/x/a-BROWSE.JPG",
    ):
        write_raster(tmp_path / name)
    assert cli("detect", "in", "-o", "out/", "--format", "csv", "--chips", "chips").code == 0
    written = sorted(str(p.relative_to(tmp_path)) for p in tmp_path.glob("[oc]*/*/*"))
    assert written == [
        *(f"chips/{folder}/a.tif.{n}.png" for folder in "xy" for n in (1, 2, 3)),
        *("out/x/a.tif.csv", "out/y/a.tif.csv"),
    ]
    chip = np.asarray(Image.open(tmp_path / "chips/x/a.tif.3.png"))
    assert np.abs(chip[68:76, 68:76].mean() - HARBOUR.pixels[296:304, 246:254].mean()) < 12


def test_picture_has_an_oriented_box_round_each_ship(cli, tmp_path):
    assert cli("detect", write_picture(tmp_path / "a.png"), "-o", "out.PNG").code == 0
    drawn = (np.asarray(Image.open(tmp_path / "out.PNG")) == (255, 210, 63)).all(axis=-1)
    for ship in SHIPS:
        x, y = map(round, ship.point(0, ship.width_px / 2 + 3))
        assert drawn[y - 3 : y + 4, x - 3 : x + 4].any()
        assert not drawn[round(ship.y_px), round(ship.x_px)]


def test_failed_write_leaves_the_old_report_whole(cli, tmp_path, monkeypatch):
    write_picture(tmp_path / "a.png")
    (tmp_path / "ships.csv").write_text("earlier")

    def full_disk(_):
        raise OSError(28, "No space left on device")

    monkeypatch.setattr(os, "fsync", full_disk)
    ran = cli("detect", "a.png", "-o", "ships.csv")
    assert ran.code == 1
    assert "ships.csv cannot be written: No space left" in ran.err
    assert sorted(path.name for path in tmp_path.iterdir()) == ["a.png", "ships.csv"]
    assert (tmp_path / "ships.csv").read_text() == "earlier"


def test_names_stay_text_in_every_format(cli, tmp_path):
    write_raster(tmp_path / HOSTILE)
    runs = {
        name: cli("detect", HOSTILE, "--format", name)
        for name in ("csv", "kml", "table", "html", "geojson")
    }
    for row in csv.DictReader(io.StringIO(runs["csv"].out)):
        assert row["frame"].startswith("'=cmd|'a';'@SUM")
        assert float(row["lon"]) < 0
    folder = ElementTree.fromstring(runs["kml"].out.encode()).find(".//{*}Folder/{*}name")
    assert folder.text.startswith("=cmd|'a';@SUM(1)<b onload=x>&")
    assert "<b onload" not in runs["html"].out
    assert json.loads(runs["geojson"].out)["features"][0]["properties"]["frame"] == HOSTILE
    assert not any("\x1b" in ran.out + ran.err for ran in runs.values())


def test_geojson_reads_back_whole(cli, tmp_path):
    write_raster(tmp_path / "20170719_180901_101d.tif")
    cli(
        "detect",
        "20170719_180901_101d.tif",
        "gone.png",
        write_picture(tmp_path / "a.png"),
        "-o",
        "r.geojson",
    )
    assert to_geojson(read_report(tmp_path / "r.geojson")) == (tmp_path / "r.geojson").read_bytes()


@pytest.mark.skipif(not shutil.which("ogrinfo"), reason="needs GDAL's ogrinfo")
@pytest.mark.parametrize("ending", ["geojson", "csv", "kml"])
def test_ogrinfo_finds_the_ships_where_they_were_put(cli, tmp_path, ending):
    cli(
        "detect",
        write_raster(tmp_path / "a.tif"),
        write_raster(tmp_path / "b.tif"),
        "-o",
        f"r.{ending}",
    )
    columns = []
    if ending == "csv":
        columns = ["-oo", "X_POSSIBLE_NAMES=lon", "-oo", "Y_POSSIBLE_NAMES=lat"]
    ran = subprocess.run(
        ["ogrinfo", "-al", f"r.{ending}", *columns], capture_output=True, text=True
    )
    points = [
        tuple(map(float, p)) for p in re.findall(r"POINT (?:Z )?\((\S+) ([^ )]+)", ran.stdout)
    ]
    assert ran.stderr == ""
    for point, ship in zip(points, SHIPS * 2, strict=True):
        assert metres_apart(point, lonlat_of(ship.x_px, ship.y_px)) < 9


def test_inspect_shows_the_decisions_and_loads_no_engine(cli, tmp_path, monkeypatch):
    monkeypatch.delattr("edgeship.engines._open")
    write_raster(tmp_path / "a.tif", HARBOUR.pixels * np.uint16(16), nodata=65535)
    ran = cli("inspect", "a.tif", "gone.tif")
    assert ran.code == 1
    assert all(fact in ran.out for fact in ("uint16", "1, 2, 3", "0 to 4080", "65535", "transform"))
    assert json.loads(cli("inspect", "a.tif", "--gsd", "6", "--json").out)[0][
        "scanned_size_px"
    ] == [1040, 800]


def imported_by(*arguments, **options):
    code = """
import sys
from edgeship.cli import main
try:
    main()
finally:
    print("\\n", *sys.modules)
"""
    return set(python(code, *arguments, **options).splitlines()[-1].split())


def test_commands_import_only_what_they_need(tmp_path):
    heavy = {"tensorflow", "keras", "onnxruntime", "rasterio", "duckdb", "matplotlib"}
    assert not imported_by("--help") & {*heavy, "numpy", "PIL"}
    assert (
        not imported_by("detect", write_picture(tmp_path / "a.png"), "--engine", "native") & heavy
    )
    assert not imported_by("stream", "--width", 9, "--engine", "native", input="") & heavy


@pytest.mark.parametrize(
    ("module", "arguments", "extra"),
    [
        ("onnxruntime", ["detect", "a.png", "--engine", "onnxruntime"], "edgeship[cpu]"),
        ("duckdb", ["detect", "a.png", "--ais", "a.csv"], "edgeship[ais]"),
        ("distributed", ["detect", "a.png", "--jobs", "2"], "edgeship[cluster]"),
        ("keras", ["train", "ships", "--data", ".", "-o", "run"], "edgeship[train,cpu]"),
    ],
)
def test_missing_extra_gives_one_line_that_says_what_to_install(tmp_path, module, arguments, extra):
    write_picture(tmp_path / "a.png")
    code = f"import sys; sys.modules[{module!r}] = None; from edgeship.cli import main; main()"
    ran = subprocess.run(
        [sys.executable, "-c", code, *arguments], cwd=tmp_path, capture_output=True, text=True
    )
    assert (ran.returncode, len(ran.stderr.splitlines())) == (3, 1)
    assert f'pip install "{extra}"' in ran.stderr


def test_interrupt_ends_the_command_even_while_frames_are_stuck_in_a_read(tmp_path, monkeypatch):
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    with socket.create_server(("127.0.0.1", 0)) as silent:
        urls = [f"http://127.0.0.1:{silent.getsockname()[1]}/{name}.tif" for name in "ab"]
        process = subprocess.Popen(
            [*EDGESHIP, "detect", *urls, "--threads", "2", "-o", tmp_path / "a.geojson"],
            preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
        )
        silent.settimeout(60)
        with silent.accept()[0]:
            process.send_signal(signal.SIGINT)
            assert process.wait(20) == 130
    assert not any(tmp_path.iterdir())
