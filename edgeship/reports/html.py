"""Writes the review page: one HTML file with the report, its images and the script in page/.

The report goes in as the GeoJSON that the page will save, and the script shows it only as text.
"""

import base64
import hashlib
import json
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from string import Template
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from edgeship.geometry import Pixels
from edgeship.reports.geojson import document
from edgeship.reports.pictures import box_corners, encoded
from edgeship.reports.records import Report

_PARTS = Path(__file__).with_name("page")
# They share one scope. As it loads, each uses only those before it.
_SCRIPTS = (
    "elements",
    "ground",
    "report",
    "journal",
    "review",
    "saving",
    "symbols",
    "scenes",
    "marks",
    "viewer",
    "gestures",
    "adding",
    "filters",
    "list",
    "card",
    "totals",
    "tables",
    "keys",
    "main",
)
_STYLES = ("page", "narrow", "print")
_CLEAR_AND_CLOUD = (0, 0, 0, 0, 124, 156, 255, 110)  # a palette, in RGBA


def to_html(reports: Sequence[Report]) -> bytes:
    """Returns the review page for these reports."""
    embedded = _script_json(document(reports))
    # The browser keeps a review under this digest, so that it never applies to another report.
    extras = {
        "digest": hashlib.sha256(embedded.encode()).hexdigest()[:16],
        "frames": list(map(_frame_extras, reports)),
    }
    script = '"use strict";\n' + _read_parts(_SCRIPTS, "js")
    page = Template(_read_parts(["page"], "html")).substitute(
        style=_read_parts(_STYLES, "css"),
        script=script,
        script_hash=base64.b64encode(hashlib.sha256(script.encode()).digest()).decode(),
        report=embedded,
        extras=_script_json(extras),
    )
    return page.encode()


def _read_parts(names: Sequence[str], ending: str) -> str:
    return "\n".join((_PARTS / f"{name}.{ending}").read_text("utf-8") for name in names)


def _script_json(data: dict[str, Any]) -> str:
    """Returns JSON with `<` escaped, so that it cannot end the script element that holds it."""
    return json.dumps(data, allow_nan=False, separators=(",", ":")).replace("<", r"\u003c")


def _frame_extras(report: Report) -> dict[str, Any]:
    """Returns what the page shows of a frame beyond what the GeoJSON holds."""
    return {
        "remarks": _remarks(report),
        "sizeCaveat": report.size_caveat,
        "cloudNote": report.cloud_note,
        "tiePoints": report.placement.tie_points if report.placement else None,
        "overview": _jpeg_url(report.overview),
        "overviewBounds": report.overview_bounds_px,
        "cloudMap": _cloud_url(report.cloud_map),
        "chips": [_jpeg_url(detection.chip) for detection in report.detections],
        "outlines": _outlines(report),
        "unseenPixels": _unseen_px(report),
    }


def _remarks(report: Report) -> str:
    """Returns the headline without the frame's name and counts, which the page updates itself."""
    headline = replace(report, detections=()).headline()
    if report.status == "failed":
        return headline
    return headline.removeprefix(f"{report.frame}: ").removeprefix(f"no {report.label}s")


def _outlines(report: Report) -> list[Any]:
    """Returns the corners of each detection's box on the overview.

    Without an overview there are none, and the page draws boxes from the measures.
    """
    if report.overview is None:
        return []
    corners = np.array([box_corners(detection, report) for detection in report.detections]).round(1)
    return [box.tolist() if np.isfinite(box).all() else None for box in corners]


def _unseen_px(report: Report) -> list[Any]:
    if not (report.unseen and report.placement):
        return []
    lon, lat = np.transpose([(vessel.lon, vessel.lat) for vessel in report.unseen])
    return list(report.placement.to_pixels(lon, lat).round(1).tolist())


def _cloud_url(cloud_map: NDArray[np.bool_] | None) -> str | None:
    if cloud_map is None:
        return None
    tint = Image.fromarray(cloud_map.astype(np.uint8))
    tint.putpalette(_CLEAR_AND_CLOUD, "RGBA")
    return f"data:image/png;base64,{base64.b64encode(encoded(tint, 'PNG')).decode()}"


def _jpeg_url(pixels: Pixels | bytes | None) -> str | None:
    if pixels is None:
        return None
    jpeg = pixels if isinstance(pixels, bytes) else encoded(pixels, "JPEG")
    return f"data:image/jpeg;base64,{base64.b64encode(jpeg).decode()}"
