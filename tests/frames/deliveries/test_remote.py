"""Frames at URLs and in buckets. Every server is on loopback."""

import json
import os
import shutil
import signal
import socket
import subprocess
import sys
import urllib.request
from contextlib import ExitStack, suppress

import numpy as np
import pytest
import rasterio
from PIL import Image

from edgeship.errors import InputError
from support import (
    ANCHORAGE,
    EDGESHIP,
    HARBOUR,
    SHIPS,
    assert_same_ships,
    frames_of,
    wait_until,
    write_copy,
    write_picture,
    write_raster,
)


def turned_jpeg(path):
    exif = Image.Exif()
    exif[0x0112] = 6
    Image.fromarray(HARBOUR.pixels).rotate(90, expand=True).save(path, exif=exif, quality=97)


FILES = {
    "cog.tif": lambda path: write_copy(path, "COG"),
    "small.tif": lambda path: write_raster(path, compress="jpeg", jpeg_quality=90),
    "turned.jpg": turned_jpeg,
    "picture.png": write_picture,
}


@pytest.mark.parametrize("ranges", [True, False])
@pytest.mark.parametrize("name", FILES)
def test_url_is_read_and_its_signature_stays_out_of_the_report(detector, site, name, ranges):
    FILES[name](site.folder / name)
    site.misbehave(ranges=ranges)
    report = detector.detect(f"{site.url}/{name}?signature=secret")
    assert_same_ships(report.detections, SHIPS)
    assert report.frame == f"{site.url}/{name}"


def test_picture_at_a_url_has_its_world_file(detector, site):
    write_picture(site.folder / "a b.png")
    (site.folder / "a b.pgw").write_text("0.000027\n0\n0\n-0.000027\n10\n0\n")
    assert detector.detect(f"{site.url}/a%20b.png").detections[0].lon == pytest.approx(10.003, 1e-4)


def test_geotiff_at_a_url_has_the_mask_beside_it(detector, site):
    opaque = np.full((400, 520), 255, np.uint8)
    opaque[200:] = 0
    with rasterio.Env(GDAL_TIFF_INTERNAL_MASK=False):
        write_raster(site.folder / "a.tif", edit=lambda dataset: dataset.write_mask(opaque))
    assert_same_ships(detector.detect(f"{site.url}/a.tif").detections, SHIPS[:2])


def test_world_file_that_cannot_be_fetched_is_not_taken_for_none(detector, site, monkeypatch):
    monkeypatch.setattr("edgeship.frames.sources.downloads._PAUSES_S", (0,))
    monkeypatch.setenv("GDAL_HTTP_MAX_RETRY", "0")
    write_picture(site.folder / "a.tif")
    site.misbehave(name="a.tfw", from_byte=0, every=503)
    with pytest.raises(InputError, match=r"a\.tfw: HTTP 503"):
        detector.detect(f"{site.url}/a.tif")


def test_urls_that_differ_only_in_their_query_get_a_report_each(cli, site):
    write_raster(site.folder / "download")
    urls = [f"{site.url}/download?token={token}" for token in "ab"]
    assert cli("detect", *urls, "-o", "out/").code == 0
    assert len(list((site.folder / "out").iterdir())) == 2


@pytest.mark.parametrize("fault", [404, 403, 503, "drop"])
def test_url_that_fails_is_refused_without_its_password(detector, site, monkeypatch, fault):
    monkeypatch.setattr("edgeship.frames.sources.downloads._PAUSES_S", (0,))
    monkeypatch.setattr("edgeship.frames.sources.gdal_files._PAUSES_S", (0, 0))
    site.misbehave(name="gone.tif", from_byte=0, every=fault)
    with pytest.raises(InputError, match=r"gone\.tif cannot be fetched") as refusal:
        detector.detect(f"{site.url}/gone.tif?token=secret".replace("//", "//me:secret@"))
    assert "secret" not in str(refusal.value)


def test_damaged_jpeg_at_a_url_is_refused(detector, site):
    data = write_picture(site.folder / "a.jpg", quality=95).read_bytes()
    (site.folder / "a.jpg").write_bytes(data[:20_000] + data[21_400:])
    with pytest.raises(InputError, match="damaged"):
        detector.detect(f"{site.url}/a.jpg")


DETECT = [sys.executable, "-c", "import sys, edgeship; edgeship.Detector().detect(sys.argv[1])"]


@pytest.mark.parametrize("command", [[*EDGESHIP, "detect"], DETECT], ids=["command", "python"])
@pytest.mark.parametrize(
    ("name", "from_byte"), [("a.tif", 0), ("a.tif", 1_000_000), ("a.tif.aux.xml", 0)]
)
def test_interrupt_ends_a_stalled_read(site, command, name, from_byte):
    write_raster(site.folder / "a.tif", ANCHORAGE.pixels.repeat(12, axis=0), tiled=True)
    site.misbehave(name=name, from_byte=from_byte, every="stall")
    with subprocess.Popen(
        [*command, f"{site.url}/a.tif"],
        stderr=subprocess.DEVNULL,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    ) as process:
        try:
            wait_until((site.folder / "stalled").exists)
            process.send_signal(signal.SIGINT)
            assert process.wait(10) in (130, -signal.SIGINT)
        finally:
            process.kill()


def free_ports(count):
    with ExitStack() as stack:
        servers = [
            stack.enter_context(socket.create_server(("127.0.0.1", 0))) for _ in range(count)
        ]
        return [server.getsockname()[1] for server in servers]


@pytest.fixture(scope="module")
def buckets(tmp_path_factory):
    """Starts an S3 server, and yields its address. Anyone may write, but read only `open`."""
    if not shutil.which("weed"):
        pytest.skip("needs SeaweedFS")
    folder = tmp_path_factory.mktemp("buckets")
    reader = {"accessKey": "reader", "secretKey": "not-a-real-key"}
    identities = [
        {"name": "anonymous", "actions": ["Admin:none", "Write", "Read:open", "List:open"]},
        {"name": "reader", "credentials": [reader], "actions": ["Read", "List"]},
    ]
    (folder / "s3.json").write_text(json.dumps({"identities": identities}))
    services = ["master", "volume", "filer", "s3"]
    flags = [f"-{service}.port{kind}" for service in services for kind in ("", ".grpc")]
    ports = dict(zip(flags, free_ports(len(flags)), strict=True))
    command = ["weed", "server", "-dir=.", "-ip=127.0.0.1", "-ip.bind=127.0.0.1", "-s3"]
    command += ["-s3.config=s3.json", "-master.telemetry=false", "-master.volumeSizeLimitMB=16"]
    command += ["-s3.port.iceberg=0", "-volume.max=40"]
    command += [f"{flag}={port}" for flag, port in ports.items()]
    opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))

    def put(name, data):
        url = f"http://127.0.0.1:{ports['-filer.port']}/buckets/{name}"
        with suppress(OSError):
            return opener.open(urllib.request.Request(url, data, method="PUT"), timeout=20)

    def is_serving():
        with suppress(OSError):
            return opener.open(f"http://{address}/open/a.tif", timeout=20)

    address = f"127.0.0.1:{ports['-s3.port']}"
    with subprocess.Popen(command, cwd=folder, stderr=subprocess.DEVNULL) as server:
        try:
            tiff = write_copy(folder / "a.tif", "COG").read_bytes()
            jpeg = write_picture(folder / "a.jpg", quality=95).read_bytes()
            wait_until(lambda: put("open/a.tif", tiff), 90)
            files = {"a%20b.tif": tiff, "a.jpg": jpeg, "damaged.jpg": jpeg[:9000] + jpeg[10_400:]}
            for name, data in files.items():
                assert put(f"private/{name}", data)
            wait_until(is_serving)
            yield address
        finally:
            server.kill()


@pytest.fixture
def in_buckets(buckets, tmp_path):
    """Runs `detect` with settings that lead GDAL to our server, and nowhere else."""
    environment = {
        "HOME": str(tmp_path),
        "no_proxy": "127.0.0.1",
        "AWS_S3_ENDPOINT": buckets,
        "AWS_HTTPS": "NO",
        "AWS_VIRTUAL_HOSTING": "FALSE",
        "AWS_ACCESS_KEY_ID": "reader",
        "AWS_SECRET_ACCESS_KEY": "not-a-real-key",
        "CPL_GS_ENDPOINT": f"http://{buckets}/",
        "GS_NO_SIGN_REQUEST": "YES",
        "PATH": os.environ["PATH"],
    }

    def run(*frames, **settings):
        ran = subprocess.run(
            [*EDGESHIP, "detect", *frames],
            env=environment | settings,
            capture_output=True,
            text=True,
        )
        ran.out = ran.stdout
        return ran

    return run


@pytest.mark.buckets
def test_frames_in_buckets_are_read(in_buckets):
    frames = ["s3://private/a b.tif", "s3://private/a.jpg", "gs://open/a.tif"]
    ran = in_buckets(*frames)
    assert ran.returncode == 0, ran.stderr
    assert {name: frame["ships"] for name, frame in frames_of(ran).items()} == dict.fromkeys(
        frames, 3
    )


@pytest.mark.buckets
@pytest.mark.parametrize(
    ("frame", "settings", "cause"),
    [
        ("s3://private/gone.tif", {}, "cannot be fetched"),
        ("s3://private/a b.tif", {"AWS_SECRET_ACCESS_KEY": "a-wrong-key"}, "cannot be fetched"),
        ("gs://private/a.jpg", {}, "cannot be fetched"),
        ("s3://private/damaged.jpg", {}, "damaged"),
        ("s3://private/", {}, "remote folder"),
    ],
)
def test_frame_in_a_bucket_that_cannot_be_read_is_one_line(in_buckets, frame, settings, cause):
    ran = in_buckets(frame, **settings)
    assert (ran.returncode, len(ran.stderr.splitlines())) == (1, 1), ran.stderr
    assert ran.stderr.startswith(frame)
    assert cause in ran.stderr
    assert "-key" not in ran.stderr
