"""Training a chip classifier: on a frozen backbone's features, or from scratch."""

import hashlib
import io
import math
from contextlib import suppress
from dataclasses import asdict, replace
from typing import Any

import keras
import numpy as np

from edgeship.bundle import Stage
from edgeship.console import track
from edgeship.datasets.chips import Chips, Images, LazyTileChips
from edgeship.datasets.painting import to_pixels
from edgeship.datasets.splits import Split
from edgeship.errors import InputError, OutputError
from edgeship.evaluation.metrics import Labels, chip_metrics
from edgeship.geometry import Floats, Pixels
from edgeship.run import DevData
from edgeship.storage import cache_folder, write_file
from edgeship.training.fitting.fitter import Batches, Figures, Fitter, Learner
from edgeship.training.networks.architectures import Classifier, activation_maps, build_classifier
from edgeship.training.networks.backbones import RANDOM
from edgeship.training.pages import plots
from edgeship.training.recipe import ClassifierRecipe
from edgeship.training.result import TrainingResult

_MEASURED_TRAINING_CHIPS = 1000
_MOST_DEV_PX = 50_000_000
_BATCH_PX = 256 * 80 * 80
_SHOWN_MAPS = 12


class ClassifierTrainer:
    """The trainer of a chip classifier."""

    def __init__(self, recipe: ClassifierRecipe, split: Split[Chips], weights: str | None) -> None:
        self._recipe = recipe
        self._split = split
        self.epochs = recipe.epochs
        self._notes = {"backbone_weights": "random"} if weights == RANDOM else {}
        self._classifier = classifier = build_classifier(recipe, weights)
        if recipe.flips and classifier.backbone:
            raise InputError(f"In {recipe.name}, flips cannot go with a frozen backbone.")
        copies = classifier.backbone or recipe.quarter_turns or recipe.imbalance == "augment"
        if copies and isinstance(split.train.images, LazyTileChips):
            raise InputError(
                f"{recipe.name} would hold every tile in memory. On tiles, use flips and class "
                "weights, and no backbone, quarter turns or augmentation."
            )
        self._inputs = {name: _inputs(classifier, p.images) for name, p in split.parts().items()}
        self._x, self._y = self._examples()
        self._steps = math.ceil(len(self._y) / recipe.batch)

    def learners(self) -> list[Learner]:
        model = self._classifier.trainable_part
        optimizer = self._recipe.optimizer
        return [Learner("", model, "binary_crossentropy", optimizer, self._batches())]

    def run(self, fitter: Fitter) -> TrainingResult:
        recipe = self._recipe
        split = self._split
        (learner,) = self.learners()
        decay = (recipe.learning_rate, 1, recipe.learning_rate_decay)
        learner.compile(keras.optimizers.schedules.InverseTimeDecay(*decay))
        fitter.fit_with_early_stopping(
            learner.model,
            lambda: fitter.epoch(learner, self._steps, self._measure),
            recipe.stop_on,
            recipe.patience,
        )
        scores = {part: self._scores(inputs) for part, inputs in self._inputs.items()}
        some = split.dev[:: len(split.dev) * recipe.chip_px**2 // _MOST_DEV_PX + 1]
        images = np.asarray(some.images)
        models = {Stage("verifier", recipe.chip_px, ("score",), 0.5): self._classifier.fused()}
        dev = DevData(images, some.labels, extras=images[:0])
        pictures = {}
        if recipe.global_pooling:
            shown = images[dev.labels][:_SHOWN_MAPS]
            maps = activation_maps(learner.model, shown)
            pictures["class activation maps"] = plots.activation_sheet(shown, maps)
        result = TrainingResult.of_chips(
            recipe, "classify", models, fitter.history, dev, split, scores
        )
        return replace(result, notes=self._notes, pictures=pictures)

    def _examples(self) -> tuple[Any, Labels]:
        """Returns the inputs and labels of the training chips, and of the recipe's copies."""
        recipe = self._recipe
        train = self._split.train
        copies = []
        if recipe.imbalance == "augment":
            positives = np.repeat(train.images[train.labels], 2, axis=0)
            augmented = _augmented(np.random.default_rng(recipe.seed), positives)
            copies.append((augmented, np.ones(len(augmented), bool)))
        if recipe.quarter_turns:
            copies += [(np.rot90(train.images, n, axes=(1, 2)), train.labels) for n in (1, 2, 3)]
        if not copies:
            return self._inputs["train"], train.labels
        x = [self._inputs["train"], *(_inputs(self._classifier, images) for images, _ in copies)]
        return np.concatenate(x), np.concatenate([train.labels, *(y for _, y in copies)])

    def _batches(self) -> Batches:
        recipe = self._recipe
        y = self._y
        rng = np.random.default_rng(self._recipe.seed)
        weights = len(y) / (2 * np.bincount(y))
        weights = weights if recipe.imbalance == "class-weights" else np.ones(2)
        while True:
            for part in np.array_split(rng.permutation(len(y)), self._steps):
                x = np.asarray(self._x[part])
                if recipe.flips:
                    x = np.stack([_flipped(rng, image) for image in x])
                yield x, y[part].astype(np.float32), weights[y[part].astype(int)]

    def _scores(self, inputs: Any) -> Floats:
        model = self._classifier.trainable_part
        step = _BATCH_PX // self._recipe.chip_px**2 + 1
        parts = (np.asarray(inputs[start : start + step]) for start in range(0, len(inputs), step))
        return np.concatenate([model.predict_on_batch(part)[:, 0] for part in parts])

    def _measure(self) -> Figures:
        train, dev = self._split.train, self._split.dev
        some = np.s_[:: len(train) // _MEASURED_TRAINING_CHIPS + 1]
        seen = chip_metrics(train.labels[some], self._scores(self._inputs["train"][some]), 0.5)
        unseen = asdict(chip_metrics(dev.labels, self._scores(self._inputs["dev"]), 0.5))
        rates = ("auc", "precision", "recall")
        figures = {name: getattr(seen, name) for name in rates}
        return figures | {f"dev_{name}": unseen[name] for name in ("loss", *rates)}


def _flipped(rng: np.random.Generator, image: Pixels) -> Pixels:
    return image[:: rng.choice([1, -1]), :: rng.choice([1, -1])]


def _augmented(rng: np.random.Generator, images: Pixels) -> Pixels:
    """Varies flips, contrast and brightness. One time in five, each colour has its own factor."""
    changed = []
    for image in images:
        image = _flipped(rng, image)
        contrast = rng.uniform(0.75, 1.5, 3 if rng.random() < 0.2 else 1)
        brightness = rng.uniform(0.8, 1.2, 3 if rng.random() < 0.2 else 1)
        changed.append(to_pixels((127 + contrast * (image - 127.0)) * brightness))
    return np.stack(changed)


def _inputs(classifier: Classifier, images: Images) -> Any:
    """Returns what the trained part takes: the images, or a frozen backbone's features.

    Features are computed once, and cached under a hash of the images and the weights.
    """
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
    # A cache that cannot be written only costs time.
    with suppress(OutputError), io.BytesIO() as file:
        np.save(file, features)
        write_file(path, file.getvalue())
    return features
