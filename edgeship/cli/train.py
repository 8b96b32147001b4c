"""The commands `train`, `compare`, `export` and `build`."""

from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Literal

from edgeship.cli.commands import Argument, Option
from edgeship.cli.flags import LabelFlags, PixelFlags
from edgeship.console import muted_stderr, say, write_stdout
from edgeship.errors import UsageError, needs_extra
from edgeship.text_tables import aligned

Out = Annotated[Path, Option("--output", "-o", help="The folder to write.")]


@dataclass(frozen=True)
class DataFlags:
    """The flags for the training data, its split and the ImageNet weights."""

    data: Annotated[Path, Option(help="Chips (a zip, a folder or JSON), tiles, or frames.")]
    split: Annotated[
        Literal["random", "scene"] | None,
        Option(help="How to split chips.  [default: the recipe's]"),
    ] = None
    weights: Annotated[
        str | None,
        Option(help="A folder of ImageNet weights, or `random`.  [default: from Hugging Face]"),
    ] = None


def train(
    recipe: Annotated[
        str, Argument(help="A shipped recipe, such as ships or vgg16, or a TOML file.")
    ],
    flags: DataFlags,
    out: Out,
    pixels: PixelFlags,
    labels: LabelFlags,
    init: Annotated[str | None, Option(help="A detector to fine-tune, such as ships.")] = None,
    dev: Annotated[
        Path | None,
        Option(help="Labelled frames on which to choose the threshold.  [default: the val split]"),
    ] = None,
    find_lr: Annotated[
        bool, Option(help="Plot the loss against the learning rate; keep no model.")
    ] = False,
) -> None:
    """Train a model from a recipe."""
    from edgeship.run import RANGE_TEST

    with needs_extra("train,cpu", "Training"):
        from edgeship.training.recipe import load_recipe, with_split
        from edgeship.training.sources import find_sources

        chosen = with_split(load_recipe(recipe), flags.split)
        sources = find_sources(flags.data, chosen.label, pixels.options(), labels.names, dev)
        with muted_stderr():  # only now, as TensorFlow takes seconds to load
            from edgeship.training.train import find_learning_rates
            from edgeship.training.train import train as train_recipe
    if find_lr:
        sweeps = find_learning_rates(chosen, sources, out, init=init, weights=flags.weights)
        write_stdout(aligned([{"network": s.name, "suggested_rate": s.suggested} for s in sweeps]))
        say(f"The plot is {out / RANGE_TEST}.")
        return
    result = train_recipe(chosen, sources, out, init=init, weights=flags.weights)
    write_stdout(aligned(result.rows()))
    if change := result.change:
        write_stdout(aligned(change.rows()))
        say(change.verdict())
    say(f"The run is in {out}, with the threshold {result.threshold:g}; see {out / 'report.html'}.")


def compare(flags: DataFlags, out: Out) -> None:
    """Train VGG16 and Inception in three ways each, and compare them."""
    with needs_extra("train,cpu", "Training"), muted_stderr():
        from edgeship.training import comparison
        from edgeship.training.sources import find_sources
    rows, winner = comparison.compare(
        find_sources(flags.data, "ship"), out, flags.weights, flags.split
    )
    write_stdout(aligned(rows))
    say(f"{out / winner} is the best on dev data; see {out / 'report.html'}.")


@dataclass(frozen=True)
class OwnModelFlags:
    """The flags that describe a user's own classifier, which has no run to describe it."""

    scaling: Annotated[
        str | None,
        Option(
            help="What the model takes: 0..255, 0..1, -1..1, imagenet, caffe, or MEAN/DEVIATION.  "
            "[default: found from the chips]"
        ),
    ] = None
    channel_order: Annotated[
        Literal["rgb", "bgr"] | None,
        Option(help="The order of the model's bands.  [default: found from the chips]"),
    ] = None
    class_index: Annotated[
        int | None,
        Option("--class", help="The class to find, from 0.  [default: found from the chips]"),
    ] = None
    chip_px: Annotated[
        int | None,
        Option("--chip-size", help="The chips' side in pixels.  [default: the model's, or 80]"),
    ] = None
    pixel_size_m: Annotated[
        float | None, Option("--gsd", help="The size of the chips' pixels in metres.  [default: 3]")
    ] = None
    threshold: Annotated[
        float | None, Option(help="The lowest score to report.  [default: 0.5]")
    ] = None
    label: Annotated[str | None, Option(help="What the model finds.  [default: ship]")] = None


def export(
    model: Annotated[
        Path, Argument(help="A folder made by train, or a .keras, .h5 or .onnx chip classifier.")
    ],
    out: Out,
    flags: OwnModelFlags,
    data: Annotated[
        Path | None, Option(help="A classifier's labelled chips: a zip, a folder or JSON.")
    ] = None,
) -> None:
    """Turn a run or your own classifier into a bundle, checked against the original."""
    from edgeship.run import RECORD, load_run

    given = {name: value for name, value in vars(flags).items() if value is not None}
    if data and not (model / RECORD).exists():
        with needs_extra("train,cpu", "Exporting"), muted_stderr():
            from edgeship.export.importer import ImportOptions, export_model
        drifts = export_model(model, data, out, ImportOptions(**given), say)
    elif model.is_file():
        raise UsageError(f"{model} needs labelled chips to calibrate on. Give them with --data.")
    else:
        run = load_run(model)
        if data or given:
            raise UsageError(f"{model} is a run, with its own chips and settings. Give only -o.")
        if out.resolve() == model.resolve():
            raise UsageError("The bundle cannot go into the run's own folder. Choose another.")
        with needs_extra("train,cpu", "Exporting"), muted_stderr():
            from edgeship.export.exporter import export_run
        drifts = export_run(run, out, say)
    write_stdout(aligned([drift.row() for drift in drifts if not drift.skipped]))
    say(f"The bundle is in {out}.")


def build(
    model: Annotated[
        str, Argument(metavar="BUNDLE", help="A shipped model, or a bundle's folder.")
    ],
    precision: Annotated[
        list[str] | None, Option(help="int8, fp16 or fp32; repeat for several.  [default: int8]")
    ] = None,
) -> None:
    """Build TensorRT engines ahead of time, where they will run."""
    from edgeship.bundle import load_bundle
    from edgeship.engines.gpu.tensorrt_builder import build_ahead

    bundle = load_bundle(model)
    with needs_extra("tensorrt", "Building engines"):
        for path, is_new in build_ahead(bundle, precision or ["int8"]):
            write_stdout(f"{'built ' if is_new else 'cached'}  {path}\n")


COMMANDS = (train, compare, export, build)
