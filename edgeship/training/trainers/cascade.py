"""Training the ship screener, verifier and judge, on composites and real frames."""

import math
from collections.abc import Collection, Iterator, Sequence
from contextlib import closing
from dataclasses import replace
from functools import partial
from itertools import chain, cycle, islice
from pathlib import Path
from typing import Any

import keras
import numpy as np

from edgeship.bundle import Stage
from edgeship.console import say
from edgeship.datasets.chips import Chips
from edgeship.datasets.labels import Scene
from edgeship.datasets.splits import Split
from edgeship.engines.reference import ModelEngine, outputs_for
from edgeship.errors import InputError, UsageError
from edgeship.evaluation.accuracy import say_if_size_is_assumed
from edgeship.evaluation.metrics import chip_scores
from edgeship.frames.opening import open_frame
from edgeship.geometry import GEOMETRY_CHANNELS, Box, Floats, Pixels, decode
from edgeship.run import DevData
from edgeship.scan.chips import cut_chips, cuts_at
from edgeship.training.batches.cascade import batches_for_stacks, picture_batches
from edgeship.training.batches.judge import judge_batches
from edgeship.training.batches.mining import LogitFunction, mine
from edgeship.training.batches.targets import judge_loss, ship_screener_loss, verifier_loss
from edgeship.training.batches.workers import from_workers, worker_count
from edgeship.training.fitting.fitter import Batches, Fitter, Learner, cosine_with_warmup
from edgeship.training.fitting.precision import mixed_precision
from edgeship.training.networks.cascade import CascadeNetworks
from edgeship.training.networks.judge import build_judge
from edgeship.training.networks.stacks import grid_of
from edgeship.training.recipe import CascadePhase, CascadeRecipe
from edgeship.training.result import TrainingResult
from edgeship.training.sources import Sources
from edgeship.training.synthesis.harbour import PAINTED_M
from edgeship.training.synthesis.labelled_pictures import LabelledPicture
from edgeship.training.synthesis.materials import Materials
from edgeship.training.synthesis.synthesiser import Synthesiser
from edgeship.training.trainers import thresholds
from edgeship.training.trainers.fine_tuning import at_scale_of

_DEV_NEGATIVES = 400
_DEV_COMPOSITES = 60
_HELD_BACK_SHARE = 0.25


class CascadeTrainer:
    """The trainer of a ship cascade.

    `init` is a cascade to fine-tune or, with some of the recipe's `phases`, to go on from.
    `weights` says where the judge's backbone comes from.
    """

    def __init__(
        self,
        recipe: CascadeRecipe,
        sources: Sources,
        split: Split[Chips] | None,
        init: str | Path | None,
        phases: slice | None,
        weights: str | None,
    ) -> None:
        keras.utils.set_random_seed(recipe.seed)
        self._sources = sources
        self._split = split
        self._init = init
        if init:
            self._start = CascadeNetworks.load(init)
        else:
            self._start = CascadeNetworks.new(recipe, 1 + GEOMETRY_CHANNELS)
        self._networks = self._start
        past = self._networks.past_training.get("recipe", {})
        if init and past.get("method") != recipe.method:
            raise InputError(f"{init} does not find ships. Give --init a model such as ships.")
        if split and init and past["split"] != recipe.split.model_dump(mode="json"):
            raise UsageError(
                f"{init} was trained on another split, so it may have seen this one's test chips. "
                "Use its split."
            )
        self._is_fine_tuning = bool(init and not phases)
        has_judge = recipe.judge is not None
        if self._is_fine_tuning:
            assert self._start.past_preprocessing
            recipe = at_scale_of(self._start.past_preprocessing, recipe)
            planned = recipe.fine_tuning
            has_judge = has_judge and self._networks.judge is not None
        else:
            planned = recipe.phases[phases or slice(None)]
        self._recipe = recipe
        self._phases = [phase for phase in planned if phase.trains != "judge" or has_judge]
        if not has_judge:
            if self._networks.judge:
                say(f"{recipe.name} has no judge, so that of {init} is dropped.")
            self._networks = replace(self._networks, judge=None)
        elif not self._networks.judge and any(phase.trains == "judge" for phase in self._phases):
            self._networks = replace(self._networks, judge=build_judge(recipe.chip_px, weights))
        self.epochs = sum(phase.rounds for phase in self._phases)
        # Without chips, frames are held back to calibrate on and, failing --dev, for the threshold.
        learnt = set(self._start.past_training.get("scenes", ()))
        self._scenes: Sequence[Scene] = sources.scenes
        self._held_back: Sequence[Scene] = []
        if not split:
            self._scenes, self._held_back = _hold_back(sources.scenes, recipe.seed, learnt)
        self._dev_scenes = sources.dev_scenes or self._held_back
        if known := sum(scene.path.name in learnt for scene in self._dev_scenes):
            say(f"{init} was trained on {known} of the held-back frames, so they flatter it.")
        if sources.scenes:
            first = sources.scenes[0]
            with open_frame(first.path, first.options, recipe.preprocessing) as frame:
                say_if_size_is_assumed([frame.reading])
        self._train_materials = replace(
            self._materials("train", self._scenes, sources.lands),
            coarse_ports=_coarse(sources.coarse_ports, recipe),
            coarse_seas=_coarse(sources.coarse_seas, recipe),
        )

    def learners(self) -> list[Learner]:
        firsts = {phase.trains: phase for phase in reversed(self._phases)}
        return [
            self._learner(phase, chain.from_iterable(self._rounds(phase)))
            for phase in firsts.values()
        ]

    def run(self, fitter: Fitter) -> TrainingResult:
        dev_scenes = self._dev_scenes
        before = None
        if self._is_fine_tuning and dev_scenes:  # now, as training changes the networks in place
            before = self._figures_before()
        for phase in self._phases:
            with mixed_precision(*self._networks.all):
                learner = self._learner(phase, iter(()))
                learner.compile(cosine_with_warmup(phase))
                for batches in self._rounds(phase):
                    fitter.epoch(replace(learner, batches=batches), phase.steps_a_round)

        recipe = self._recipe
        networks = self._networks
        split = self._split
        sources = self._sources
        frames = (*sources.scenes, *sources.coarse_ports, *sources.coarse_seas, *dev_scenes)
        seen = {scene.path.name for scene in frames}
        notes: dict[str, Any] = {
            "started_from": Path(self._init).name if self._init else None,
            "scenes": [scene.path.name for scene in self._scenes],
            "seen_frames": sorted(seen | {*networks.past_training.get("seen_frames", ())}),
        }
        *stages, last = self._stages()
        if dev_scenes:
            engines = _engines(networks, [*stages, last])
            notes["dev_scenes"] = thresholds.choose(engines, dev_scenes, recipe, before)
            last = replace(last, threshold=notes["dev_scenes"]["threshold"])
        if before:
            notes["dev_scenes_before"] = before
        models = networks.models([*stages, last])
        dev = _dev_data(self._dev_materials(), recipe)
        if not (split and self._learns_from_chips):
            return TrainingResult(recipe, "detect", models, fitter.history, dev, notes=notes)
        engine = ModelEngine(models[last])
        scores = {name: chip_scores(engine, part.images) for name, part in split.parts().items()}
        result = TrainingResult.of_chips(
            recipe, "detect", models, fitter.history, dev, split, scores
        )
        return replace(result, notes=notes)

    def _figures_before(self) -> dict[str, Any]:
        """Scores the starting model on the dev frames, at its own threshold and at a new one."""
        stages = self._start.past_stages
        engines = _engines(self._start, stages)
        before = thresholds.measure(engines, self._dev_scenes, self._recipe, stages[-1].threshold)
        retuned = thresholds.choose(engines, self._dev_scenes, self._recipe, before)
        return before | {"f1_retuned": retuned["f1"]}

    def _stages(self) -> list[Stage]:
        """Returns the stages, with their thresholds and looks.

        Those suit the networks that they were tuned on. So a fine-tuned model keeps its own, unless
        it loses its judge, and any other model gets the recipe's.
        """
        recipe = self._recipe
        networks = self._networks
        if self._is_fine_tuning and len(networks.past_stages) == len(networks.all):
            screener, *others = networks.past_stages
            return [replace(screener, cutoffs=()), *others]
        screener, verifier, *judges = networks.stages(recipe)
        if not (judges and recipe.judge):
            return [screener, replace(verifier, looks=replace(recipe.looks, sure=None))]
        return [
            screener,
            replace(
                verifier,
                threshold=recipe.judge.verifier_threshold,
                looks=replace(recipe.looks, sure=recipe.looks.sure or 1.0),
            ),
            replace(judges[0], looks=recipe.judge.looks),
        ]

    def _learner(self, phase: CascadePhase, batches: Batches) -> Learner:
        if phase.trains == "judge":
            decay = self._recipe.weight_decay
            adam = partial(keras.optimizers.AdamW, weight_decay=decay, global_clipnorm=5.0)
            # A model of its own, so that the judge is saved without the optimiser's state.
            image = keras.Input(self._networks.all[-1].input_shape[1:], dtype="uint8")
            model = keras.Model(image, self._networks.all[-1](image))
            return Learner("judge", model, judge_loss, adam, batches)
        return self._networks.learner(self._recipe, [ship_screener_loss, verifier_loss], batches)

    def _rounds(self, phase: CascadePhase) -> Iterator[Batches]:
        """Yields the batches of each round, which favour what the verifier then gets wrong."""
        grid = grid_of(self._networks.verifier)
        # The seed depends on the phase alone, so a run may stop after one and go on with --init.
        rng = np.random.default_rng([self._recipe.seed, phase.rounds, *dict(phase.batch).values()])
        scenes = self._train_materials.scenes if phase.batch.scenes else ()
        scenes = [
            _with_estimated_geometry(scene, self._verifier_logits, grid.size_px) for scene in scenes
        ]
        usable = replace(self._train_materials, scenes=scenes)
        synthesiser = Synthesiser(usable, self._recipe.preprocessing)
        for round_rng in rng.spawn(phase.rounds):
            hard = mine(round_rng, self._verifier_logits, usable, grid)
            given: dict[str, Any] = {
                "synthesiser": synthesiser,
                "grid": grid,
                "mix": phase.batch,
                "hard": hard,
            }
            if phase.trains == "judge":
                make_pictures = partial(picture_batches, **given)
                with closing(from_workers(make_pictures, round_rng, worker_count())) as pictures:
                    yield judge_batches(
                        round_rng, pictures, usable, self._verifier_logits, grid, phase.batch, hard
                    )
            else:
                make_batches = partial(batches_for_stacks, **given)
                with closing(from_workers(make_batches, round_rng, worker_count())) as batches:
                    yield ((images, (targets, targets)) for images, targets in batches)

    def _verifier_logits(self, images: Pixels) -> Floats:
        return np.asarray(outputs_for(images, self._networks.verifier.predict_on_batch))

    def _materials(
        self, part: str, scenes: Sequence[Scene], lands: Sequence[Scene] = ()
    ) -> Materials:
        real = Materials.of_chips(self._split.parts()[part]) if self._split else Materials()
        if not self._learns_from_chips:
            zoom = self._recipe.preprocessing.scanned_m / PAINTED_M
            real = replace(real, chips=(), chip_ships=(), zoom=zoom)
        return replace(
            real,
            scenes=[
                LabelledPicture.of_scene(scene, self._recipe.preprocessing) for scene in scenes
            ],
            lands=[LabelledPicture.of_scene(land, self._recipe.preprocessing) for land in lands],
        )

    def _dev_materials(self) -> Materials:
        """Returns the data to calibrate on: what is held back, or else the training frames."""
        materials = self._materials("dev", self._held_back)
        if materials.chips or materials.scenes:
            return materials
        return replace(
            materials, scenes=self._train_materials.coarse_ports or self._train_materials.scenes
        )

    @property
    def _learns_from_chips(self) -> bool:
        """False for a model that enlarges frames: chips are too fine, and only lend it hulls."""
        return self._recipe.enlargement <= 1


def _engines(networks: CascadeNetworks, stages: Sequence[Stage]) -> dict[Stage, ModelEngine]:
    return {stage: ModelEngine(model) for stage, model in networks.models(stages).items()}


def _coarse(scenes: Sequence[Scene], recipe: CascadeRecipe) -> list[LabelledPicture]:
    preprocessing = recipe.preprocessing
    return [
        frame for scene in scenes for frame in LabelledPicture.of_coarse_scene(scene, preprocessing)
    ]


def _hold_back(
    scenes: Sequence[Scene], seed: int, learnt: Collection[str]
) -> tuple[list[Scene], list[Scene]]:
    """Splits the frames into those to train on and those to hold back.

    It holds back a quarter of the frames that have ships, and a quarter of the others. Frames whose
    names are in `learnt`, which the model has already been trained on, are chosen last.
    """
    rng = np.random.default_rng(seed)
    held = set()
    with_ships = [scene for scene in scenes if scene.ships]
    if len(with_ships) < 2:
        raise InputError(
            "Fewer than two frames have ships, and one must be held back to choose the threshold "
            "on. Label more frames, or cut one in two."
        )
    for group in (with_ships, [scene for scene in scenes if not scene.ships]):
        count = round(_HELD_BACK_SHARE * len(group))
        if group is with_ships:
            count = max(count, 1)
        shuffled = [group[i] for i in rng.permutation(len(group))]
        held.update(sorted(shuffled, key=lambda scene: scene.path.name in learnt)[:count])
    return [s for s in scenes if s not in held], [s for s in scenes if s in held]


def _with_estimated_geometry(
    scene: LabelledPicture, verifier: LogitFunction, size_px: int
) -> LabelledPicture:
    """Gives each ship that has no axis the geometry that the verifier estimates for it.

    An upright box has no axis. The estimate tells a long ship's middle from its ends, and keeps the
    verifier's geometry from drifting on labels that have none.
    """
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


def _dev_data(materials: Materials, recipe: CascadeRecipe) -> DevData:
    """Gathers real dev chips, and chips of composites for the haze, quays and boats they lack."""
    size = recipe.chip_px
    rng = np.random.default_rng(recipe.seed)

    def chips_of(picture: LabelledPicture, others: int) -> Iterator[tuple[Pixels, bool]]:
        """Cuts a chip on each ship, and up to `others` from elsewhere, each with its label."""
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
    synthesiser = Synthesiser(materials, recipe.preprocessing)
    kinds = cycle((synthesiser.composite, synthesiser.boats, synthesiser.terminal))
    made = (paint(rng, 3 * size) for paint in islice(kinds, _DEV_COMPOSITES))
    extras = [
        example for picture in made for example in chips_of(synthesiser.augment(rng, picture), 3)
    ]
    images, labels = zip(*(real or extras), strict=True)
    return DevData(np.stack(images), np.array(labels), np.stack([chip for chip, _ in extras]))
