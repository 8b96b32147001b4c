"""The training loop, on a model of one weight."""

from contextlib import closing

import keras
import numpy as np
import pytest

from edgeship.errors import InputError
from edgeship.training.fitting.fitter import Fitter, Learner


def fitted_weight(logs, targets):
    """Fits with early stopping, with one epoch of one step for each target."""
    model = keras.Sequential([keras.Input((1,)), keras.layers.Dense(1, use_bias=False)])
    batches = ((np.ones((1, 1)), np.full((1, 1), target)) for target in targets)
    learner = Learner("", model, "mse", "sgd", batches)
    learner.compile(0.5)  # one step at this rate brings the weight to the target
    with closing(Fitter("tiny", logs, len(targets))) as fitter:
        fitter.fit_with_early_stopping(model, lambda: fitter.epoch(learner, 1), "loss", 5)
    return model.get_weights()[0].item()


def test_training_that_diverges_at_once_stops_with_the_fix(tmp_path):
    with pytest.raises(InputError, match=r"tiny diverged in epoch 1.*learning_rate"):
        fitted_weight(tmp_path, [np.nan, 3])


def test_early_stopping_keeps_the_best_weights_from_before_a_divergence(tmp_path):
    assert fitted_weight(tmp_path, [3, np.nan, 5]) == pytest.approx(3)
