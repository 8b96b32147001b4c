"""A model that is held in memory and has no files, such as one in training."""

from collections.abc import Mapping
from dataclasses import dataclass

from edgeship.bundle import Bundle, Stage
from edgeship.engines.protocol import Engine


@dataclass(frozen=True)
class UnsavedModel:
    """A bundle that only describes the stages, with an open engine for each of them.

    A predictor takes one in place of a model's name. That predictor cannot be pickled.
    """

    bundle: Bundle
    engines: Mapping[Stage, Engine]
