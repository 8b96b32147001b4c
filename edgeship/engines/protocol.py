"""The interface that every engine has, and conversions between scores and logits."""

from typing import Protocol

import numpy as np

from edgeship.geometry import Floats, Pixels

Outputs = dict[str, Floats]


class Engine(Protocol):
    """One stage of a bundle, loaded and ready.

    `detail` names the library and hardware in use. `batch` is how many chips keep it busy.
    """

    name: str
    precision: str
    detail: str
    batch: int

    def run(self, images: Pixels) -> Outputs:
        """Scores one or more RGB pictures, shaped (count, height, width, 3), in any memory layout.

        Each output is (count, channels), or (count, rows, columns, channels) for a dense stage.
        The results do not share memory with the engine, and any thread may call.
        """


def sigmoid(logits: Floats) -> Floats:
    scores = np.negative(logits)
    with np.errstate(over="ignore"):
        np.exp(scores, out=scores)
    scores += 1
    return np.reciprocal(scores, out=scores)


def logit(scores: Floats, limit: float = 15.0) -> Floats:
    """Returns the inverse of `sigmoid`, clipped to ±limit."""
    with np.errstate(divide="ignore"):
        return np.asarray(np.clip(np.log(scores) - np.log1p(-scores), -limit, limit))
