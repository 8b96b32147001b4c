"""Writes ships' masks as a Kaggle submission, or as an image of numbered masks."""

from collections import Counter
from collections.abc import Iterable, Sequence
from pathlib import PurePath

import numpy as np
from PIL import Image

from edgeship.errors import OutputError, UsageError
from edgeship.masks import COLUMNS, Mask
from edgeship.reports.pictures import encoded
from edgeship.reports.records import Report
from edgeship.reports.tables import csv_of

_MOST_MASK_MPX = 1000


def to_submission(reports: Sequence[Report]) -> bytes:
    """Returns a Kaggle CSV with a row for each ship.

    A tile without ships gets one empty row. A tile that failed or is partial gets none.
    """
    refuse_duplicate_names(report.frame for report in reports)
    rows = []
    for report in reports:
        if not report.is_complete:
            continue
        codes = [mask.rle(report.reading.height_px) for mask in _masks(report)]
        name = PurePath(report.frame).name
        rows += [dict(zip(COLUMNS, (name, code), strict=True)) for code in codes or [""]]
    return csv_of(COLUMNS, rows)


def refuse_duplicate_names(frames: Iterable[str]) -> None:
    """Raises `UsageError` if two tiles have the same file name."""
    counts = Counter(PurePath(frame).name for frame in frames)
    if duplicates := [name for name, count in counts.items() if count > 1]:
        raise UsageError(f"Two tiles are called {duplicates[0]}, and a submission has no folders.")


def to_mask_picture(reports: Sequence[Report]) -> bytes:
    """Returns a 16-bit PNG of the frame's size, in which each ship's pixels hold its id."""
    if len(reports) != 1:
        raise UsageError("A picture of masks shows one frame. Write a file for each.")
    (report,) = reports
    height, width = report.reading.height_px, report.reading.width_px
    if height * width > _MOST_MASK_MPX * 1e6 or len(report.detections) >= 2**16:
        raise OutputError(
            f"{report.frame} is too much for a picture of masks, which holds {_MOST_MASK_MPX} Mpx "
            f"and {2**16 - 1} ships. Write its outlines as GeoJSON."
        )
    numbers = np.zeros((height, width), np.uint16)
    for ship, mask in zip(report.detections, _masks(report), strict=True):
        numbers[mask.place][mask.bitmap] = ship.id
    return encoded(Image.fromarray(numbers), "PNG")


def _masks(report: Report) -> list[Mask]:
    masks = [ship.mask for ship in report.detections if ship.mask]
    if len(masks) < len(report.detections):
        raise UsageError(f"The ships of {report.frame} have no masks. Use `edgeship segment`.")
    return masks
