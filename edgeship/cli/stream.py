"""The command `stream`, which runs on board, and `decode`, which reads its downlink."""

import os
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Annotated, Literal

from click import FloatRange, IntRange

from edgeship.cli.commands import Argument, Option, unattended
from edgeship.cli.flags import (
    DownlinkFlags,
    ModelFlags,
    OutputFlags,
    PixelFlags,
    parse_numbers,
    parse_time,
)
from edgeship.cli.stopping import log_in_background, on_stop_signals
from edgeship.console import say
from edgeship.errors import UsageError
from edgeship.storage import refuse_overwriting

Track = Annotated[
    Path | None,
    Option(help="A CSV file of line,first_lon,first_lat,last_lon,last_lat, to place ships with."),
]


@dataclass(frozen=True)
class SensorFlags:
    """The flags for the layout and timing of a sensor's raw lines."""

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
    stop_reader, stop_writer = os.pipe()
    with on_stop_signals(lambda: os.write(stop_writer, b".")):
        from edgeship.frames.sensor import LineFormat
        from edgeship.onboard.feed import Feed, open_input
        from edgeship.onboard.overpass import open_pass
        from edgeship.scan.settings import ModelSettings

        refuse_overwriting([link.downlink], [source, track])
        overpass = open_pass(
            ModelSettings(**vars(model)),
            LineFormat(
                sensor.width, sensor.band_count, sensor.bits, sensor.interleave, sensor.big_endian
            ),
            replace(pixels.options(), time=parse_time(sensor.start_time, "--start-time")),
            band_offsets=parse_numbers(sensor.band_offsets, int, "--band-offsets"),
            line_rate_hz=sensor.line_rate,
            track=track,
            downlink=link.downlink,
            budget=link.budget(),
        )
        feed = Feed(open_input(source), overpass.lines.line_bytes, stop_reader)
        with log_in_background(lambda: feed.is_stopped):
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


COMMANDS = (stream, decode)
