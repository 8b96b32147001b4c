"""demo, detect, segment and inspect."""

import sys
import time
from collections.abc import Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass, replace
from itertools import chain
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from click import IntRange

from edgeship.cli.commands import Argument, Option
from edgeship.cli.flags import AisFlags, DownlinkFlags, EngineFlags, FrameFlags, Json, ModelFlags
from edgeship.cli.output import Output, OutputFlags, print_json
from edgeship.console import progress_bar, say, write_stdout
from edgeship.errors import InputError, UsageError
from edgeship.scan.settings import ModelSettings
from edgeship.storage import keep_earlier, require_writable, write_file

if TYPE_CHECKING:
    from edgeship.frames.deliveries.locations import Location
    from edgeship.reports.records import Report
    from edgeship.station.jobs import Job

Frames = Annotated[
    list[str],
    Argument(
        metavar="FRAME...",
        help="Files, folders, zips, URLs or STAC items; - reads items from standard input.",
    ),
]


def demo(
    output: Annotated[Path, Option("--output", "-o", help="Where the picture goes.")] = Path(
        "demo.png"
    ),
    seed: Annotated[int, Option(kind=IntRange(0), help="Another seed gives another harbour.")] = 3,
) -> None:
    """Simulate a harbour, find its ships, and save a picture."""
    from edgeship.datasets.simulator import simulate_harbour
    from edgeship.reports.formats import choose_format, write_report
    from edgeship.reports.tables import to_table
    from edgeship.scan.detector import Detector

    choose_format(None, output)
    require_writable(output)
    harbour, detector = simulate_harbour(seed=seed), Detector()
    started = time.perf_counter()
    report = replace(detector.detect(harbour.pixels, pictures=True), frame="simulated harbour")
    elapsed_ms = 1e3 * (time.perf_counter() - started)
    write_stdout(to_table([report]))
    write_report(output, report)
    say(
        f"{len(harbour.ships)} ships were simulated. The scan took {elapsed_ms:.0f} ms on the "
        f"{report.provenance.engine} engine, and its picture is {output}."
    )


@dataclass(frozen=True)
class SpreadFlags:
    jobs: Annotated[
        int | None, Option(kind=IntRange(1, 256), help="Worker processes on this machine.")
    ] = None
    cluster: Annotated[str | None, Option(metavar="ADDRESS", help="A Dask scheduler to use.")] = (
        None
    )


def detect(
    frames: Frames,
    out: OutputFlags,
    model: ModelFlags,
    reading: FrameFlags,
    ais: AisFlags,
    link: DownlinkFlags,
    spread: SpreadFlags,
) -> int:
    """Find the ships in frames."""
    locations, faults = _locate(frames)
    inputs = chain(_files_of(locations), reading.area_files, ais.files())
    output = Output(out, [location.name for location in locations], inputs, downlink=link.downlink)
    if budget := link.budget():
        from edgeship.reports import downlink

        budget.require_room(len(locations))
    job = model.job(reading.options(), output.wants_pictures or bool(budget))
    tracks, messages = ais.load(), []
    for fault in faults:
        output.add(fault)
    for number, report in enumerate(_scanned(job, locations, spread), 1):
        output.add(tracks.match(report) if tracks else report)
        if budget and report.status != "failed":
            messages.append(replace(downlink.Message.of(report), part=(number, len(locations))))
    output.finish()
    if budget and link.downlink and messages:
        keep_earlier(link.downlink)
        write_file(link.downlink, downlink.encode(messages, budget))
    return 0 if output.complete else 1


def segment(
    frames: Frames,
    model: Annotated[str, Option(help="The folder of a bundle of gates and U-Nets.")],
    out: OutputFlags,
    flags: EngineFlags,
    reading: FrameFlags,
    spread: SpreadFlags,
) -> int:
    """Find each ship's mask and outline."""
    from edgeship.scan.segmenter import Segmenter
    from edgeship.station.jobs import Job

    locations, faults = _locate(frames)
    inputs = chain(_files_of(locations), reading.area_files)
    output = Output(out, [location.name for location in locations], inputs, has_masks=True)
    settings = ModelSettings(model, **vars(flags))
    job = Job(settings, reading.options(), output.wants_pictures, Segmenter.of)
    for report in chain(faults, _scanned(job, locations, spread)):
        output.add(report)
    output.finish()
    return 0 if output.complete else 1


def inspect(
    frames: Frames,
    reading: FrameFlags,
    model: Annotated[
        str | None, Option(help="The model to read them for.  [default: as for detect]")
    ] = None,
    as_json: Json = False,
) -> int:
    """Show how frames would be read, without running a model."""
    from edgeship.bundle import load_bundle
    from edgeship.frames.opening import open_frame
    from edgeship.reports.tables import listed
    from edgeship.scan.defaults import default_model, default_preprocessing

    options = reading.options()
    wanted = default_preprocessing if model is None else load_bundle(model).preprocessing
    locations, faults = _locate(frames)
    errors, readings = [fault.headline() for fault in faults], []
    for location in locations:
        try:
            with open_frame(location, options, wanted) as frame:
                share = {"share_in_areas": areas.share()} if (areas := frame.plan.areas) else {}
                names = {
                    "frame": frame.name,
                    "model": model or default_model(frame.plan.pixel_size_m),
                }
                readings.append({**names, **frame.reading.as_json(), **share})
        except InputError as error:
            errors.append(str(error))
    if as_json:
        print_json(readings)
    else:
        write_stdout("\n".join(map(listed, readings)))
    for message in errors:
        say(message)
    return 1 if errors else 0


def _locate(frames: Sequence[str]) -> tuple[list["Location"], list["Report"]]:
    """Each frame once, and a report for each input that holds none. Names what is left."""
    from edgeship.frames.deliveries.listing import list_frames
    from edgeship.reports.records import Report

    listing = list_frames(_piped() if frame == "-" else frame for frame in dict.fromkeys(frames))
    for name in listing.without_items:
        say(f"{name} lists no STAC items, so no sea was scanned and there is no report of it.")
    for file in listing.passed_over:
        say(f"{file.name} is passed over: {file.reason}.")
    return listing.frames, [Report.failed(*empty) for empty in listing.empty.items()]


def _piped() -> bytes:
    from edgeship.frames.deliveries.stac import LARGEST_BYTES

    if sys.stdin is None or sys.stdin.isatty():
        raise UsageError(
            "- reads STAC items from a pipe, as in `edgeship search … | edgeship detect -`."
        )
    return sys.stdin.buffer.read(LARGEST_BYTES)


def _files_of(locations: Sequence["Location"]) -> Iterator[Path | None]:
    """With their tiles, sources and sidecars."""
    from edgeship.frames.deliveries.indexes import parts_of

    for location in locations:
        yield location.path
        if location.path and not location.member:
            yield from (part.path for part in parts_of(location))


def _scanned(
    job: "Job", locations: Sequence["Location"], spread: SpreadFlags
) -> Iterator["Report"]:
    """Each frame's report, under a progress bar."""
    from edgeship.station.runner import Runner

    runner, done = Runner(job, spread.jobs, spread.cluster), 0
    with (
        progress_bar("Scanning") as show,
        closing(runner.run(locations, lambda share: show((done + share) / len(locations)))) as run,
    ):
        for report in run:
            done += 1
            show(done / len(locations))
            yield report


COMMANDS = (demo, detect, segment, inspect)
