"""A pass on board, which turns sensor lines into downlink packets and JSON lines."""

import json
import sys
import time
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path

from edgeship.console import log_event, stdout_error
from edgeship.downlink.messages import ByteBudget
from edgeship.errors import InputError, UsageError
from edgeship.frames.geo.ground_track import read_track
from edgeship.frames.options import FrameOptions
from edgeship.frames.sensor import LineFormat
from edgeship.onboard.downlink_file import DownlinkFile
from edgeship.onboard.feed import Feed
from edgeship.outlet import Outlet
from edgeship.reports.records import Detection, Report
from edgeship.scan.detector import Detector
from edgeship.scan.settings import ModelSettings
from edgeship.scan.stream import Stream
from edgeship.storage import require_writable

FORMAT_VERSION = 1
# A satellite in low orbit moves over the ground at about this speed.
GROUND_SPEED_M_S = 7050.0


@dataclass
class Pass:
    """One pass of a live sensor.

    Detections go to the `downlink` first, and then to the `output`. Events go to the log.
    `lines` is the layout of the sensor's raw lines.
    """

    stream: Stream
    lines: LineFormat
    line_rate_hz: float
    output: Outlet
    downlink: DownlinkFile | None = None

    def __post_init__(self) -> None:
        self._skipped = self._off_track = 0
        self._busy_s = 0.0

    def run(self, feed: Feed, drop: bool) -> bool:
        """Scans until the lines end or the feed is stopped. Returns whether nothing was lost."""
        try:
            is_saved, cut_bytes = self._scan_and_summarise(feed, drop)
        finally:
            self.output.close(lambda: feed.is_stopped)
        unwritten, fault = self.output.unwritten, self.output.fault
        if unwritten:
            log_event("output_lost", ships=unwritten, reason=fault.strerror if fault else "Stalled")
        if fault and not isinstance(fault, BrokenPipeError):
            raise stdout_error(fault) from fault
        losses = (self.stream.coverage.unreadable_km2, cut_bytes, unwritten, self._off_track)
        return is_saved and not any(losses)

    def _scan_and_summarise(self, feed: Feed, drop: bool) -> tuple[bool, int]:
        """Returns whether the downlink was saved, and the bytes of a last line that was cut."""
        stream = self.stream
        is_complete = False
        if self.downlink:
            self.downlink.save(stream, ended_early=True)
        try:
            self._scan(feed.dropping() if drop else feed.blocking())
            is_complete = (
                feed.has_ended
                and stream.lines > 0
                and not feed.left_over_bytes
                and not self._has_no_receiver
            )
        finally:
            started = time.perf_counter()
            try:
                self._emit(stream.flush())
            except BaseException:
                is_complete = False
                raise
            finally:
                is_saved = not self.downlink or self.downlink.save(
                    stream, ended_early=not is_complete
                )
            self._busy_s += time.perf_counter() - started
        cut_bytes = feed.left_over_bytes if feed.has_ended else 0
        if cut_bytes:
            line_bytes = self.lines.line_bytes
            log_event("cut_short", line=stream.lines, bytes=cut_bytes, expected_bytes=line_bytes)
        self._log_summary(is_complete)
        return is_saved, cut_bytes

    @property
    def _has_no_receiver(self) -> bool:
        """Whether there is nowhere left for detections to go."""
        return bool(self.output.fault and not self.downlink)

    def _scan(self, blocks: Iterable[bytes | memoryview | int]) -> None:
        stream = self.stream
        for block in blocks:
            started = time.perf_counter()
            if isinstance(block, int):
                log_event("dropped", first_line=stream.lines, last_line=stream.lines + block - 1)
                self._skipped += block
                self._emit(stream.skip(block))
            elif len(block):
                rows = self.lines.rows(block)
                if not stream.lines:
                    self.lines.check_depth(rows)
                self._emit(stream.push(rows))
            if self.downlink:
                self.downlink.update(stream)
            self._busy_s += time.perf_counter() - started
            if self._has_no_receiver:
                return

    def _emit(self, detections: list[Detection]) -> None:
        if not detections:
            return
        if self.downlink:
            self.downlink.add(detections)
        unplaced = [detection for detection in detections if detection.lon is None]
        if self.stream.track and unplaced:
            if not self._off_track:
                log_event("off_track", line=int(unplaced[0].y_px))
            self._off_track += len(unplaced)
        lines = []
        for row in Report("stream", tuple(detections)).rows():
            row |= {"line": int(row["y_px"]), "column": int(row["x_px"])}
            lines.append(json.dumps(row | {"pixel_size_from": self.stream.plan.pixel_size_from}))
        self.output.write(*lines)

    def _log_summary(self, is_complete: bool) -> None:
        stream = self.stream
        log_event(
            "summary",
            format_version=FORMAT_VERSION,
            status=stream.coverage.status(stream.found) if is_complete else "partial",
            ended_early=not is_complete,
            lines_seen=stream.lines,
            lines_skipped=self._skipped,
            ships=stream.found,
            real_time_ratio=round(
                (stream.lines - self._skipped) / self.line_rate_hz / self._busy_s, 2
            ),
            coverage=stream.coverage.as_json(),
            provenance=stream.provenance.as_json(),
            pixel_size_m=stream.plan.pixel_size_m[0],
            pixel_size_from=stream.plan.pixel_size_from,
        )


def open_pass(
    settings: ModelSettings,
    lines: LineFormat,
    options: FrameOptions,
    *,
    band_offsets: Sequence[int],
    line_rate_hz: float | None,
    track: Path | None,
    downlink: Path | None,
    budget: ByteBudget | None,
) -> Pass:
    """Opens a pass that writes to standard output. It refuses bad settings before any line."""
    if options.time and not line_rate_hz:
        raise UsageError("--start-time needs --line-rate, to give each ship the time of its line.")
    if downlink:
        require_writable(downlink)
    ground_track = read_track(track, lines.width_px) if track else None
    detector = Detector.of(settings)
    try:
        stream = detector.stream(
            lines.width_px,
            options,
            band_offsets=band_offsets,
            line_rate_hz=line_rate_hz,
            track=ground_track,
            pictures=bool(budget),
        )
        stream.push(lines.rows(b""))  # raises for wrong bands or a missing scale
    except InputError as error:
        raise UsageError(str(error)) from error
    downlink_file = None
    if downlink and budget:
        period_s = 1 / line_rate_hz if line_rate_hz else 0
        downlink_file = DownlinkFile(downlink, budget, stream.provenance, options.time, period_s)
    real_rate_hz = line_rate_hz or GROUND_SPEED_M_S / stream.plan.pixel_size_m[1]
    return Pass(stream, lines, real_rate_hz, Outlet(sys.stdout.fileno()), downlink_file)
