"""A report's own record of where its frame lies, and of which part was scanned."""

import json

import numpy as np
import pytest
from affine import Affine

from edgeship.frames.geo.georeference import Georeference, parse_crs
from edgeship.frames.geo.placement import TIE_SHARES, Placement
from edgeship.geometry import east_north_m
from edgeship.reports.summaries import report_of
from support import ANCHORAGE, lonlat_of, write_raster

TILE_PX = (10980, 10980)
POINTS = np.random.default_rng(0).uniform(0, 10980, (200, 2))


@pytest.mark.parametrize(
    ("crs", "east_m", "north_m"),
    [("EPSG:32610", 500_000, 4.2e6), ("EPSG:32660", 600_000, 7.8e6)],
    ids=["California", "antimeridian at 70° N"],
)
@pytest.mark.parametrize(("kept", "within_m"), [("tie points", 5), ("corners", 10)])
def test_whole_tile_is_placed_within_a_pixel(crs, east_m, north_m, kept, within_m):
    truth = Georeference("", "", Affine(10, 0, east_m, 0, -10, north_m), parse_crs(crs))
    ties = np.transpose(truth.to_lonlat(*(TIE_SHARES * TILE_PX).T))
    reading = {"width_px": 10980, "height_px": 10980, "footprint": ties[[0, 2, 8, 6]].tolist()}
    facts = {
        "frame": "a",
        "status": "ships",
        "reading": reading,
        "coverage": {"scanned_km2": 1, "masked_km2": 1},
    }
    if kept == "tie points":
        facts["placement"] = {"tie_points": ties.tolist(), "scanned_px": None}
    placement, places = report_of(facts).placement, truth.to_lonlat(*POINTS.T)
    assert np.abs(east_north_m(*placement.to_lonlat(*POINTS.T), *places)).max() < within_m
    assert np.abs(placement.to_pixels(*places) - POINTS).max() < within_m / 10
    assert placement.scanned_px is None


def test_no_data_is_left_out_of_the_scanned_area(detector, tmp_path):
    pixels = ANCHORAGE.pixels.copy()
    y, x = np.indices(pixels.shape[:2])
    pixels[(x + y < 500) | (np.hypot(x - 700, y - 400) < 100)] = 0
    report = detector.detect(write_raster(tmp_path / "a.tif", pixels))
    inside = {(300, 300): True, (200, 200): False, (700, 400): False, (1100, 400): False}
    places = np.transpose([lonlat_of(*point) for point in inside])
    assert report.placement.scanned_at(*places).tolist() == list(inside.values())
    area_km2 = report.placement.scanned_shape_px.area * 9e-6
    assert area_km2 == pytest.approx(report.coverage.scanned_km2, rel=0.02)


def test_outline_of_a_speckled_frame_stays_small():
    from edgeship.scan.scanned_area import outline_of

    scanned = np.random.default_rng(0).random((1024, 1024)) < 0.6
    outline = outline_of(scanned, TILE_PX)
    assert len(json.dumps(outline)) < 50_000
    share = Placement(TILE_PX, (), outline).scanned_shape_px.area / 10980**2
    assert share == pytest.approx(0.6, abs=0.1)
