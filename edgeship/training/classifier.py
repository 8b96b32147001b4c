"""Training a chip classifier: on a frozen backbone's features, or from scratch."""

import hashlib
import io
from contextlib import suppress
from dataclasses import asdict
from typing import Any

import keras
import numpy as np
from numpy.typing import NDArray

from edgeship.console import track
from edgeship.datasets.painting import to_pixels
from edgeship.datasets.splits import Split
from edgeship.errors import OutputError
from edgeship.evaluation.metrics import chip_metrics
from edgeship.geometry import Floats, Pixels
from edgeship.storage import cache_folder, write_file
from edgeship.training.architectures import Classifier
from edgeship.training.fitting import Batches, Figures, Fitter
from edgeship.training.recipe import ClassifierRecipe

_MEASURED_TRAINING_CHIPS = 1000


def fit_classifier(
    classifier: Classifier, recipe: ClassifierRecipe, split: Split, fitter: Fitter
) -> dict[str, Floats]:
    """Returns the scores of each part of the split."""
    inputs = {name: _inputs(classifier, part.images) for name, part in split.parts().items()}
    x, y = inputs["train"], split.train.labels
    if recipe.imbalance == "augment":
        positives = np.repeat(split.train.images[y], 2, axis=0)
        extra = _inputs(classifier, _augmented(np.random.default_rng(recipe.seed), positives))
        x, y = np.concatenate([x, extra]), np.concatenate([y, np.ones(len(extra), bool)])
    if recipe.quarter_turns:
        turned = (np.rot90(split.train.images, turns, axes=(1, 2)) for turns in (1, 2, 3))
        x = np.concatenate([x, *(_inputs(classifier, images) for images in turned)])
        y = np.concatenate([y, np.tile(split.train.labels, 3)])
    weights = len(y) / (2 * np.bincount(y)) if recipe.imbalance == "class-weights" else np.ones(2)

    rate = keras.optimizers.schedules.InverseTimeDecay(
        recipe.learning_rate, 1, recipe.learning_rate_decay
    )
    optimizer = keras.optimizers.get(
        {"class_name": recipe.optimizer, "config": {"learning_rate": rate}}
    )
    classifier.trained.compile(optimizer, "binary_crossentropy")
    model, rng = classifier.trained, np.random.default_rng(recipe.seed)
    steps = -(-len(y) // recipe.batch)

    def batches() -> Batches:
        for part in np.array_split(rng.permutation(len(y)), steps):
            yield x[part], y[part].astype(np.float32), weights[y[part].astype(int)]

    def scores(inputs: NDArray[Any]) -> Floats:
        pieces = np.array_split(inputs, len(inputs) // 256 + 1)
        return np.concatenate([model.predict_on_batch(piece)[:, 0] for piece in pieces])

    def measure() -> Figures:
        some = np.s_[:: len(split.train) // _MEASURED_TRAINING_CHIPS + 1]
        train = asdict(chip_metrics(split.train.labels[some], scores(inputs["train"][some]), 0.5))
        dev = asdict(chip_metrics(split.dev.labels, scores(inputs["dev"]), 0.5))
        rates = ("auc", "precision", "recall")
        return {n: train[n] for n in rates} | {f"dev_{n}": dev[n] for n in ("loss", *rates)}

    def epoch() -> Figures:
        return fitter.epoch(model, batches(), steps, measure)

    fitter.until_no_better(model, epoch, recipe.stop_on, recipe.patience)
    return {part: scores(values) for part, values in inputs.items()}


def _augmented(rng: np.random.Generator, images: Pixels) -> Pixels:
    """Flips, contrast and brightness; one time in five, each colour gets its own factors."""
    changed = []
    for image in images:
        image = image[:: rng.choice([1, -1]), :: rng.choice([1, -1])]
        contrast = rng.uniform(0.75, 1.5, 3 if rng.random() < 0.2 else 1)
        brightness = rng.uniform(0.8, 1.2, 3 if rng.random() < 0.2 else 1)
        changed.append(to_pixels((127 + contrast * (image - 127.0)) * brightness))
    return np.stack(changed)


def _inputs(classifier: Classifier, images: Pixels) -> NDArray[Any]:
    """A frozen backbone's features are computed once, and kept under a hash of their sources."""
    backbone = classifier.backbone
    if backbone is None:
        return images
    digest = hashlib.sha256(str(images.shape).encode())
    for array in (images, *backbone.get_weights()):
        digest.update(np.ascontiguousarray(array).data)
    path = cache_folder("features") / f"{digest.hexdigest()}.npy"
    with suppress(OSError, ValueError, EOFError):
        return np.asarray(np.load(path))
    starts = track(range(0, len(images), 64), "Computing features")
    features = np.concatenate([backbone.predict_on_batch(images[i : i + 64]) for i in starts])
    with (
        suppress(OutputError),
        io.BytesIO() as file,
    ):  # a cache that cannot be written only costs time
        np.save(file, features)
        write_file(path, file.getvalue())
    return features
