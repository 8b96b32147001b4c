"""watch, stream and decode."""

import os
import signal
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from threading import Event
from typing import Annotated, Literal

from click import FloatRange, IntRange

from edgeship.cli.commands import Argument, Option, unattended
from edgeship.cli.flags import (
    AisFlags,
    DownlinkFlags,
    FrameFlags,
    ModelFlags,
    OutputFlags,
    PixelFlags,
    numbers,
    parse_time,
)
from edgeship.console import json_log, say
from edgeship.errors import UsageError
from edgeship.outlet import Outlet
from edgeship.storage import refuse_overwriting

Track = Annotated[
    Path | None,
    Option(help="A CSV file of line,first_lon,first_lat,last_lon,last_lat, to place ships with."),
]


@contextmanager
def _on_stop_signals(stop: Callable[[], object]) -> Iterator[None]:
    """Under nohup, a hang-up stays ignored."""
    numbers = [signal.SIGTERM, signal.SIGINT]
    if signal.getsignal(signal.SIGHUP) != signal.SIG_IGN:
        numbers.append(signal.SIGHUP)
    before = {number: signal.signal(number, lambda *_: stop()) for number in numbers}
    try:
        yield
    finally:
        for number, handler in before.items():
            signal.signal(number, handler)


@contextmanager
def _log_in_background(is_stopped: Callable[[], bool]) -> Iterator[None]:
    """A reader of the log who stalls then holds up neither the work nor a signal."""
    log = Outlet(sys.stderr.fileno())
    try:
        with json_log(log.write):
            yield
    finally:
        log.close(is_stopped)


@unattended()
def watch(
    inbox: Annotated[Path, Argument(help="The folder in which frames arrive.")],
    outbox: Annotated[
        Path, Option("--output", "-o", metavar="OUTBOX", help="The folder for reports.")
    ],
    model: ModelFlags,
    reading: FrameFlags,
    ais: AisFlags,
    format: Annotated[
        list[str] | None,
        Option(
            metavar="FORMAT",
            help="geojson, gpkg, csv, kml, html, png, jpeg or table; repeat for several.  "
            "[default: geojson]",
        ),
    ] = None,
    chips: Annotated[Path | None, Option(help="A folder for a picture of each ship.")] = None,
    once: Annotated[bool, Option(help="Do what is there now, and end.")] = False,
    redo: Annotated[
        bool, Option(help="Scan again what was finished with another model or other options.")
    ] = False,
    settle: Annotated[
        float,
        Option(kind=FloatRange(0, 86400), help="Seconds for which a file must not have changed."),
    ] = 2.0,
    metrics: Annotated[
        str | None,
        Option(metavar="[HOST:]PORT", help="Serve Prometheus metrics; on loopback without a host."),
    ] = None,
) -> int:
    """Report on every frame that arrives in a folder."""
    stop = Event()
    with _on_stop_signals(stop.set), _log_in_background(stop.is_set):
        from edgeship.reports.formats import choose_format
        from edgeship.station import watcher
        from edgeship.station.metrics import Address
        from edgeship.station.settings import WatchSettings

        names = " ".join(format or ()).replace(",", " ").split() or ["geojson"]
        forms = list(dict.fromkeys(map(choose_format, names)))
        pictures = any(form.shows_pictures for form in forms) or bool(chips)
        job, address = model.job(reading.options(), pictures), metrics and Address.parse(metrics)
        station = WatchSettings(
            inbox, outbox, job, forms, settle, ais.load(), chips, redo, address or None
        )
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


@unattended()
def stream(
    sensor: SensorFlags,
    pixels: PixelFlags,
    model: ModelFlags,
    link: DownlinkFlags,
    source: Annotated[
        Path | None, Argument(help="A FIFO or a file.  [default: standard input]")
    ] = None,
    track: Track = None,
) -> int:
    """Find ships in raw sensor lines as they arrive."""
    stop, stopper = os.pipe()
    with _on_stop_signals(lambda: os.write(stopper, b".")):
        from edgeship.frames.sensor import LineFormat
        from edgeship.onboard.feed import Feed, open_source
        from edgeship.onboard.overpass import open_pass
        from edgeship.scan.settings import ModelSettings

        refuse_overwriting([link.downlink], [source, track])
        overpass = open_pass(
            ModelSettings(**vars(model)),
            LineFormat(
                sensor.width, sensor.band_count, sensor.bits, sensor.interleave, sensor.big_endian
            ),
            replace(pixels.options(), time=parse_time(sensor.start_time, "--start-time")),
            band_offsets=numbers(sensor.band_offsets, int, "--band-offsets"),
            line_rate_hz=sensor.line_rate,
            track=track,
            downlink=link.downlink,
            budget=link.budget(),
        )
        feed = Feed(open_source(source), overpass.lines.line_bytes, stop)
        with _log_in_background(lambda: feed.is_stopped):
            return 0 if overpass.run(feed, sensor.on_overrun == "drop") else 1


def decode(
    file: Annotated[Path, Argument(help="Downlink packets, in any order.")],
    out: OutputFlags,
    track: Track = None,
    width: Annotated[
        int | None,
        Option(kind=IntRange(2), help="With --track: pixels in a line, if the packets do not say."),
    ] = None,
    gsd: Annotated[
        float | None,
        Option(
            kind=FloatRange(0.01, 1000),
            help="With --track: the pixel size used on board, if the packets do not say.",
        ),
    ] = None,
) -> int:
    """Turn downlink packets back into a report."""
    from edgeship.downlink import receiving

    if (width or gsd) and not track:
        raise UsageError("--width and --gsd go with --track. Give that too, or leave them out.")
    reports, losses = receiving.receive(file)
    if track:
        reports, unplaced = receiving.place(reports, track, width, gsd)
        losses += unplaced
    out.writer([report.frame for report in reports], [file, track]).write(reports)
    for loss in losses:
        say(f"{file}: {loss}")
    return 1 if losses else 0


COMMANDS = (watch, stream, decode)
