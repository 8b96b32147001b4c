"""A frame that is too dark or too bright to show ships is not reported as empty sea."""

import numpy as np
import pytest

from support import (
    HARBOUR,
    SHIPS,
)

NOISE = np.random.default_rng(0).integers(0, 5, (300, 300, 3), np.uint8)


@pytest.mark.parametrize(
    ("pixels", "cause"),
    [
        (NOISE + 1, "darkness"),
        (np.where(NOISE.sum(axis=2, keepdims=True) == 12, 200, NOISE).astype(np.uint8), "darkness"),
        (NOISE.astype(np.uint16), "darkness"),
        (255 - NOISE, "overexposure"),
        (np.full_like(NOISE, 255), "overexposure"),
        (np.full(NOISE.shape, 4095, np.uint16), "no-data"),
    ],
)
def test_night_and_glare_are_not_empty_sea(detector, pixels, cause):
    report = detector.detect(pixels)
    assert (report.status, report.coverage.scanned_km2) == ("nothing_visible", 0)
    assert cause in report.headline()


def test_lit_patch_that_the_sample_misses_is_still_scanned(detector):
    pixels = np.tile(NOISE + 1, (100, 2, 1))[:, :520]
    pixels[700:1100] = HARBOUR.pixels
    assert len(detector.detect(pixels).detections) == len(SHIPS)
