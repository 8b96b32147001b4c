"""Recipes: TOML files that say what to train and how. docs/training.md lists their keys."""

import tomllib
from pathlib import Path
from typing import Annotated, Literal, Self

from pydantic import (
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    NonNegativeInt,
    PositiveFloat,
    PositiveInt,
    TypeAdapter,
    ValidationError,
    field_validator,
    model_validator,
)

from edgeship.errors import InputError
from edgeship.looks import Looks, are_flips
from edgeship.preprocessing import MOST_ENLARGEMENT, Preprocessing, ToneName

SHIPPED = Path(__file__).with_name("recipes")

Share = Annotated[float, Field(gt=0, lt=1)]
Seed = Annotated[int, Field(ge=0, lt=2**31)]
Layer = tuple[PositiveInt, PositiveInt, PositiveInt]  # kernel, stride, channels
SplitBy = Literal["random", "scene"]
Imbalance = Literal["none", "class-weights", "augment"]


class _Settings(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False)


class SplitRule(_Settings):
    """How the data is split. `dev` and `test` are shares of the whole."""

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


class _Recipe(_Settings):
    name: str
    label: str
    chip_px: Annotated[int, Field(gt=0, le=1024)]
    pixel_size_m: PositiveFloat
    seed: Seed = 0
    required_recall: Share = 0.99
    split: SplitRule

    @property
    def preprocessing(self) -> Preprocessing:
        return Preprocessing(self.pixel_size_m)


class Mix(_Settings):
    """The number of pictures of each kind in a batch of the ship cascade.

    `chip_sheets` are mosaics of real chips. `composites`, `terminals` and `boats` are painted. The
    others are pieces of real frames, and `coarse_quays` are those of `coarse_ports` with ships
    added.
    """

    chip_sheets: NonNegativeInt = 0
    composites: NonNegativeInt = 0
    terminals: NonNegativeInt = 0
    boats: NonNegativeInt = 0
    land: NonNegativeInt = 0
    scenes: NonNegativeInt = 0
    coarse_ports: NonNegativeInt = 0
    coarse_quays: NonNegativeInt = 0
    coarse_seas: NonNegativeInt = 0

    @model_validator(mode="after")
    def _is_not_empty(self) -> Self:
        if sum(dict(self).values()) == self.chip_sheets:
            raise ValueError("a batch needs other pictures than chip sheets")
        return self


class ChipMix(_Settings):
    """How many labelled chips, and how many mined false alarms, a batch holds."""

    chips: PositiveInt
    mined: NonNegativeInt = 0


class TileMix(_Settings):
    """How many squares of each kind a segmenter's batch holds.

    `ships` have real ships, `empty` ones have none, and `composites` have ships laid on them.
    `masked_ships` come only from tiles that have masks, and `ships` from those with boxes too.
    `false_alarms` are places where a U-Net went wrong, which are mined before each of its rounds.
    """

    ships: NonNegativeInt = 0
    empty: NonNegativeInt = 0
    composites: NonNegativeInt = 0
    masked_ships: NonNegativeInt = 0
    false_alarms: NonNegativeInt = 0

    @model_validator(mode="after")
    def _has_ships(self) -> Self:
        if not (self.ships or self.masked_ships or self.composites):
            raise ValueError("a batch needs ships or composites")
        return self


class Phase[Batch](_Settings):
    """A part of training with one learning-rate schedule and one mix of batches.

    A cascade mines hard examples again before each round.
    """

    rounds: PositiveInt
    steps_a_round: PositiveInt
    learning_rate: PositiveFloat
    batch: Batch


class StacksRecipe(_Recipe):
    """The settings of a screener and a verifier, which both kinds of cascade have."""

    screener: Annotated[tuple[Layer, ...], Field(min_length=1)]
    verifier: Annotated[tuple[Layer, ...], Field(min_length=1)]
    screener_threshold: Share
    threshold: Share
    weight_decay: Annotated[float, Field(ge=0)]


def _none_if_false(table: object) -> object:
    return None if table is False else table


def _as_list(tables: object) -> object:
    return [tables] if isinstance(tables, dict) else tables


class CascadePhase(Phase[Mix]):
    """A phase that trains either the judge or the `stacks`: the screener with the verifier."""

    trains: Literal["stacks", "judge"] = "stacks"


class JudgeSettings(_Settings):
    """The settings of the judge, which scores the candidates that the verifier is unsure of.

    Those are the ones with a score from `verifier_threshold` up to `sure` in the recipe's `looks`.
    """

    backbone: Literal["resnet18"]
    verifier_threshold: Share
    looks: Looks = Looks()


class CascadeRecipe(StacksRecipe):
    """A recipe for a detector that learns from composites and frames, such as `ships`."""

    method: Literal["cascade"]
    enlargement: Annotated[float, Field(gt=0, le=MOST_ENLARGEMENT)] = 1
    tone: ToneName = "fitted"
    looks: Looks = Looks()
    judge: Annotated[JudgeSettings | None, BeforeValidator(_none_if_false)] = None
    phases: Annotated[tuple[CascadePhase, ...], Field(min_length=1)]
    fine_tuning: Annotated[tuple[CascadePhase, ...], BeforeValidator(_as_list), Field(min_length=1)]

    @property
    def preprocessing(self) -> Preprocessing:
        return Preprocessing(self.pixel_size_m, self.enlargement, self.tone)


class ChipCascadeRecipe(StacksRecipe):
    """A recipe for a detector that learns from chips, such as `planes`.

    Detections that are closer than `apart_px` are merged.
    """

    method: Literal["chip-cascade"]
    apart_px: PositiveInt
    phases: Annotated[tuple[Phase[ChipMix], ...], Field(min_length=1)]


class _EnsembleSettings(_Settings):
    """The settings of `count` networks, which are trained from different seeds and averaged."""

    count: Annotated[int, Field(gt=0, le=16)] = 1
    crop_px: Annotated[int, Field(gt=0, le=1024, multiple_of=16)]
    phases: Annotated[tuple[Phase[TileMix], ...], Field(min_length=1)]


class GateSettings(_EnsembleSettings):
    """The settings of the gates, which choose the squares that the U-Nets segment."""

    architecture: Literal["xception", "resnet18", "small"]


class UNetSettings(_EnsembleSettings):
    """The settings of the U-Nets. `dice` is the weight of the Dice term in their loss."""

    encoder: Literal["resnet18"] | None = None
    width: Annotated[int, Field(gt=0, le=256)]
    batch_norm: bool = False
    dice: Annotated[float, Field(ge=0)] = 0.0
    flips: tuple[int, ...] = (0,)

    @field_validator("flips")
    @classmethod
    def _suit_a_bundle(cls, flips: tuple[int, ...]) -> tuple[int, ...]:
        if not are_flips(flips):
            raise ValueError("give one to eight numbers from 0 to 7")
        return flips


class SegmenterRecipe(_Recipe):
    """A recipe for gates and U-Nets, such as `airbus`. Masks under `smallest_px` are dropped."""

    method: Literal["segmenter"]
    chip_px: Annotated[int, Field(ge=80, le=1024, multiple_of=16)]
    smallest_px: PositiveInt
    jitter: bool = False
    gate: GateSettings
    unet: UNetSettings


class ClassifierRecipe(_Recipe):
    """A recipe for one network that says whether a chip shows a ship."""

    method: Literal["classifier"]
    architecture: str
    batch_norm: bool = False
    global_pooling: bool = False
    imbalance: Imbalance = "none"
    quarter_turns: bool = False
    flips: bool = False
    optimizer: Literal["adam", "adamax", "adamw", "rmsprop"]
    learning_rate: PositiveFloat
    learning_rate_decay: Annotated[float, Field(ge=0)] = 0.0
    batch: PositiveInt
    epochs: PositiveInt
    stop_on: Literal["dev_auc", "dev_loss", "loss"]
    patience: PositiveInt

    @model_validator(mode="after")
    def _variants_are_convdense(self) -> Self:
        if (self.batch_norm or self.global_pooling) and self.architecture != "convdense":
            raise ValueError("batch_norm and global_pooling are options of convdense")
        return self


Recipe = CascadeRecipe | ChipCascadeRecipe | ClassifierRecipe | SegmenterRecipe
_PARSER: TypeAdapter[Recipe] = TypeAdapter(Annotated[Recipe, Field(discriminator="method")])


def load_recipe(recipe: str | Path) -> Recipe:
    """Loads a shipped recipe by its name, or any other from its file."""
    names = sorted(file.stem for file in SHIPPED.glob("*.toml"))
    path = SHIPPED / f"{recipe}.toml" if recipe in names else Path(recipe)
    try:
        settings = {"name": path.stem} | tomllib.loads(path.read_text("utf-8-sig"))
        while (base := settings.pop("based_on", None)) is not None:
            if base not in names:
                raise InputError(f"{path} is based on {base!r}. Choose {', '.join(names)}.")
            settings = tomllib.loads((SHIPPED / f"{base}.toml").read_text("utf-8")) | settings
        return _PARSER.validate_python(settings)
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
    """Returns the recipe with another way to split the data, if one is given."""
    split = recipe.split.model_copy(update={"by": by or recipe.split.by})
    return recipe.model_copy(update={"split": split})
