"""What fine-tuning keeps of the model that it starts from, and how the two compare."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from edgeship.console import say
from edgeship.evaluation.scoring import LENGTH_CLASSES
from edgeship.preprocessing import MOST_ENLARGEMENT, Preprocessing
from edgeship.training.recipe import CascadeRecipe

SceneFigures = Mapping[str, Any]  # as `SceneScore.summary` gives them


def at_scale_of(start: Preprocessing, recipe: CascadeRecipe) -> CascadeRecipe:
    """Returns the recipe with its frames brought to the scale and tone that the networks know.

    A chip of finer pixels would no longer hold a large ship, and a few minutes of training do not
    teach another scale.
    """
    enlargement = min(recipe.pixel_size_m / start.scanned_m, MOST_ENLARGEMENT)
    kept = recipe.model_copy(update={"enlargement": enlargement, "tone": start.tone})
    if kept.preprocessing != recipe.preprocessing:
        say(
            f"Frames of {recipe.pixel_size_m:g} m are resampled to "
            f"{kept.preprocessing.scanned_m:g} m and get the {start.tone} tone, as the model that "
            "is fine-tuned knows them."
        )
    return kept


@dataclass(frozen=True)
class FineTuningChange:
    """The figures of a model before and after fine-tuning, on frames that it did not learn from.

    `before` also has `f1_retuned`, at a threshold that was chosen as that of `after` was.
    """

    before: SceneFigures
    after: SceneFigures

    def rows(self) -> list[dict[str, Any]]:
        lengths = [name for name in LENGTH_CLASSES if name in self.before["recall_by_length"]]
        return [
            {
                "model": name,
                **{key: figures[key] for key in ("threshold", "f1", "precision", "recall")},
                "false_alarms": figures["false_alarms"],
                **{length: _found_of_all(figures, length) for length in lengths},
            }
            for name, figures in (("before", self.before), ("after", self.after))
        ]

    def verdict(self) -> str:
        """Returns sentences that say whether the model got better, and where it got worse."""
        before, after = self.before, self.after
        frames = f"{after['frames']} held-back frame{'' if after['frames'] == 1 else 's'}"
        change = f"from {before['f1']:.3f} to {after['f1']:.3f} on the {frames}"
        if after["f1"] < before["f1"]:
            sentences = [f"Fine-tuning made the model worse: F1 fell {change}."]
        elif after["f1"] > before["f1"]:
            sentences = [f"F1 rose {change}."]
        else:
            sentences = [f"F1 stayed at {after['f1']:.3f} on the {frames}."]
        if (retuned := before.get("f1_retuned", 0)) > before["f1"]:
            sentences.append(
                f"Choosing its threshold again, with no training, gives {retuned:.3f}."
            )
        sentences += [
            f"It got worse for ships of {length}: it finds {_found_of_all(after, length)}, against "
            f"{counts['found']} before."
            for length, counts in before["recall_by_length"].items()
            if after["recall_by_length"][length]["found"] < counts["found"]
        ]
        if after["f1"] < before["f1"]:
            sentences.append("Keep the earlier model, or check the labels and add more frames.")
        return " ".join(sentences)


def _found_of_all(figures: SceneFigures, length: str) -> str:
    counts = figures["recall_by_length"][length]
    return f"{counts['found']} of {counts['ships']}"
