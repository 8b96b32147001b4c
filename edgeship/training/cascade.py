"""Training a screener and its verifier together, on the same pictures."""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import keras
import numpy as np

from edgeship.bundle import Stage, load_bundle
from edgeship.engines.reference import load_keras
from edgeship.errors import InputError
from edgeship.geometry import GEOMETRY_CHANNELS, Box, Floats, Pixels, decode
from edgeship.run import RECORD, DevData, load_run
from edgeship.scan.chips import cut_chips, cuts_at
from edgeship.training import composites, curriculum
from edgeship.training.fitting import Fitter
from edgeship.training.materials import Backdrop, Materials
from edgeship.training.mining import Network, mine
from edgeship.training.muon import Muon
from edgeship.training.recipe import CascadeRecipe, Phase
from edgeship.training.stacks import build_stack, grid_of, with_scores
from edgeship.training.windows import screener_loss, verifier_loss

_DEV_NEGATIVES, _DEV_COMPOSITES = 400, 60


@dataclass(frozen=True)
class Stacks:
    screener: keras.Model
    verifier: keras.Model
    past: Mapping[str, Any] = field(default_factory=dict)  # the record of their training so far

    @classmethod
    def new(cls, recipe: CascadeRecipe) -> "Stacks":
        stacks = cls(
            build_stack(recipe.screener, "screener"), build_stack(recipe.verifier, "verifier")
        )
        grids = {grid_of(stacks.screener), grid_of(stacks.verifier)}
        grid, outputs = grids.pop(), (recipe.screener[-1][2], recipe.verifier[-1][2])
        if grids or grid.size_px != recipe.chip_px or grid.size_px % grid.stride_px:
            raise InputError(
                f"In {recipe.name}, the screener and the verifier must both see {recipe.chip_px} "
                "pixels, with the same stride, which divides that. Mend their layers."
            )
        if outputs != (1, 1 + GEOMETRY_CHANNELS):
            raise InputError(f"In {recipe.name}, the last layers must have 1 and 7 channels.")
        return stacks

    @classmethod
    def load(cls, model: str | Path) -> "Stacks":
        """From a run or a bundle."""
        if (Path(model) / RECORD).is_file():
            run = load_run(Path(model))
            files = {stage.name: run.model_file(stage) for stage in run.stages}
            past, stages = run.training, list(run.stages)
        else:
            bundle = load_bundle(model)
            files = {name: bundle.file(stage, "keras") for name, stage in bundle.stages.items()}
            past, stages = bundle.training, list(bundle.stages.values())
        if files.keys() != {"screener", "verifier"}:
            raise InputError(f"{model} is not a cascade. Give --init a model such as ships.")
        screener, verifier = (load_keras(file).get_layer(name) for name, file in files.items())
        return cls(screener, verifier, {**past, "threshold": stages[-1].threshold})

    def stages(self, screener_threshold: float, threshold: float) -> dict[Stage, keras.Model]:
        grid = grid_of(self.verifier)
        first = Stage("screener", grid.size_px, ("score",), screener_threshold, grid.stride_px)
        second = Stage("verifier", grid.size_px, ("score", "geometry"), threshold)
        return {
            first: with_scores(self.screener, dense=True),
            second: with_scores(self.verifier, dense=False),
        }


def fit_cascade(
    stacks: Stacks,
    recipe: CascadeRecipe,
    phases: Sequence[Phase],
    materials: Materials,
    fitter: Fitter,
) -> None:
    grid = grid_of(stacks.verifier)
    image = keras.Input((None, None, 3), dtype="uint8")
    both = keras.Model(image, [stacks.screener(image), stacks.verifier(image)])

    def verifier(images: Pixels) -> Floats:
        # Not traced: oneDNN would fuse the batch norms into a kernel that is 100 times slower.
        return np.asarray(stacks.verifier(images))

    for phase in phases:
        # The seed depends on the phase alone, so a run may stop after one and go on with --init.
        rng = np.random.default_rng([recipe.seed, phase.rounds, *dict(phase.batch).values()])
        scenes = materials.scenes if phase.batch.scenes else ()
        usable = replace(materials, scenes=[_measured(s, verifier, grid.size_px) for s in scenes])
        steps = phase.rounds * phase.steps_a_round
        warm_up = steps // 25 + 1
        rate = keras.optimizers.schedules.CosineDecay(
            phase.learning_rate / 20,
            max(1, steps - warm_up),
            alpha=0.01,
            warmup_target=phase.learning_rate,
            warmup_steps=warm_up,
        )
        optimizer = Muon(rate, recipe.weight_decay)
        both.compile(optimizer, [screener_loss, verifier_loss], jit_compile=False)
        for lesson_rng in rng.spawn(phase.rounds):
            emphasis = mine(verifier, usable, grid)
            lessons = curriculum.batches(lesson_rng, usable, grid, phase.batch, emphasis)
            data = ((images, (targets, targets)) for images, targets in lessons)
            fitter.epoch(both, data, phase.steps_a_round)


def _measured(scene: Backdrop, verifier: Network, size_px: int) -> Backdrop:
    """An upright box gives no axis, but the verifier's own guess tells a long ship's middle from
    its ends, and keeps its geometry from drifting on labels that have none."""
    centres = np.array([(ship.x_px, ship.y_px) for ship in scene.ships], np.int64).reshape(-1, 2)
    if not len(centres):
        return scene
    logits = verifier(cut_chips(scene.pixels, cuts_at(centres, size_px), size_px))[:, 0, 0]
    ships = [
        Box(ship.x_px, ship.y_px, *guess[2:]) if sure and math.isnan(ship.axis_deg) else ship
        for ship, sure, guess in zip(
            scene.ships, logits[:, 0] > 0, decode(logits[:, 1:]).tolist(), strict=True
        )
    ]
    return replace(scene, ships=tuple(ships))


def dev_data(materials: Materials, recipe: CascadeRecipe) -> DevData:
    """Real dev chips, and chips of composites, which bring the haze and quays that those lack."""
    size, rng = recipe.chip_px, np.random.default_rng(recipe.seed)

    def chips_of(picture: Backdrop, others: int) -> Iterator[tuple[Pixels, bool]]:
        """One on each ship, and some from anywhere else."""
        ships = np.array([(ship.x_px, ship.y_px) for ship in picture.ships]).reshape(-1, 2)
        places = rng.uniform(0, picture.taken.shape[::-1], (others, 2))
        places = places[(np.linalg.norm(places[:, None] - ships, axis=-1) > size / 4).all(axis=1)]
        cuts = cuts_at(np.concatenate([ships, places]).astype(np.int64), size)
        return zip(
            cut_chips(picture.pixels, cuts, size), np.arange(len(cuts)) < len(ships), strict=True
        )

    real = [
        (chip, bool(ship)) for chip, ship in zip(materials.chips, materials.chip_ships, strict=True)
    ]
    for scene in materials.scenes:
        real += chips_of(scene, _DEV_NEGATIVES // len(materials.scenes) + 1)
    made = (composites.invent(rng, materials, 3 * size) for _ in range(_DEV_COMPOSITES))
    extras = [
        chip for picture in made for chip, _ in chips_of(curriculum.photograph(rng, picture), 3)
    ]
    images, labels = zip(*real, strict=True)
    return DevData(np.stack(images), np.array(labels), np.stack(extras))
