"""Draws the frame with a box round each ship, and saves and loads the ships' chips."""

import io
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image, ImageDraw, ImageFont

from edgeship.errors import InputError
from edgeship.geometry import Box, Pixels, Point
from edgeship.reports.records import Detection, Report
from edgeship.storage import write_file

_COLOURS = {None: "#ffd23f", "not_checked": "#ffd23f", "matched": "#5ee6a8", "unmatched": "#ff6b6b"}
_MASK_COLOUR = "#ff3fa470"
_MARGIN_PX = 3
_UNMEASURED_SIDE_PX = {"plane": 20}


def box_corners(detection: Detection, report: Report) -> list[Point]:
    """Returns the corners of a detection's box, in the frame's pixels.

    The box lies just outside the hull. For an unmeasured detection, it is an upright square.
    """
    scale = _frame_px_per_scanned_px(report)
    box = detection.box
    if not box.length_px > 0:
        side = scale * _UNMEASURED_SIDE_PX.get(report.label, 72)
        return Box(detection.x_px, detection.y_px, side, side, 0).corners()
    margin = 2 * _MARGIN_PX * scale
    return box.resized(box.length_px + margin, box.width_px + margin).corners()


def annotate(report: Report) -> Image.Image:
    """Returns the report's overview with a box and a label on each detection."""
    assert isinstance(report.overview, np.ndarray)
    picture = Image.fromarray(report.overview)
    whole = (0, 0, report.reading.width_px, report.reading.height_px)
    left, top, right, bottom = report.overview_bounds_px or whole
    across, down = picture.width / (right - left), picture.height / (bottom - top)

    def placed(points: Sequence[Sequence[float]]) -> list[Point]:
        return [((x - left) * across, (y - top) * down) for x, y in points]

    draw = ImageDraw.Draw(picture, "RGBA")
    font = ImageFont.load_default(14)
    about = "~" if report.size_caveat else ""
    for detection in report.detections:
        colour = _COLOURS[detection.ais.state if detection.ais else None]
        for shell, *_holes in detection.outline_px or ():
            draw.polygon([(x - 0.5, y - 0.5) for x, y in placed(shell)], _MASK_COLOUR)
        corners = placed(box_corners(detection, report))
        draw.line([*corners, *corners[:2]], colour, 2, "curve")
        label = str(detection.id)
        if detection.length_m:
            label += f": {about}{detection.length_m:.0f} m"
        x, y = min(corners, key=lambda corner: corner[1])
        half = font.getlength(label) / 2 + 2
        place = (min(max(x, half), picture.width - half), max(y - 4, 16))
        draw.text(place, label, colour, font, "mb", stroke_width=2, stroke_fill="#10181d")
    if caption := "; ".join(filter(None, (report.cloud_note, report.size_caveat))):
        caption = caption.replace("km²", "sq km")  # the font has no superscripts
        corner = (6, picture.height - 6)
        draw.text(corner, caption, "white", font, "ld", stroke_width=2, stroke_fill="#10181d")
    return picture


def save_chips(report: Report, stem: Path) -> None:
    """Writes each detection's chip as a PNG, at its `chip_file`."""
    for ship in report.detections:
        if ship.chip is not None:
            write_file(chip_file(stem, ship.id), encoded(ship.chip, "PNG"))


def chip_file(stem: Path, ship_id: int) -> Path:
    return Path(f"{stem}.{ship_id}.png")


def load_chip(file: Path) -> Pixels:
    try:
        with Image.open(file) as picture:
            return np.asarray(picture.convert("RGB"))
    except OSError as error:
        raise InputError(f"{file} cannot be read ({error}). Remove it.") from error


def encoded(picture: Image.Image | Pixels, kind: str, **options: Any) -> bytes:
    """Returns the bytes of an image file. `kind` and `options` are as Pillow takes them."""
    picture = picture if isinstance(picture, Image.Image) else Image.fromarray(picture)
    # Past its fastest level, PNG gains a few per cent on imagery and takes four times as long.
    defaults = {"compress_level": 1} if kind == "PNG" else {"quality": 88}
    with io.BytesIO() as file:
        picture.save(file, kind, **defaults | options)
        return file.getvalue()


def _frame_px_per_scanned_px(report: Report) -> float:
    scanned_px = report.reading.scanned_size_px[0]
    return report.reading.width_px / scanned_px if scanned_px else 1.0
