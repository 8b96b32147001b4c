"""Recipes: TOML files that say what to train and how. docs/training.md lists their keys."""

import tomllib
from pathlib import Path
from typing import Annotated, Literal, Self

from pydantic import (
    BaseModel,
    ConfigDict,
    Field,
    NonNegativeInt,
    PositiveFloat,
    PositiveInt,
    TypeAdapter,
    ValidationError,
    model_validator,
)

from edgeship.errors import InputError

SHIPPED = Path(__file__).with_name("recipes")

Share = Annotated[float, Field(gt=0, lt=1)]
Seed = Annotated[int, Field(ge=0, lt=2**31)]
Layer = tuple[PositiveInt, PositiveInt, PositiveInt]  # kernel, stride, channels
SplitBy = Literal["random", "scene"]
Imbalance = Literal["none", "class-weights", "augment"]


class _Table(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False)


class SplitRule(_Table):
    by: SplitBy
    dev: Share
    test: Share
    seed: Seed
    exclude_scenes: tuple[str, ...] = ()

    @model_validator(mode="after")
    def _leaves_some_for_training(self) -> Self:
        if self.dev + self.test >= 1:
            raise ValueError("dev and test leave nothing to train on")
        return self


class _Recipe(_Table):
    name: str
    label: str
    chip_px: Annotated[int, Field(gt=0, le=1024)]
    pixel_size_m: PositiveFloat
    seed: Seed = 0
    required_recall: Share = 0.99
    split: SplitRule


class Mix(_Table):
    """How many pictures of each kind a batch holds."""

    chip_sheets: NonNegativeInt = 0
    composites: NonNegativeInt = 0
    terminals: NonNegativeInt = 0
    land: NonNegativeInt = 0
    scenes: NonNegativeInt = 0

    @model_validator(mode="after")
    def _is_not_empty(self) -> Self:
        if not (self.composites or self.terminals or self.land or self.scenes):
            raise ValueError("a batch needs composites, terminals, land or scenes")
        return self


class Phase(_Table):
    """One sweep of the learning rate. Hard examples are mined again before each round."""

    rounds: PositiveInt
    steps_a_round: PositiveInt
    learning_rate: PositiveFloat
    batch: Mix


class CascadeRecipe(_Recipe):
    method: Literal["cascade"]
    screener: Annotated[tuple[Layer, ...], Field(min_length=1)]
    verifier: Annotated[tuple[Layer, ...], Field(min_length=1)]
    screener_threshold: Share
    threshold: Share
    weight_decay: Annotated[float, Field(ge=0)]
    phases: Annotated[tuple[Phase, ...], Field(min_length=1)]
    fine_tuning: Phase


class ClassifierRecipe(_Recipe):
    method: Literal["classifier"]
    architecture: str
    imbalance: Imbalance = "none"
    quarter_turns: bool = False
    optimizer: Literal["adam", "adamax", "adamw", "rmsprop"]
    learning_rate: PositiveFloat
    learning_rate_decay: Annotated[float, Field(ge=0)] = 0.0
    batch: PositiveInt
    epochs: PositiveInt
    stop_on: Literal["dev_auc", "dev_loss", "loss"]
    patience: PositiveInt


Recipe = CascadeRecipe | ClassifierRecipe
_PARSER: TypeAdapter[Recipe] = TypeAdapter(Annotated[Recipe, Field(discriminator="method")])


def load_recipe(recipe: str | Path) -> Recipe:
    """A shipped recipe by its name, or any other by its file."""
    names = sorted(file.stem for file in SHIPPED.glob("*.toml"))
    path = SHIPPED / f"{recipe}.toml" if recipe in names else Path(recipe)
    try:
        return _PARSER.validate_python(
            {"name": path.stem} | tomllib.loads(path.read_text("utf-8-sig"))
        )
    except OSError as error:
        raise InputError(
            f"{recipe} is not a recipe ({error.strerror}). Give a TOML file, or {', '.join(names)}."
        ) from error
    except ValidationError as error:
        faults = (
            f"{'.'.join(map(str, e['loc'][1:])) or 'method'}: {e['msg']}" for e in error.errors()
        )
        raise InputError(f"{path} has wrong settings. {'; '.join(faults)}.") from error
    except ValueError as error:
        raise InputError(f"{path} is not TOML in UTF-8: {error}.") from error


def with_split(recipe: Recipe, by: SplitBy | None) -> Recipe:
    split = recipe.split.model_copy(update={"by": by or recipe.split.by})
    return recipe.model_copy(update={"split": split})
