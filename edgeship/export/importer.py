"""A user's own chip classifier becomes a bundle, with the help of their labelled chips."""

from collections.abc import Callable
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any

import keras
import numpy as np
from keras import ops

from edgeship.bundle import Stage, bundle_entries, file_sha256
from edgeship.datasets.chips import Chips, load_chips
from edgeship.errors import InputError, UsageError
from edgeship.evaluation.parity import Drift
from edgeship.export import editing, fusing
from edgeship.export.conventions import SCALINGS, Activation, Output, Scaling, parse_scaling
from edgeship.export.draft import Draft, most_calibration_pictures
from edgeship.export.originals import Input, KerasOriginal, Original, load_original, reporting
from edgeship.export.rounding import in_batches
from edgeship.export.trials import Trial, Trials
from edgeship.geometry import Floats, Pixels
from edgeship.preprocessing import Preprocessing
from edgeship.scan.pipeline import screener_owner
from edgeship.storage import replacing_folder

_USUAL_CHIP_PX, _FEWEST_OF_A_CLASS, _MOST_CHECKED = 80, 10, 1000


@dataclass(frozen=True)
class Choices:
    """What the user says of the model. What is None is found from the model and the chips."""

    scaling: str | None = None
    channel_order: str | None = None
    class_index: int | None = None
    chip_px: int | None = None
    pixel_size_m: float = 3.0
    threshold: float = 0.5
    label: str = "ship"


def export_model(
    path: Path, data: Path, out: Path, choices: Choices, log: Callable[[str], None] = lambda _: None
) -> list[Drift]:
    """Returns each engine's drift from the original, on chips that it was not calibrated on."""
    original = load_original(path)
    takes, scalings = original.input, _scalings(original, choices)
    chip_px = takes.size_px or _USUAL_CHIP_PX if choices.chip_px is None else choices.chip_px
    try:
        stage = Stage("verifier", chip_px, ("score",), choices.threshold)
        preprocessing = Preprocessing(choices.pixel_size_m)
    except ValueError as error:
        raise UsageError(f"{path} cannot be exported so: {error}.") from error
    chips = _shuffled_chips(data, chip_px, choices.label)
    images, labels = np.asarray(chips.images), chips.labels
    calibrated = min(len(chips) // 2, most_calibration_pictures(chip_px))
    checked = slice(calibrated, calibrated + _MOST_CHECKED)

    with replacing_folder(out, bundle_entries) as folder:
        if takes.size_px not in (None, chip_px):
            log(f"Chips of {chip_px} px are resized to the {takes.size_px} px that it takes")
        graph = original.graph(takes.size_px or chip_px)
        activation, _ = fusing.last_activation(graph.graph)
        outputs = _outputs(original, activation, images[:32], scalings, choices.class_index)
        either_order = choices.channel_order is None and takes.dtype != "uint8"
        trials = Trials(path, lambda *given: _run(original, *given), outputs, images, labels)
        found = trials.best(scalings, either_order)
        log(
            f"{path.name} takes {found.scaling.title}, and a {choices.label} is "
            f"{found.output.title}: that gets {found.accuracy:.1%} of {len(found.labels)} chips "
            "right, with both classes counting alike"
        )
        if not found.fits:
            log("That is too few to find anything with. Check --scaling, --class and the labels")
        elif len(scalings) > 1:
            log(
                "That is the best of the usual scalings. Give any other as --scaling MEAN/DEVIATION"
            )

        record = {
            "imported": {"file": path.name, "sha256": file_sha256(path)},
            "scaling": asdict(found.scaling),
            "output": asdict(found.output),
            "chips": {"calibrated": calibrated, "checked": len(labels[checked])},
        }
        model = ("classify", choices.label, preprocessing, [stage], record)
        draft = Draft(folder, *model, images[:calibrated], log)
        log(f"Converting it, and calibrating on {calibrated} chips")
        with reporting(path, "converted"):
            fp32 = fusing.fused(graph, takes, found.scaling, found.output, chip_px)
            editing.session(fp32).run(None, {"image": images[:3]})
            draft.write_graphs(stage, fp32)
        if isinstance(original, KerasOriginal):
            _keras_stage(original, found, chip_px).save(folder / f"{stage.name}.keras")

        log(f"Checking against the original on {len(labels[checked])} other chips")
        scores = found.output.scores(_run(original, images[checked], found.scaling))
        reference = {"score": np.asarray(scores)}
        drifts = draft.hold_to_budgets(stage, reference, images[checked], labels[checked])
        owner = screener_owner(draft.finish(out, drifts))
    windows = f"the windows that the screener of {owner.name} picks" if owner else "every window"
    log(
        f"In frames brought to {choices.pixel_size_m:g} m a pixel (--gsd), it will score "
        f"{windows}, and report those from {choices.threshold:g} (--threshold)"
    )
    return drifts


def _scalings(original: Original, choices: Choices) -> list[Scaling]:
    """Those to try. A model that takes bytes does any scaling itself."""
    scalings = [parse_scaling(choices.scaling)] if choices.scaling else list(SCALINGS)
    if original.input.dtype == "uint8":
        if scalings[0] != SCALINGS[0]:
            raise UsageError(f"{original.path} takes pixels as bytes. Leave out --scaling.")
        scalings = scalings[:1]
    if choices.channel_order:
        return [replace(each, bgr=choices.channel_order == "bgr") for each in scalings]
    return scalings


def _shuffled_chips(data: Path, chip_px: int, label: str) -> Chips:
    try:
        chips = load_chips(data, chip_px, label)
    except InputError as error:
        if f"{chip_px}×{chip_px}" not in str(error):
            raise
        raise InputError(
            f"{error} If the model was trained on chips of that size, give it as --chip-size."
        ) from error
    positives = int(chips.labels.sum())
    if min(positives, len(chips) - positives) < _FEWEST_OF_A_CLASS:
        raise InputError(
            f"{data} has {positives} {label} chips and {len(chips) - positives} others. Give at "
            f"least {_FEWEST_OF_A_CLASS} of each, and some hundreds for a drift that means much."
        )
    # Each class is spread evenly, so that any stretch of the chips has its share of both.
    chips = chips[np.random.default_rng(0).permutation(len(chips))]
    labels = chips.labels
    places = np.where(labels, np.cumsum(labels) / positives, np.cumsum(~labels) / (~labels).sum())
    return chips[np.argsort(places, kind="stable")]


def _outputs(
    original: Original,
    activation: Activation | None,
    images: Pixels,
    scalings: list[Scaling],
    class_index: int | None,
) -> list[Output]:
    """The classes to try. Bare outputs are logits, unless no input takes them out of 0 to 1."""
    probes = scalings[:1] if activation or original.input.dtype == "uint8" else SCALINGS
    values = np.concatenate([_run(original, images, scaling) for scaling in probes])
    are_bounded, width = ((values >= 0) & (values <= 1)).all(), values.shape[1]
    activation = activation or ("probabilities" if are_bounded else "logits")
    classes = range(max(2, width))
    if class_index is not None and class_index not in classes:
        raise UsageError(f"{original.path} has no class {class_index}. Give 0 to {classes[-1]}.")
    return [Output(activation, width, n) for n in classes if class_index in (None, n)]


def _prepared(images: Any, scaling: Scaling, takes: Input) -> Any:
    """Chips, or a Keras tensor of them, as the original takes them."""
    values = scaling.apply(images)
    if takes.size_px not in (None, images.shape[1]):
        values = ops.image.resize(values, (takes.size_px,) * 2, data_format="channels_last")
    if takes.channels_first:
        values = ops.transpose(values, (0, 3, 1, 2))
    return ops.cast(values, takes.dtype)


def _run(original: Original, images: Pixels, scaling: Scaling) -> Floats:
    with reporting(original.path, f"run on chips of {images.shape[1]} pixels"):
        parts = [
            original.run(np.asarray(_prepared(batch, scaling, original.input)))
            for batch in in_batches(images)
        ]
        return np.concatenate(parts).reshape(len(images), -1)


def _keras_stage(original: KerasOriginal, found: Trial, chip_px: int) -> keras.Model:
    """The original with its scaling and class, as the reference for `verify` and `bench`."""
    image = keras.Input((chip_px, chip_px, 3), dtype="uint8", name="image")
    original.model.name = "original"
    (outputs,) = keras.tree.flatten(original.model(_prepared(image, found.scaling, original.input)))
    return keras.Model(image, {"score": found.output.scores(outputs)})
