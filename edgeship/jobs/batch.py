"""The frames that one command was given, from their names to their written reports."""

import sys
from collections.abc import Iterator, Sequence
from contextlib import closing
from pathlib import Path
from typing import TYPE_CHECKING

from edgeship.console import progress_bar, say
from edgeship.errors import UsageError
from edgeship.frames.deliveries.indexes import parts_of
from edgeship.frames.deliveries.listing import list_frames
from edgeship.frames.deliveries.stac import LARGEST_BYTES
from edgeship.reports.records import Report

if TYPE_CHECKING:
    from edgeship.downlink.writer import DownlinkWriter
    from edgeship.jobs.runner import Runner
    from edgeship.reports.ais import Ais
    from edgeship.reports.writer import ReportWriter


class FrameBatch:
    """The frames in files, folders, zips, URLs or, for `-`, the STAC items on standard input.

    `locations` has each frame once, and `failures` a report for each input that holds none.
    Whatever is passed over is named on standard error.
    """

    def __init__(self, inputs: Sequence[str]) -> None:
        listing = list_frames(
            _read_stdin() if name == "-" else name for name in dict.fromkeys(inputs)
        )
        for name in listing.without_items:
            say(f"{name} lists no STAC items, so no sea was scanned and there is no report of it.")
        for file in listing.passed_over:
            say(f"{file.name} is passed over: {file.reason}.")
        self.locations = listing.frames
        self.names = [location.name for location in listing.frames]
        self.failures = [Report.failed(name, reason) for name, reason in listing.empty.items()]

    def files(self) -> Iterator[Path | None]:
        """Yields the frames' files, with their tiles, sources and sidecars; None for a URL."""
        for location in self.locations:
            yield location.path
            if location.path and not location.member:
                yield from (part.path for part in parts_of(location))

    def run(
        self,
        runner: "Runner",
        writer: "ReportWriter",
        ais: "Ais | None" = None,
        downlink: "DownlinkWriter | None" = None,
    ) -> None:
        """Scans every frame under a progress bar, and writes its report."""
        for failure in self.failures:
            writer.add(failure)
        count = len(self.locations)
        done = 0
        with (
            progress_bar("Scanning") as show,
            closing(runner.run(self.locations, lambda share: show((done + share) / count))) as run,
        ):
            for report in run:
                done += 1
                show(done / count)
                writer.add(ais.match(report) if ais else report)
                if downlink:
                    downlink.add(report)
        writer.finish()
        if downlink:
            downlink.finish()


def _read_stdin() -> bytes:
    if sys.stdin is None or sys.stdin.isatty():
        raise UsageError(
            "- reads STAC items from a pipe, as in `edgeship search … | edgeship detect -`."
        )
    return sys.stdin.buffer.read(LARGEST_BYTES)
