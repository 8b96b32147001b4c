"""The one loop that fits every model, with its progress bar, its TensorBoard log and its history.

It feeds Keras batch by batch. `Model.fit` would put a tf.data pipeline in between, whose
autotuner can stall for minutes each time it shuts down.
"""

import time
from collections import Counter
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import Any

import keras
import numpy as np
from tensorboard.summary import Writer

from edgeship.background import prefetch
from edgeship.console import progress_bar, say
from edgeship.engines.reference import device
from edgeship.errors import InputError
from edgeship.training.recipe import Phase

Figures = dict[str, float]
History = list[Figures]
Batches = Iterator[tuple[Any, ...]]  # inputs, targets and perhaps sample weights


class DivergenceError(InputError):
    """A training has made its weights infinite or NaN."""


@dataclass(frozen=True)
class Learner:
    """A model with its loss, its optimiser and its endless batches.

    `optimizer` is the name of a Keras optimiser, or a function that makes one from a learning rate.
    A run that fits several models in turn gives each a `name`.
    """

    name: str
    model: keras.Model
    loss: Any
    optimizer: str | Callable[[Any], keras.optimizers.Optimizer]
    batches: Batches

    def compile(self, rate: Any) -> None:
        """Gives the model a new optimiser, with this learning rate or schedule."""
        if callable(self.optimizer):
            optimizer = self.optimizer(rate)
        else:
            settings = {"class_name": self.optimizer, "config": {"learning_rate": rate}}
            optimizer = keras.optimizers.get(settings)
        self.model.compile(optimizer, self.loss)

    def steps(self, count: int, title: str) -> Iterator[Figures]:
        """Trains on `count` batches, and yields the losses of each."""
        with progress_bar(title) as show:
            for step, batch in enumerate(prefetch(islice(self.batches, count)), 1):
                self.model.reset_metrics()  # older Keras would give the mean of all batches so far
                yield self.model.train_on_batch(*batch, return_dict=True)
                show(step / count)


def cosine_with_warmup(phase: Phase[Any]) -> Any:
    """Returns a phase's learning-rate schedule: a short warm-up, then cosine decay."""
    steps = phase.rounds * phase.steps_a_round
    warm_up = steps // 25 + 1
    return keras.optimizers.schedules.CosineDecay(
        phase.learning_rate / 20,
        max(1, steps - warm_up),
        alpha=0.01,
        warmup_target=phase.learning_rate,
        warmup_steps=warm_up,
    )


class Fitter:
    """Runs the epochs of one training, and records them in `history` and for TensorBoard."""

    def __init__(self, name: str, logs: Path, total_epochs: int) -> None:
        self.history: History = []
        self._name = name
        self._total_epochs = total_epochs
        self._log = Writer(str(logs))
        self.close = self._log.close

    def epoch(
        self, learner: Learner, steps: int, measure: Callable[[], Mapping[str, float]] = dict
    ) -> Figures:
        """Trains a compiled learner for `steps`, and returns its losses and `measure`'s figures.

        Raises DivergenceError if the weights are no longer finite.
        """
        started = time.perf_counter()
        number = len(self.history) + 1
        title = f"{self._name} {number}/{self._total_epochs}"
        totals: Counter[str] = Counter()
        for losses in learner.steps(steps, title):
            totals.update(losses)
        prefix = f"{learner.name}_" if learner.name else ""
        figures = {prefix + name: float(total) / steps for name, total in totals.items()}
        figures |= measure()
        figures["seconds"] = time.perf_counter() - started
        self.history.append(figures)
        for name, value in figures.items():
            self._log.add_scalar(name, value, number)
        self._log.flush()
        shown = ", ".join(
            f"{name} {value:.4f}" for name, value in figures.items() if "loss" in name
        )
        say(f"{title}: {shown} ({figures['seconds']:.1f} s on {device()})")
        if not all(np.isfinite(weights).all() for weights in learner.model.get_weights()):
            raise DivergenceError(
                f"{self._name} diverged in epoch {number}: its weights are no longer finite. "
                "Lower the recipe's learning_rate; --find-lr suggests one."
            )
        return figures

    def fit_with_early_stopping(
        self, model: keras.Model, epoch: Callable[[], Figures], watch: str, patience: int
    ) -> None:
        """Repeats `epoch` until the watched figure stalls, then restores the best weights.

        An epoch that diverges ends the training too. That is an error only if it is the first.
        """
        sign = 1 if watch.endswith("loss") else -1
        best, weights, waited = np.inf, model.get_weights(), 0
        for _ in range(self._total_epochs):
            try:
                figure = sign * epoch()[watch]
            except DivergenceError:
                if best == np.inf:
                    raise
                break
            if figure < best:
                best, weights, waited = figure, model.get_weights(), 0
            else:
                waited += 1
                if waited >= patience:
                    break
        model.set_weights(weights)
