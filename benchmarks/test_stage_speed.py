"""Each stage of the pipeline, on 6 Mpx: pytest benchmarks"""

import numpy as np
import pytest

from edgeship import Detector, FrameOptions
from edgeship.frames.opening import open_frame
from edgeship.looks import Looks
from edgeship.preprocessing import Preprocessing
from edgeship.reports.formats import FORMATS
from edgeship.scan.chips import cut_chips, cuts_at
from edgeship.scan.duplicates import duplicates
from edgeship.scan.screeners import find_peaks
from support import as_reflectance, write_picture, write_raster

FILES = {
    "a.jpg": write_picture,
    "a.png": write_picture,
    "deflate.tif": lambda path, pixels: write_raster(path, pixels, compress="deflate", tiled=True),
    "16-bit.tif": lambda path, pixels: write_raster(path, as_reflectance(pixels)),
}


@pytest.fixture(scope="module")
def detector():
    return Detector(engine="native")


def rows_read(frame, options=None):
    with open_frame(frame, options, model=Preprocessing(3.0)) as opened:
        return sum(len(strip.pixels) for strip in opened.strips())


@pytest.mark.parametrize("name", FILES)
def test_reading(benchmark, harbour, tmp_path, name):
    assert benchmark(rows_read, FILES[name](tmp_path / name, harbour)) == 2000


@pytest.mark.parametrize("gsd_m", [0.75, 6])
def test_resampling(benchmark, harbour, gsd_m):
    assert benchmark(rows_read, harbour, FrameOptions(gsd_m=gsd_m)) == 2000 * gsd_m / 3


def test_screening(benchmark, detector, harbour):
    assert benchmark(detector.score_map, harbour).max() > 0.9


def test_finding_peaks(benchmark, detector, harbour):
    assert len(benchmark(find_peaks, detector.score_map(harbour), 0.25)) >= 40


@pytest.mark.parametrize(("shrink", "flips"), [(1, 0), (1, 5), (2, 5)])
def test_gathering_256_chips(benchmark, harbour, shrink, flips):
    cuts = cuts_at(np.random.default_rng(0).integers(0, 2000, (256, 2)), 80, shrink, flips)
    assert len(benchmark(cut_chips, harbour, cuts, 80)) == 256


def test_merging_5000_detections(benchmark):
    ships = np.random.default_rng(0).uniform(0, (8000, 8000, 130, 20, 180, 1), (5000, 6))
    assert benchmark(duplicates, ships[np.argsort(ships[:, 1])], 80, 56, Looks()).any()


def test_detecting_from_memory(benchmark, detector, harbour):
    assert len(benchmark(detector.detect, harbour).detections) >= 38


def test_streaming_32_lines_at_a_time(benchmark, detector, harbour):
    def scan():
        stream = detector.stream(3000)
        pushed = [stream.push(harbour[top : top + 32]) for top in range(0, 2000, 32)]
        return sum(map(len, pushed)) + len(stream.flush())

    assert benchmark(scan) >= 38


@pytest.mark.parametrize("name", [name for name in FORMATS if not FORMATS[name].needs_masks])
def test_writing(benchmark, detector, harbour, name):
    entry = detector.detect(harbour, pictures=True)
    assert len(benchmark(FORMATS[name].render, [entry])) > 1000
