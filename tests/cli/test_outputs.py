"""An output says all that a reader needs to trust it, or is refused."""

import csv
import io
import json
import subprocess

import numpy as np
import pytest
from PIL import Image

from support import EDGESHIP, HARBOUR, write_picture, write_raster

LINK = ["--budget-bytes", 500, "--downlink"]


@pytest.mark.parametrize(
    "arguments",
    [
        ["detect", "in", "-o", "s3://bucket/x.geojson"],
        ["detect", "in", "-o", "gs://bucket/"],
        ["detect", "in", "-o", "/vsis3/bucket/x.csv"],
        ["detect", "in", "--chips", "https://127.0.0.1/chips"],
        ["detect", "in", *LINK, "s3://bucket/x"],
        ["detect", "in", "-o", "in/a.png/x.csv"],
        ["detect", "in", "-o", "x.geojson", *LINK, "./x.geojson"],
        ["detect", "in", "-o", "out/", *LINK, "out/a.png.geojson"],
        ["watch", "in", "-o", "s3://bucket/out", "--once"],
        ["stream", "in/a.png", "--width", 9, *LINK, "s3://bucket/x"],
        ["demo", "-o", "s3://bucket/demo.png"],
    ],
)
def test_output_that_cannot_go_where_it_was_asked_is_refused_at_once(cli, tmp_path, arguments):
    write_picture(tmp_path / "in" / "a.png")
    ran = cli(*arguments)
    assert (ran.code, ran.out, len(ran.err.splitlines())) == (1, "", 1)
    assert [path.name for path in tmp_path.iterdir()] == ["in"]


def test_second_output_is_not_dropped_in_silence(cli, tmp_path):
    ran = cli("detect", write_picture(tmp_path / "a.png"), "-o", "a.csv", "-o", "a.html")
    assert (ran.code, ran.err) == (2, "--output is given 2 times. Give it once.\n")


def test_csv_has_a_row_for_an_empty_frame_and_for_a_failed_one(cli, tmp_path):
    write_raster(tmp_path / "ships.tif")
    write_raster(tmp_path / "sea.tif", HARBOUR.pixels[170:240])
    ran = cli("detect", "ships.tif", "sea.tif", "gone.tif", "--format", "csv")
    *ships, sea, gone = csv.DictReader(io.StringIO(ran.out))
    assert [row["id"] for row in ships] == ["1", "2", "3"]
    assert (sea["id"], sea["frame"], sea["status"], sea["error"]) == ("", "sea.tif", "no_ships", "")
    assert float(sea["scanned_km2"]) > 0
    assert (gone["status"], gone["error"]) == ("failed", "gone.tif does not exist. Check the path.")


@pytest.mark.parametrize("form", ["geojson", "csv", "kml", "html", "table"])
def test_assumed_pixel_size_shows_in_every_format_and_on_standard_error(cli, tmp_path, form):
    write_picture(tmp_path / "a.png")
    for options, is_assumed in (([], True), (["--gsd", 3], False)):
        ran = cli("detect", "a.png", "--format", form, "-o", "out", *options)
        text = (tmp_path / "out").read_text()
        assert ("assumed:" in text or "assumed to be 3 m" in text) == is_assumed
        assert ("pixel size assumed to be 3 m" in ran.err) == is_assumed


def test_assumed_pixel_size_is_written_on_a_picture(cli, tmp_path):
    write_picture(tmp_path / "a.png")
    for options, is_assumed in (([], True), (["--gsd", 3], False)):
        cli("detect", "a.png", "-o", "out.png", *options)
        corner = np.asarray(Image.open(tmp_path / "out.png"))[-24:, :200]
        assert (corner != HARBOUR.pixels[-24:, :200]).any() == is_assumed


@pytest.mark.parametrize(
    ("options", "budget", "caveat"),
    [([], 200, "assumed to be 3 m"), ([], 106, "may be assumed"), (["--gsd", 3], 200, None)],
)
def test_downlink_says_whether_the_pixel_size_was_assumed(cli, tmp_path, options, budget, caveat):
    write_picture(tmp_path / "a.png")
    cli("detect", "a.png", "--downlink", "down", "--budget-bytes", budget, *options)
    headline = cli("decode", "down", "--format", "table").out.splitlines()[0]
    assert "3 ships" in headline
    assert caveat in headline if caveat else "assumed" not in headline


def test_stream_says_that_its_pixel_size_is_assumed(cli, tmp_path):
    (tmp_path / "lines").write_bytes(HARBOUR.pixels.tobytes())
    ran = cli("stream", "lines", "--width", 520)
    lines = [json.loads(line) for line in (ran.out + ran.err).splitlines()]
    assert [line["pixel_size_from"][:7] for line in lines] == ["assumed"] * 4


@pytest.mark.parametrize("redirection", [">&-", ">/dev/full"])
@pytest.mark.parametrize(
    "arguments", ["detect a.png", "inspect a.png", "stream lines --width 520", "--help"]
)
def test_closed_or_full_standard_output_is_one_line(tmp_path, arguments, redirection):
    write_picture(tmp_path / "a.png")
    (tmp_path / "lines").write_bytes(HARBOUR.pixels.tobytes())
    command = ["sh", "-c", f'"$@" {arguments} {redirection}', "sh", *EDGESHIP]
    ran = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert ran.returncode == 1
    assert ran.stderr.splitlines()[-1].startswith("Standard output cannot be written")
    assert "Traceback" not in ran.stderr


def test_closed_standard_streams_do_not_stop_a_report_to_a_file(tmp_path):
    write_raster(tmp_path / "a.tif")
    command = ["sh", "-c", '"$@" detect a.tif -o a.csv >&- 2>&-', "sh", *EDGESHIP]
    subprocess.run(command, cwd=tmp_path, check=True)
    assert len((tmp_path / "a.csv").read_text().splitlines()) == 4
