"""Finding a model's input scaling and class, by trying each on labelled chips.

A wrong scaling often ranks the chips nearly as well as the right one, and only its scores are off.
So they are compared by log loss, and not by AUC.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from edgeship.engines.protocol import logit, sigmoid
from edgeship.errors import InputError
from edgeship.evaluation.metrics import Labels, chip_metrics
from edgeship.export.conventions import OutputSpec, Scaling
from edgeship.geometry import Floats, Pixels

# More chips are tried only on the scalings that fewer could not tell apart.
_CHIPS_BY_ROUND = (128, 512, 2048)
# A loss is clearly lower if it is so by this many standard errors, and by this much.
_STANDARD_ERRORS, _LOSS_GAP = 2.5, 0.02
_LEAST_LIKELIHOOD = 1e-3  # or one wrong label could decide
_LEAST_ACCURACY = 0.7
_LOGIT_GAINS = (1, 1.5, 2, 3)

RunModel = Callable[[Pixels, Scaling], Floats]
"""A function that returns the model's outputs for chips, with a row for each chip."""


@dataclass(frozen=True)
class ScalingTrial:
    """A model's scores on some of the chips, with one scaling and one class."""

    scaling: Scaling
    output: OutputSpec
    labels: Labels
    scores: Floats

    @property
    def losses(self) -> Floats:
        """The log loss of each chip, weighted so that both classes count the same."""
        likelihoods = np.where(self.labels, self.scores, 1 - self.scores)
        share = np.where(self.labels, self.labels.mean(), 1 - self.labels.mean())
        return np.asarray(-np.log(likelihoods.clip(_LEAST_LIKELIHOOD, 1)) / (2 * share))

    @property
    def loss(self) -> float:
        return float(self.losses.mean())

    @property
    def sharpened_loss(self) -> float:
        """The lowest loss with the logits scaled up, so that underconfidence costs nothing."""
        logits = logit(self.scores)
        return min(replace(self, scores=sigmoid(gain * logits)).loss for gain in _LOGIT_GAINS)

    @property
    def accuracy(self) -> float:
        return chip_metrics(self.labels, self.scores, 0.5).balanced_accuracy

    @property
    def fits(self) -> bool:
        """Whether the scores tell the classes apart at all."""
        return self.accuracy >= _LEAST_ACCURACY

    @property
    def summary(self) -> str:
        return (
            f"{self.scaling.title} gets {self.accuracy:.1%} right, with a loss of {self.loss:.2f}"
        )

    def beats(self, other: "ScalingTrial") -> bool:
        """Whether this trial's loss is clearly lower than the other's.

        Being more confident is not enough, since too much contrast makes a model confident too.
        """
        if other.sharpened_loss - self.sharpened_loss < _LOSS_GAP / 2:
            return False
        gaps = other.losses - self.losses
        return bool(
            gaps.mean() > max(_LOSS_GAP, _STANDARD_ERRORS * gaps.std() / np.sqrt(len(gaps)))
        )


class ScalingSearch:
    """Tries scalings and classes of a model on chips of both classes, given in random order."""

    def __init__(
        self,
        path: Path,
        run: RunModel,
        outputs: Sequence[OutputSpec],
        images: Pixels,
        labels: Labels,
    ) -> None:
        self._path, self._run, self._outputs = path, run, outputs
        # The classes take turns, so that the first few chips hold enough of the rarer one.
        turns = np.where(labels, np.cumsum(labels), np.cumsum(~labels))
        order = np.argsort(turns, kind="stable")[: _CHIPS_BY_ROUND[-1]]
        self._images, self._labels = images[order], labels[order]
        self._results: dict[Scaling, Floats] = {}

    def best(self, scalings: Sequence[Scaling], either_order: bool) -> ScalingTrial:
        """Returns the trial that fits clearly best. Raises `InputError` if none does.

        With `either_order`, bands in the unusual order are taken where they fit clearly better.
        """
        if either_order:
            scalings = list(map(self._in_better_order, scalings))
        best, *rivals = self._unbeaten(scalings)
        if len(scalings) * len(self._outputs) == 1:
            return best
        if not best.fits:
            raise InputError(
                f"{self._path} does not tell these chips apart in any way that was tried: at best, "
                f"{best.summary}. Check the chips' labels, or give --scaling and --class."
            )
        if rivals:
            flags = " or ".join(f"--scaling {trial.scaling.name}" for trial in (best, *rivals))
            more = ", or more chips" if len(best.labels) < _CHIPS_BY_ROUND[-1] else ""
            raise InputError(
                f"The input scaling of {self._path} is unclear from {len(best.labels)} chips: "
                f"{'; '.join(trial.summary for trial in (best, *rivals))}. Give the one that it "
                f"was trained with, as {flags}{more}."
            )
        for other in self._try_classes(best.scaling, len(best.labels))[1:]:
            if not best.beats(other):
                first, second = best.output.class_index, other.output.class_index
                raise InputError(
                    f"Classes {first} and {second} of {self._path} fit the chips alike. Give the "
                    f"one to find, such as --class {first}."
                )
        return best

    def _in_better_order(self, scaling: Scaling) -> Scaling:
        usual, other = (
            self._try_classes(each, _CHIPS_BY_ROUND[0])[0]
            for each in (scaling, scaling.reordered())
        )
        return other.scaling if other.fits and other.beats(usual) else scaling

    def _unbeaten(self, scalings: Sequence[Scaling]) -> list[ScalingTrial]:
        """Returns the best trial, followed by those that are not clearly worse."""
        for count in _CHIPS_BY_ROUND:
            trials = [self._try_classes(scaling, count)[0] for scaling in scalings]
            best, *others = sorted(trials, key=lambda trial: trial.loss)
            unbeaten = [best, *(other for other in others if not best.beats(other))]
            scalings = [trial.scaling for trial in unbeaten]
            if len(unbeaten) == 1:
                break
        return unbeaten

    def _try_classes(self, scaling: Scaling, count: int) -> list[ScalingTrial]:
        """Returns a trial of each class on the first `count` chips, the best first."""
        known = self._results.get(scaling)
        done = 0 if known is None else len(known)
        new = self._images[done:count]
        if len(new):
            outputs = self._run(new, scaling)
            self._results[scaling] = outputs if known is None else np.concatenate([known, outputs])
        outputs, labels = self._results[scaling][:count], self._labels[:count]
        trials = [
            ScalingTrial(
                scaling, output, labels, np.nan_to_num(output.scores(outputs), nan=0.5)[:, 0]
            )
            for output in self._outputs
        ]
        return sorted(trials, key=lambda trial: trial.loss)
