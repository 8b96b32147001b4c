"""What a finished training leaves in memory, and the figures drawn from it."""

from collections.abc import Mapping
from dataclasses import asdict, dataclass
from typing import Any

import keras

from edgeship.bundle import Stage
from edgeship.datasets.splits import Split
from edgeship.evaluation import metrics
from edgeship.evaluation.metrics import ChipMetrics
from edgeship.geometry import Floats
from edgeship.run import DevData
from edgeship.training.fitting import History, device
from edgeship.training.recipe import Recipe


@dataclass(frozen=True)
class Outcome:
    """`scores` are the last stage's, for each part of the split. `notes` go into run.json."""

    recipe: Recipe
    task: str
    models: Mapping[Stage, keras.Model]
    history: History
    split: Split | None
    scores: Mapping[str, Floats]
    dev: DevData
    notes: Mapping[str, Any]

    @property
    def threshold(self) -> float:
        return list(self.models)[-1].threshold

    def metrics(self) -> dict[str, ChipMetrics]:
        parts = self.split.parts() if self.split else {}
        return {
            name: metrics.chip_metrics(part.labels, self.scores[name], self.threshold)
            for name, part in parts.items()
        }

    def thresholds(self) -> dict[str, float]:
        """The one in use, and two others that the dev chips suggest."""
        if not self.split:
            return {"default": self.threshold}
        dev, recall = (self.split.dev.labels, self.scores["dev"]), self.recipe.required_recall
        return {
            "default": self.threshold,
            "best_dev_f1": metrics.threshold_for_best_f1(*dev),
            f"dev_recall_{recall:g}": metrics.threshold_for_recall(*dev, recall),
        }

    def figures(self) -> dict[str, Any]:
        """The content of metrics.json."""
        return {
            **{name: asdict(part) for name, part in self.metrics().items()},
            "thresholds": self.thresholds(),
            "parameters": {
                stage.name: model.count_params() for stage, model in self.models.items()
            },
            "device": device(),
            "history": self.history,
            **self.notes,
        }
