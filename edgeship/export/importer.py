"""Exporting a user's own chip classifier as a bundle, with the help of their labelled chips."""

from collections.abc import Callable
from dataclasses import asdict, dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

import keras
import numpy as np
from keras import ops

from edgeship.bundle import Stage, bundle_entries, file_sha256
from edgeship.datasets.chips import Chips, load_chips
from edgeship.errors import InputError, UsageError
from edgeship.evaluation.parity import Drift
from edgeship.export import fusing, graph_surgery
from edgeship.export.builder import BundleBuilder
from edgeship.export.calibration import in_batches, most_calibration_pictures
from edgeship.export.conventions import SCALINGS, Activation, OutputSpec, Scaling, parse_scaling
from edgeship.export.scaling_search import ScalingSearch, ScalingTrial
from edgeship.export.user_models import (
    InputSpec,
    KerasUserModel,
    UserModel,
    as_input_error,
    load_user_model,
)
from edgeship.geometry import Floats, Pixels
from edgeship.preprocessing import Preprocessing
from edgeship.scan.pipeline import screener_owner
from edgeship.storage import replacing_folder

_USUAL_CHIP_PX, _FEWEST_OF_A_CLASS, _MOST_CHECKED = 80, 10, 1000


@dataclass(frozen=True)
class ImportOptions:
    """What the user says about the model. What is None is found from the model and the chips."""

    scaling: str | None = None
    channel_order: str | None = None
    class_index: int | None = None
    chip_px: int | None = None
    pixel_size_m: float = 3.0
    threshold: float = 0.5
    label: str = "ship"


def export_model(
    path: Path,
    data: Path,
    out: Path,
    options: ImportOptions,
    log: Callable[[str], None] = lambda _: None,
) -> list[Drift]:
    """Writes the bundle of the classifier at `path` to `out`.

    Returns each engine's drift from the user's model, on chips that it was not calibrated on.
    """
    user_model = load_user_model(path)
    input_spec = user_model.input_spec
    scalings = _scalings_to_try(user_model, options)
    chip_px = options.chip_px
    if chip_px is None:
        chip_px = input_spec.size_px or _USUAL_CHIP_PX
    try:
        stage = Stage("verifier", chip_px, ("score",), options.threshold)
        preprocessing = Preprocessing(options.pixel_size_m)
    except ValueError as error:
        raise UsageError(f"{path} cannot be exported so: {error}.") from error
    chips = _shuffled_chips(data, chip_px, options.label)
    images, labels = np.asarray(chips.images), chips.labels
    calibration_count = min(len(chips) // 2, most_calibration_pictures(chip_px))
    checked = slice(calibration_count, calibration_count + _MOST_CHECKED)

    with replacing_folder(out, bundle_entries) as folder:
        if input_spec.size_px not in (None, chip_px):
            log(f"Chips of {chip_px} px are resized to the {input_spec.size_px} px that it takes")
        graph = user_model.graph(input_spec.size_px or chip_px)
        activation, _ = fusing.last_activation(graph.graph)
        outputs = _outputs_to_try(
            user_model, activation, images[:32], scalings, options.class_index
        )
        either_order = options.channel_order is None and input_spec.dtype != "uint8"
        search = ScalingSearch(path, partial(_run, user_model), outputs, images, labels)
        best = search.best(scalings, either_order)
        log(
            f"{path.name} takes {best.scaling.title}, and a {options.label} is "
            f"{best.output.title}: that gets {best.accuracy:.1%} of {len(best.labels)} chips "
            "right, with both classes counting alike"
        )
        if not best.fits:
            log("That is too few to find anything with. Check --scaling, --class and the labels")
        elif len(scalings) > 1:
            log(
                "That is the best of the usual scalings. Give any other as --scaling MEAN/DEVIATION"
            )

        record = {
            "imported": {"file": path.name, "sha256": file_sha256(path)},
            "scaling": asdict(best.scaling),
            "output": asdict(best.output),
            "chips": {"calibrated": calibration_count, "checked": len(labels[checked])},
        }
        pictures = images[:calibration_count]
        builder = BundleBuilder(
            folder, "classify", options.label, preprocessing, [stage], record, pictures, log
        )
        log(f"Converting it, and calibrating on {calibration_count} chips")
        with as_input_error(path, "converted"):
            fp32 = fusing.fuse(graph, input_spec, best.scaling, best.output, chip_px)
            graph_surgery.session(fp32).run(None, {"image": images[:3]})
            builder.write_graphs(stage, fp32)
        if isinstance(user_model, KerasUserModel):
            _keras_stage(user_model, best, chip_px).save(folder / f"{stage.name}.keras")

        log(f"Checking against the original on {len(labels[checked])} other chips")
        scores = best.output.scores(_run(user_model, images[checked], best.scaling))
        reference = {"score": np.asarray(scores)}
        drifts = builder.enforce_budgets(stage, reference, images[checked], labels[checked])
        owner = screener_owner(builder.finish(out, drifts))
    windows = f"the windows that the screener of {owner.name} picks" if owner else "every window"
    log(
        f"In frames brought to {options.pixel_size_m:g} m a pixel (--gsd), it will score "
        f"{windows}, and report those from {options.threshold:g} (--threshold)"
    )
    return drifts


def _scalings_to_try(user_model: UserModel, options: ImportOptions) -> list[Scaling]:
    """Lists the scalings to try. A model that takes bytes does any scaling itself."""
    scalings = [parse_scaling(options.scaling)] if options.scaling else list(SCALINGS)
    if user_model.input_spec.dtype == "uint8":
        if scalings[0] != SCALINGS[0]:
            raise UsageError(f"{user_model.path} takes pixels as bytes. Leave out --scaling.")
        scalings = scalings[:1]
    if options.channel_order:
        return [replace(each, bgr=options.channel_order == "bgr") for each in scalings]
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


def _outputs_to_try(
    user_model: UserModel,
    activation: Activation | None,
    images: Pixels,
    scalings: list[Scaling],
    class_index: int | None,
) -> list[OutputSpec]:
    """Lists the classes to try. Bare outputs are logits, unless they always lie in 0 to 1."""
    probes = scalings[:1] if activation or user_model.input_spec.dtype == "uint8" else SCALINGS
    values = np.concatenate([_run(user_model, images, scaling) for scaling in probes])
    width = values.shape[1]
    if activation is None:
        are_bounded = ((values >= 0) & (values <= 1)).all()
        activation = "probabilities" if are_bounded else "logits"
    classes = range(max(2, width))
    if class_index is not None and class_index not in classes:
        raise UsageError(f"{user_model.path} has no class {class_index}. Give 0 to {classes[-1]}.")
    return [OutputSpec(activation, width, n) for n in classes if class_index in (None, n)]


def _preprocess(images: Any, scaling: Scaling, input_spec: InputSpec) -> Any:
    """Returns chips, or a Keras tensor of them, in the form that the user's model takes."""
    values = scaling.apply(images)
    if input_spec.size_px not in (None, images.shape[1]):
        values = ops.image.resize(values, (input_spec.size_px,) * 2, data_format="channels_last")
    if input_spec.channels_first:
        values = ops.transpose(values, (0, 3, 1, 2))
    return ops.cast(values, input_spec.dtype)


def _run(user_model: UserModel, images: Pixels, scaling: Scaling) -> Floats:
    with as_input_error(user_model.path, f"run on chips of {images.shape[1]} pixels"):
        parts = [
            user_model.run(np.asarray(_preprocess(batch, scaling, user_model.input_spec)))
            for batch in in_batches(images)
        ]
        return np.concatenate(parts).reshape(len(images), -1)


def _keras_stage(user_model: KerasUserModel, best: ScalingTrial, chip_px: int) -> keras.Model:
    """Returns the user's model with its scaling and class, for `verify` and `bench`."""
    image = keras.Input((chip_px, chip_px, 3), dtype="uint8", name="image")
    user_model.model.name = "original"
    (outputs,) = keras.tree.flatten(
        user_model.model(_preprocess(image, best.scaling, user_model.input_spec))
    )
    return keras.Model(image, {"score": best.output.scores(outputs)})
