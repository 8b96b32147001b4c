"""The result of a training, and the figures that are drawn from it."""

from collections.abc import Mapping
from dataclasses import asdict, dataclass, field
from typing import Any

import keras
import numpy as np
from numpy.typing import NDArray

from edgeship.bundle import Stage
from edgeship.datasets.chips import Chips
from edgeship.datasets.splits import Split
from edgeship.engines.reference import device
from edgeship.evaluation import metrics
from edgeship.geometry import Floats
from edgeship.run import DevData
from edgeship.training.fitting.fitter import History
from edgeship.training.recipe import Recipe
from edgeship.training.trainers.fine_tuning import FineTuningChange


@dataclass(frozen=True)
class TrainingResult:
    """The trained models, with their history and their figures.

    `names`, `results` and `scores` have an entry for each part of the split, and the scores are the
    last stage's. `notes` go into run.json, and `pictures`, which are PNG files, onto the run's
    page.
    """

    recipe: Recipe
    task: str
    models: Mapping[Stage, keras.Model]
    history: History
    dev: DevData
    names: Mapping[str, NDArray[np.str_]] = field(default_factory=dict)
    results: Mapping[str, Mapping[str, Any]] = field(default_factory=dict)
    split: Split[Chips] | None = None
    scores: Mapping[str, Floats] = field(default_factory=dict)
    notes: Mapping[str, Any] = field(default_factory=dict)
    pictures: Mapping[str, bytes] = field(default_factory=dict)

    @classmethod
    def of_chips(
        cls,
        recipe: Recipe,
        task: str,
        models: Mapping[Stage, keras.Model],
        history: History,
        dev: DevData,
        split: Split[Chips],
        scores: Mapping[str, Floats],
    ) -> "TrainingResult":
        """Builds a result whose figures come from the scores of a split's chips."""
        parts = split.parts()
        threshold = list(models)[-1].threshold
        names = {name: part.names for name, part in parts.items()}
        results = {
            name: asdict(metrics.chip_metrics(part.labels, scores[name], threshold))
            for name, part in parts.items()
        }
        return cls(recipe, task, models, history, dev, names, results, split, scores)

    @property
    def threshold(self) -> float:
        return list(self.models)[-1].threshold

    @property
    def change(self) -> FineTuningChange | None:
        """The effect of fine-tuning, or None unless that was measured on held-back frames."""
        before = self.notes.get("dev_scenes_before")
        return FineTuningChange(before, self.notes["dev_scenes"]) if before else None

    def rows(self) -> list[dict[str, Any]]:
        return [{"part": name, **figures} for name, figures in self.results.items()]

    def thresholds(self) -> dict[str, float]:
        """Returns the threshold in use, and two others that the dev chips suggest."""
        if not self.split:
            return {"default": self.threshold}
        dev = (self.split.dev.labels, self.scores["dev"])
        recall = self.recipe.required_recall
        return {
            "default": self.threshold,
            "best_dev_f1": metrics.threshold_for_best_f1(*dev),
            f"dev_recall_{recall:g}": metrics.threshold_for_recall(*dev, recall),
        }

    def figures(self) -> dict[str, Any]:
        """Returns the content of metrics.json."""
        return {
            **self.results,
            "thresholds": self.thresholds(),
            "parameters": {
                stage.name: model.count_params() for stage, model in self.models.items()
            },
            "device": device(),
            "history": self.history,
            **self.notes,
        }
