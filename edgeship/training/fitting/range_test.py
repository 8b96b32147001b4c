"""The learning-rate range test: the loss of one short run in which the rate keeps growing."""

from dataclasses import dataclass

import keras
import numpy as np

from edgeship.geometry import Floats
from edgeship.training.fitting.fitter import Learner

_LOWEST = 1e-7
_HIGHEST = 1.0
_STEPS = 140
_SMOOTHING = 0.9
_DIVERGED = 4.0


@dataclass(frozen=True)
class Sweep:
    """The smoothed loss of one network at each learning rate of a range test."""

    name: str
    rates: Floats
    losses: Floats

    @property
    def suggested(self) -> float:
        """A tenth of the rate at the lowest loss, beyond which training diverges."""
        return float(self.rates[np.nanargmin(self.losses)] / 10)


def sweep(learner: Learner, name: str) -> Sweep:
    """Trains with a growing learning rate until the loss diverges, and returns the curve."""
    rates = np.geomspace(_LOWEST, _HIGHEST, _STEPS)
    learner.compile(keras.optimizers.schedules.ExponentialDecay(_LOWEST, 1, rates[1] / rates[0]))
    losses = list[float]()
    average = 0.0
    for step, figures in enumerate(learner.steps(_STEPS, f"Sweeping {name}"), 1):
        average = _SMOOTHING * average + (1 - _SMOOTHING) * float(figures["loss"])
        losses.append(average / (1 - _SMOOTHING**step))
        # The first few averages rest on too few batches to be compared with.
        if step > 20 and not losses[-1] < _DIVERGED * min(losses[10:]):
            break
    return Sweep(name, rates[10 : len(losses)], np.array(losses[10:]))
