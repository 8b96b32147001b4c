"""The one loop that fits every model, with its progress bar, its TensorBoard log and its history.

It feeds Keras batch by batch. `Model.fit` would put a tf.data pipeline in between, whose
autotuner can stall for minutes each time it shuts down.
"""

import time
from collections import Counter
from collections.abc import Callable, Iterator, Mapping
from itertools import islice
from pathlib import Path
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from edgeship.ahead import one_ahead
from edgeship.console import progress_bar, say

Figures = dict[str, float]
History = list[Figures]
Batches = Iterator[tuple[Any, ...]]  # inputs, targets and perhaps sample weights


def device() -> str:
    gpus = tf.config.list_physical_devices("GPU")
    details = tf.config.experimental.get_device_details(gpus[0]) if gpus else {}
    return str(details.get("device_name", "GPU" if gpus else "CPU"))


class Fitter:
    def __init__(self, name: str, logs: Path, total_epochs: int) -> None:
        self.history: History = []
        self._name, self._total_epochs = name, total_epochs
        self._log = tf.summary.create_file_writer(str(logs))

    def epoch(
        self,
        model: keras.Model,
        batches: Batches,
        steps: int,
        measure: Callable[[], Mapping[str, float]] = dict,
    ) -> Figures:
        """Train a compiled model on so many batches, then ask `measure` for more figures."""
        started, number = time.perf_counter(), len(self.history) + 1
        title = f"{self._name} {number}/{self._total_epochs}"
        totals: Counter[str] = Counter()
        with progress_bar(title) as show:
            for step, batch in enumerate(one_ahead(islice(batches, steps)), 1):
                totals.update(model.train_on_batch(*batch, return_dict=True))
                show(step / steps)
        figures = {name: float(total) / steps for name, total in totals.items()}
        figures |= measure()
        figures["seconds"] = time.perf_counter() - started
        self.history.append(figures)
        with self._log.as_default(step=number):
            for name, value in figures.items():
                tf.summary.scalar(name, value)
        self._log.flush()
        losses = ", ".join(
            f"{name} {value:.4f}" for name, value in figures.items() if "loss" in name
        )
        say(f"{title}: {losses} ({figures['seconds']:.1f} s on {device()})")
        return figures

    def until_no_better(
        self, model: keras.Model, epoch: Callable[[], Figures], watch: str, patience: int
    ) -> None:
        """Repeat `epoch` until the watched figure stalls, then go back to its best weights."""
        sign = 1 if watch.endswith("loss") else -1
        best, weights, waited = np.inf, model.get_weights(), 0
        for _ in range(self._total_epochs):
            if (figure := sign * epoch()[watch]) < best:
                best, weights, waited = figure, model.get_weights(), 0
            elif (waited := waited + 1) >= patience:
                break
        model.set_weights(weights)
