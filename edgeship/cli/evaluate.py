"""The commands `evaluate`, `verify`, `bench` and `doctor`."""

import json
from dataclasses import asdict
from pathlib import Path
from typing import Annotated, Literal

from edgeship.cli.commands import Argument, Option
from edgeship.cli.flags import EngineFlags, Json, LabelFlags, PixelFlags, Threads, parse_numbers
from edgeship.console import print_json, say, write_stdout
from edgeship.errors import UsageError, needs_extra
from edgeship.storage import refuse_overwriting, require_writable, write_file
from edgeship.text_tables import aligned, listed

Model = Annotated[str, Argument(help="A shipped model, or the folder of a bundle.")]


def evaluate(
    model: Annotated[str, Argument(help="A shipped model, or the folder of a bundle or a run.")],
    data: Annotated[Path, Option(help="Chips, tiles, labelled frames or a reviewed report.")],
    flags: EngineFlags,
    pixels: PixelFlags,
    labels: LabelFlags,
    split: Annotated[
        Literal["train", "val", "test", "all"] | None,
        Option(help="The split of the frames to score.  [default: test, or else val]"),
    ] = None,
    as_json: Json = False,
) -> None:
    """Measure a model's accuracy against labels."""
    from edgeship.evaluation.accuracy import evaluate_on
    from edgeship.evaluation.runs import open_bundle_or_run

    predictor = open_bundle_or_run(model, **vars(flags))
    figures = evaluate_on(predictor, data, pixels.options(), labels.names, split)
    if as_json:
        print_json(figures)
    else:
        write_stdout(listed(figures))


def verify(
    model: Model,
    data: Annotated[
        list[Path] | None,
        Option(help="Chips, or a folder of frames; repeat for both.  [default: simulated ones]"),
    ] = None,
    reference: Annotated[
        Literal["keras", "onnxruntime"] | None,
        Option(
            help="What to compare with; onnxruntime in FP32 suits a target without TensorFlow.  "
            "[default: keras, or onnxruntime for a model that came as ONNX]"
        ),
    ] = None,
    as_json: Json = False,
) -> int:
    """Measure how far every engine and precision drifts from Keras."""
    from edgeship.bundle import load_bundle
    from edgeship.evaluation.verification import default_reference, verify_on

    bundle = load_bundle(model)
    engine = reference or default_reference(bundle)
    drifts = verify_on(bundle, data or [], engine)
    if as_json:
        print_json({"reference": engine, "rows": [asdict(drift) for drift in drifts]})
    else:
        write_stdout(aligned([drift.row() for drift in drifts if not drift.skipped]))
    for reason in dict.fromkeys(drift.skipped for drift in drifts if drift.skipped):
        say(f"Not compared: {reason}")
    for drift in drifts:
        if drift.forgiven:
            say(f"Within budget: {drift.title} {drift.forgiven}.")
        if drift.fault:
            verdict = "Nothing to compare" if drift.ships == 0 else "Over budget"
            say(f"{verdict}: {drift.title} {drift.fault}.")
    return 1 if any(drift.fault for drift in drifts) else 0


def bench(
    frames: Annotated[
        list[str] | None, Argument(help="Frames to time on.  [default: a simulated one]")
    ] = None,
    model: Annotated[list[str] | None, Option(help="Repeat for several.  [default: ships]")] = None,
    batches: Annotated[
        str | None, Option(metavar="N,N,…", help="Batch sizes to sweep.  [default: each engine's]")
    ] = None,
    threads: Threads = None,
    quick: Annotated[bool, Option(help="A smaller frame and shorter timings.")] = False,
    json_file: Annotated[Path | None, Option("--json", help="A file for the rows as JSON.")] = None,
    chart: Annotated[Path | None, Option(help="A PNG, SVG or PDF file for a chart.")] = None,
) -> None:
    """Time every engine, beside Keras."""
    from edgeship.bench.table import BenchOptions, as_text, run_bench

    refuse_overwriting([json_file, chart], map(Path, frames or ()))
    for output in filter(None, (json_file, chart)):
        require_writable(output)
    if chart:
        with needs_extra("charts", "The chart"):
            from edgeship.bench.chart import ENDINGS, draw_chart
        if chart.suffix.lower() not in ENDINGS:
            raise UsageError(f"The chart's name must end in {' or '.join(ENDINGS)}.")
    sizes = parse_numbers(batches, int, "--batches") or ()
    results = run_bench(BenchOptions(model or ["ships"], frames or (), sizes, threads, quick))
    write_stdout(as_text(results))
    if json_file:
        write_file(json_file, (json.dumps(results, indent=2) + "\n").encode())
    if chart:
        write_file(chart, draw_chart(results, chart.suffix.lower()))


def doctor(
    model: Annotated[str, Option(help="The model whose known answers are checked.")] = "ships",
    as_json: Json = False,
) -> int:
    """List the engines, and why each does or does not work here."""
    from edgeship.bench.timing import machine
    from edgeship.bundle import load_bundle
    from edgeship.engines.diagnosis import auto_choice, diagnose_engines

    diagnoses = diagnose_engines(load_bundle(model))
    rows = list(map(asdict, diagnoses))
    auto = auto_choice(diagnoses)
    if as_json:
        print_json({"auto": auto, "engines": rows, "machine": machine()})
    else:
        choice = "native, and native-cuda where that pays" if auto == "native-cuda" else auto
        write_stdout(f"{aligned(rows)}\n{listed({'auto': choice, **machine()})}")
    return 0 if auto else 3


COMMANDS = (evaluate, verify, bench, doctor)
