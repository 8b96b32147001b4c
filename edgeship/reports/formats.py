"""Lists the formats that reports are written in, and chooses among them."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

from edgeship.errors import UsageError
from edgeship.reports.geojson import to_geojson
from edgeship.reports.geopackage import refuse_other_layers, to_geopackage
from edgeship.reports.html import to_html
from edgeship.reports.kml import to_kml
from edgeship.reports.pictures import annotate, encoded
from edgeship.reports.records import Report
from edgeship.reports.submission import to_mask_picture, to_submission
from edgeship.reports.tables import to_csv, to_table
from edgeship.storage import write_file


@dataclass(frozen=True)
class Format:
    """A file format, with the function that renders reports in it.

    The first of its `endings` goes on the files that edgeship names itself. A format that
    `shows_pictures` needs the frame's overview and the chips, and one that `is_picture` is an image
    of a single frame. `check_target` refuses a file that must not be written over in this format.
    """

    endings: tuple[str, ...]
    render: Callable[[Sequence[Report]], bytes]
    shows_pictures: bool = False
    is_picture: bool = False
    needs_masks: bool = False
    check_target: Callable[[Path], None] = lambda _: None


def _picture_format(kind: str, *endings: str) -> Format:
    def render(reports: Sequence[Report]) -> bytes:
        if len(reports) != 1 or reports[0].overview is None:
            raise UsageError(
                f"A {kind} picture shows one frame, scanned with its pictures kept. "
                "A stored report has no pictures, so choose html or kml for it."
            )
        return encoded(annotate(reports[0]), kind)

    return Format(endings, render, shows_pictures=True, is_picture=True)


FORMATS = {
    "geojson": Format((".geojson", ".json"), to_geojson),
    "gpkg": Format((".gpkg",), to_geopackage, check_target=refuse_other_layers),
    "csv": Format((".csv",), to_csv),
    "kml": Format((".kml",), to_kml),
    "html": Format((".html", ".htm"), to_html, shows_pictures=True),
    "png": _picture_format("PNG", ".png"),
    "jpeg": _picture_format("JPEG", ".jpg", ".jpeg"),
    "table": Format((".txt",), to_table),
    "masks": Format((".masks.png",), to_mask_picture, is_picture=True, needs_masks=True),
    "kaggle": Format((".kaggle.csv",), to_submission, needs_masks=True),
}


def choose_format(name: str | None, path: Path | None = None, has_masks: bool = False) -> Format:
    """Returns the format with this name or, without a name, the one for the path's ending."""
    usable = {key: form for key, form in FORMATS.items() if has_masks or not form.needs_masks}
    for key, form in reversed(usable.items()):  # `.masks.png` comes before `.png`
        if name and f".{name.lower()}" in (*form.endings, f".{key}"):
            return form
        if not name and path and path.name.lower().endswith(form.endings):
            return form
    subject = f"{name} is not a format here" if name else f"The ending of {path} names no format"
    raise UsageError(f"{subject}. Choose {', '.join(usable)} with --format.")


def write_report(path: str | Path, *reports: Report, format: str | None = None) -> None:
    """Saves reports in one file, atomically. The format follows its ending unless it is named."""
    path = Path(path)
    has_masks = all(ship.mask for report in reports for ship in report.detections)
    form = choose_format(format, path, has_masks)
    form.check_target(path)
    write_file(path, form.render(reports))
