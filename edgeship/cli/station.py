"""watch, stream and decode."""

import os
import signal
import sys
from dataclasses import dataclass, replace
from pathlib import Path
from threading import Event
from typing import Annotated, Literal

from click import FloatRange

from edgeship.cli.commands import Argument, Option
from edgeship.cli.flags import (
    AisFlags,
    DownlinkFlags,
    FormatName,
    FrameFlags,
    ModelFlags,
    PixelFlags,
    numbers,
    parse_time,
)
from edgeship.cli.output import Output, OutputFlags, refuse_overwriting
from edgeship.console import json_log, say
from edgeship.errors import InputError, UsageError
from edgeship.storage import require_writable

_STOP_SIGNALS = (signal.SIGTERM, signal.SIGINT)
_MAX_DOWNLINK_MB = 100


@json_log()
def watch(
    inbox: Annotated[Path, Argument(help="The folder in which frames arrive.")],
    outbox: Annotated[
        Path, Option("--output", "-o", metavar="OUTBOX", help="The folder for reports.")
    ],
    model: ModelFlags,
    reading: FrameFlags,
    ais: AisFlags,
    format: FormatName = "geojson",
    chips: Annotated[Path | None, Option(help="A folder for a picture of each ship.")] = None,
    once: Annotated[bool, Option(help="Do what is there now, and end.")] = False,
    settle: Annotated[
        float,
        Option(kind=FloatRange(0, 86400), help="Seconds for which a file must not have changed."),
    ] = 2.0,
) -> int:
    """Report on every frame that arrives in a folder."""
    from edgeship.reports.formats import choose_format
    from edgeship.station import watcher

    stop = Event()
    for number in _STOP_SIGNALS:
        signal.signal(number, lambda *_: stop.set())
    form = choose_format(format)
    job = model.job(reading.options(), form.shows_pictures or bool(chips))
    station = watcher.Station(inbox, outbox, job, form, settle, ais.load(), chips)
    all_well = watcher.watch(station, stop, once)
    return 1 if once and not all_well else 0


@dataclass(frozen=True)
class SensorFlags:
    width: Annotated[int, Option(help="Pixels in a line.")]
    band_count: Annotated[int, Option(help="Bands in a line.")] = 3
    bits: Annotated[int, Option(help="Bits in a sample; more than 8 take two bytes.")] = 8
    big_endian: Annotated[bool, Option(help="The high byte comes first.")] = False
    interleave: Annotated[
        Literal["pixel", "line"], Option(help="RGBRGB…, or a whole line of each band in turn.")
    ] = "pixel"
    band_offsets: Annotated[
        str, Option(metavar="R,G,B", help="The lines by which each colour lags.")
    ] = "0,0,0"
    start_time: Annotated[
        str | None, Option(help="When the first line was taken, in ISO 8601.")
    ] = None
    line_rate: Annotated[float | None, Option(help="Lines a second.")] = None
    on_overrun: Annotated[
        Literal["block", "drop"], Option(help="When lines come too fast: wait, or drop some.")
    ] = "block"


@json_log()
def stream(
    sensor: SensorFlags,
    pixels: PixelFlags,
    model: ModelFlags,
    link: DownlinkFlags,
    source: Annotated[
        Path | None, Argument(help="A FIFO or a file.  [default: standard input]")
    ] = None,
) -> int:
    """Find ships in raw sensor lines as they arrive."""
    stop, stopper = os.pipe()
    for number in _STOP_SIGNALS:
        signal.signal(number, lambda *_: os.write(stopper, b"."))

    from edgeship.frames.sensor import LineFormat
    from edgeship.scan.detector import Detector
    from edgeship.station.feed import Feed
    from edgeship.station.onboard import GROUND_SPEED_M_S, DownlinkFile, Pass

    start = parse_time(sensor.start_time, "--start-time")
    rate, budget = sensor.line_rate, link.budget()
    if start and not rate:
        raise UsageError("--start-time needs --line-rate, to give each ship the time of its line.")
    refuse_overwriting([link.downlink], [source])
    if link.downlink:
        require_writable(link.downlink)
    options = replace(pixels.options(), time=start)
    lines = LineFormat(
        sensor.width, sensor.band_count, sensor.bits, sensor.interleave, sensor.big_endian
    )
    detector = Detector(**vars(model)).for_pixel_size(options.gsd_m)
    offsets = numbers(sensor.band_offsets, int, "--band-offsets")
    try:
        scan = detector.stream(
            lines.width_px, options, band_offsets=offsets, line_rate_hz=rate, pictures=bool(budget)
        )
        scan.push(
            lines.rows(b"")
        )  # refuses the wrong bands or a missing scale before any line comes
    except InputError as error:
        raise UsageError(str(error)) from error
    try:
        # Opening a FIFO must not wait for its writer, or a signal could not end the wait.
        piped = source is None or str(source) == "-"
        descriptor = (
            sys.stdin.fileno() if piped else os.open(str(source), os.O_RDONLY | os.O_NONBLOCK)
        )
    except OSError as error:
        raise InputError(f"{source} cannot be read: {error.strerror}.") from error
    packets = None
    if budget and link.downlink:
        packets = DownlinkFile(
            link.downlink, budget, detector.provenance, start, 1 / rate if rate else 0
        )
    real_rate = rate or GROUND_SPEED_M_S / (options.gsd_m or detector.bundle.pixel_size_m)
    overpass = Pass(scan, lines, detector.provenance, real_rate, packets)
    whole = overpass.run(Feed(descriptor, lines.line_bytes, stop), sensor.on_overrun == "drop")
    return 0 if whole else 1


def decode(
    file: Annotated[Path, Argument(help="Downlink packets, in any order.")], out: OutputFlags
) -> int:
    """Turn downlink packets back into a report."""
    from edgeship.reports import downlink

    try:
        with file.open("rb") as packets:
            data = packets.read(_MAX_DOWNLINK_MB * 10**6 + 1)
    except OSError as error:
        raise InputError(f"{file} cannot be read: {error.strerror}.") from error
    if len(data) > _MAX_DOWNLINK_MB * 10**6:
        raise InputError(f"{file} is over {_MAX_DOWNLINK_MB} MB, too large to be a downlink.")
    entries, losses = downlink.decode(data)
    if not entries:
        raise InputError(f"{file} holds no whole packet. Give a file written by --downlink.")
    output = Output(out, [entry.frame for entry in entries], [file])
    for entry in entries:
        output.add(entry)
    output.finish()
    for loss in losses:
        say(f"{file}: {loss}")
    return 1 if losses else 0


COMMANDS = (watch, stream, decode)
