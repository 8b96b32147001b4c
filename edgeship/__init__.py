"""Finds ships in satellite frames.

report = edgeship.Detector().detect("harbour.tif")
"""

from importlib import import_module
from typing import TYPE_CHECKING

from edgeship.errors import EdgeshipError

if TYPE_CHECKING:
    from edgeship.frames.options import FrameOptions
    from edgeship.reports.formats import write_report
    from edgeship.reports.records import Detection, Report
    from edgeship.scan.detector import Detector
    from edgeship.scan.segmenter import Segmenter

__all__ = [
    "Detection",
    "Detector",
    "EdgeshipError",
    "FrameOptions",
    "Report",
    "Segmenter",
    "write_report",
]
__version__ = "0.2.0.dev0"

# Imported on first use, so that the command line starts without NumPy.
_HOMES = {
    "Detection": "reports.records",
    "Detector": "scan.detector",
    "FrameOptions": "frames.options",
    "Report": "reports.records",
    "Segmenter": "scan.segmenter",
    "write_report": "reports.formats",
}


def __getattr__(name: str) -> object:
    if name not in _HOMES:
        raise AttributeError(f"module 'edgeship' has no attribute {name!r}")
    return getattr(import_module(f"edgeship.{_HOMES[name]}"), name)
