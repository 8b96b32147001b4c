"""The commands `demo`, `detect`, `segment` and `inspect`."""

from dataclasses import dataclass
from itertools import chain
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from click import IntRange

from edgeship.cli.commands import Argument, Option
from edgeship.cli.flags import (
    AisFlags,
    DownlinkFlags,
    EngineFlags,
    FrameFlags,
    Json,
    ModelFlags,
    OutputFlags,
)
from edgeship.console import print_json, say, write_stdout
from edgeship.scan.settings import ModelSettings
from edgeship.storage import require_writable
from edgeship.text_tables import listed

if TYPE_CHECKING:
    from edgeship.jobs.job import Job
    from edgeship.jobs.runner import Runner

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
    from edgeship.jobs.demo import run_demo
    from edgeship.reports.formats import choose_format, write_report
    from edgeship.reports.tables import to_table

    choose_format(None, output)
    require_writable(output)
    result = run_demo(seed)
    write_stdout(to_table([result.report]))
    write_report(output, result.report)
    say(
        f"{result.simulated_ships} ships were simulated. The scan took {result.scan_ms:.0f} ms on "
        f"the {result.report.provenance.engine} engine, and its picture is {output}."
    )


@dataclass(frozen=True)
class WorkerFlags:
    """The flags that spread frames over Dask workers, on this machine or on a cluster."""

    jobs: Annotated[
        int | None, Option(kind=IntRange(1, 256), help="Worker processes on this machine.")
    ] = None
    cluster: Annotated[str | None, Option(metavar="ADDRESS", help="A Dask scheduler to use.")] = (
        None
    )

    def runner(self, job: "Job") -> "Runner":
        from edgeship.jobs.runner import Runner

        return Runner(job, self.jobs, self.cluster)


def detect(
    frames: Frames,
    out: OutputFlags,
    model: ModelFlags,
    reading: FrameFlags,
    ais: AisFlags,
    link: DownlinkFlags,
    workers: WorkerFlags,
) -> int:
    """Find the ships in frames."""
    from edgeship.jobs.batch import FrameBatch

    batch = FrameBatch(frames)
    inputs = chain(batch.files(), reading.area_files, ais.files())
    writer = out.writer(batch.names, inputs, downlink=link.downlink)
    downlink = link.writer(len(batch.names))
    job = model.job(reading.options(), writer.wants_pictures or bool(downlink))
    batch.run(workers.runner(job), writer, ais.load(), downlink)
    return 0 if writer.complete else 1


def segment(
    frames: Frames,
    model: Annotated[str, Option(help="The folder of a bundle of gates and U-Nets.")],
    out: OutputFlags,
    flags: EngineFlags,
    reading: FrameFlags,
    workers: WorkerFlags,
) -> int:
    """Find each ship's mask and outline."""
    from edgeship.jobs.batch import FrameBatch
    from edgeship.jobs.job import Job
    from edgeship.scan.segmenter import Segmenter

    batch = FrameBatch(frames)
    writer = out.writer(batch.names, chain(batch.files(), reading.area_files), has_masks=True)
    settings = ModelSettings(model, **vars(flags))
    job = Job(settings, reading.options(), writer.wants_pictures, Segmenter.of)
    batch.run(workers.runner(job), writer)
    return 0 if writer.complete else 1


def inspect(
    frames: Frames,
    reading: FrameFlags,
    model: Annotated[
        str | None, Option(help="The model to read them for.  [default: as for detect]")
    ] = None,
    as_json: Json = False,
) -> int:
    """Show how frames would be read, without running a model."""
    from edgeship.jobs.inspection import inspect_frames

    readings, errors = inspect_frames(frames, reading.options(), model)
    if as_json:
        print_json(readings)
    else:
        write_stdout("\n".join(map(listed, readings)))
    for message in errors:
        say(message)
    return 1 if errors else 0


COMMANDS = (demo, detect, segment, inspect)
