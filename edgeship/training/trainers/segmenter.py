"""Training gates and U-Nets on tiles, and choosing their thresholds."""

from collections.abc import Iterator
from dataclasses import asdict, replace
from itertools import batched, cycle, islice
from typing import Any

import keras
import numpy as np
from keras import ops

from edgeship.bundle import Stage
from edgeship.console import track
from edgeship.datasets.splits import Split
from edgeship.datasets.tiles import Square, Tiles
from edgeship.engines.reference import ModelEngine
from edgeship.evaluation.metrics import Labels, chip_metrics, threshold_for_recall
from edgeship.evaluation.overlap import score_tiles
from edgeship.geometry import Floats
from edgeship.run import DevData
from edgeship.scan.mask_cascade import Ensemble, MaskCascade
from edgeship.training.batches.rectangles import with_masks
from edgeship.training.batches.tiles import TileSampler
from edgeship.training.fitting.fitter import Batches, Fitter, Learner, cosine_with_warmup
from edgeship.training.networks.architectures import build_gate, build_unet, copy_encoder
from edgeship.training.pages import plots
from edgeship.training.recipe import Phase, SegmenterRecipe, TileMix
from edgeship.training.result import TrainingResult

_THRESHOLDS = np.arange(0.1, 0.91, 0.05).round(2)
_GATE_MARGIN = 0.8  # of the score of the last dev ship that must pass
_DICE_SLACK_PX = 20
_DEV_QUARTERS = 24
_SHOWN_TILES = 8
_QUARTERS_AT_ONCE = 4


class SegmenterTrainer:
    """The trainer of a segmenter's gates and U-Nets, which `networks` holds by name."""

    def __init__(self, recipe: SegmenterRecipe, split: Split[Tiles], weights: str | None) -> None:
        self._recipe = recipe
        self._split = split
        self._sampler = TileSampler(split.train, recipe.jitter)
        keras.utils.set_random_seed(recipe.seed)
        gate, unet = recipe.gate, recipe.unet
        self._gates = {name: build_gate(gate, weights) for name in _names("gate", gate.count)}
        self._unets = {name: build_unet(unet, weights) for name in _names("unet", unet.count)}
        self.networks = self._gates | self._unets
        self._phases = dict.fromkeys(self._gates, gate.phases)
        self._phases |= dict.fromkeys(self._unets, unet.phases)
        self.epochs = sum(phase.rounds for phases in self._phases.values() for phase in phases)

    def learners(self) -> list[Learner]:
        return [self._learner(name, self._phases[name][0]) for name in ("gate", "unet")]

    def run(self, fitter: Fitter) -> TrainingResult:
        for name in self._unets:
            self.fit(name, fitter)
        for (name, gate), unet in zip(self._gates.items(), cycle(self._unets.values())):
            if self._recipe.gate.architecture == self._recipe.unet.encoder:
                copy_encoder(unet, gate)
            self.fit(name, fitter)
        mask_cascade, ious = self._with_thresholds()
        models = {}
        for networks, ensemble in (
            (self._gates, mask_cascade.gates),
            (self._unets, mask_cascade.unets),
        ):
            smallest_px = mask_cascade.smallest_px if networks is self._unets else None
            for name, network in networks.items():
                stage = Stage(name, mask_cascade.size_px, ("score",), ensemble.threshold)
                stage = replace(stage, smallest_px=smallest_px, flips=tuple(ensemble.flips))
                models[stage] = _as_stage(network)
        parts = self._split.parts()
        return TrainingResult(
            self._recipe,
            "segment",
            models,
            fitter.history,
            self._dev_data(),
            names={name: part.names for name, part in parts.items()},
            results={name: self._results(mask_cascade, parts[name]) for name in ("dev", "test")},
            pictures={
                "threshold search": plots.threshold_search(_THRESHOLDS, ious),
                "dev masks": self._gallery(mask_cascade),
            },
        )

    def fit(self, name: str, fitter: Fitter) -> None:
        """Takes one of the `networks` through its phases."""
        rng = np.random.default_rng(self._recipe.seed)
        for phase in self._phases[name]:
            learner = self._learner(name, phase)
            learner.compile(cosine_with_warmup(phase))
            for _ in range(phase.rounds):
                if phase.batch.false_alarms and name in self._unets:
                    unet = Ensemble([ModelEngine(_as_stage(self._unets[name]))], 0.5)
                    self._sampler.mine(rng, unet, self._recipe.chip_px)
                fitter.epoch(learner, phase.steps_a_round)

    def _learner(self, name: str, phase: Phase[TileMix]) -> Learner:
        recipe = self._recipe
        is_gate = name in self._gates
        rng = np.random.default_rng([recipe.seed, *name.encode(), *dict(phase.batch).values()])
        size_px = (recipe.gate if is_gate else recipe.unet).crop_px
        squares = self._sampler.batches(rng, phase.batch, size_px)
        batches: Batches
        if is_gate:
            batches = ((x, ships.any(axis=(1, 2)).astype(np.float32)) for x, ships in squares)
            return Learner(name, self._gates[name], "binary_crossentropy", "adam", batches)
        batches = ((x, ships[..., None]) for x, ships in squares)
        return Learner(name, self._unets[name], self._pixel_loss, "adam", batches)

    def _pixel_loss(self, ships: Any, scores: Any) -> Any:
        """Cross-entropy, plus the recipe's share of a Dice loss for each square."""
        ships = ops.cast(ships, "float32")
        shared = ops.sum(ships * scores, axis=(1, 2, 3))
        both = ops.sum(ships + scores, axis=(1, 2, 3))
        dice = ops.mean((2 * shared + _DICE_SLACK_PX) / (both + _DICE_SLACK_PX))
        entropy = ops.mean(ops.binary_crossentropy(ships, scores))
        return entropy + self._recipe.unet.dice * (1 - dice)

    def _with_thresholds(self) -> tuple[MaskCascade, Floats]:
        """Returns the trained cascade, and the dev IoU at each mask threshold that was tried.

        The U-Nets get the threshold with the best IoU, and the gates one that reaches the required
        recall.
        """
        recipe = self._recipe
        dev = self._split.dev
        gates, unets = (
            Ensemble([ModelEngine(_as_stage(network)) for network in networks.values()], 0.5)
            for networks in (self._gates, self._unets)
        )
        unets = replace(unets, flips=recipe.unet.flips)
        overlaps = list[Floats]()
        quarters = (each for each in self._quarters(dev[dev.labels]) if each.ships.any())
        for some in batched(quarters, _QUARTERS_AT_ONCE):
            scores = unets.scores(np.stack([quarter.pixels for quarter in some]))
            predicted = scores[:, None] >= _THRESHOLDS[:, None, None]
            ships = np.stack([quarter.ships for quarter in some])[:, None] > 0
            overlaps.extend(
                (predicted & ships).sum(axis=(2, 3)) / (predicted | ships).sum(axis=(2, 3))
            )
        ious = np.mean(overlaps, axis=0)
        passing = threshold_for_recall(*self._gate_scores(gates, dev), recipe.required_recall)
        gates = replace(gates, threshold=round(min(0.5, _GATE_MARGIN * passing), 4))
        unets = replace(unets, threshold=float(_THRESHOLDS[ious.argmax()]))
        return MaskCascade(gates, unets, recipe.chip_px, recipe.smallest_px), ious

    def _gate_scores(self, gates: Ensemble, tiles: Tiles) -> tuple[Labels, Floats]:
        labels = list[Any]()
        scores = list[Any]()
        for number in track(range(len(tiles)), "Scoring tiles"):
            quarters = list(Square.of_tile(tiles.read(number)).quarters(self._recipe.chip_px))
            labels.extend(quarter.ships.any() for quarter in quarters)
            scores.extend(gates.scores(np.stack([quarter.pixels for quarter in quarters])))
        return np.array(labels), np.array(scores)

    def _results(self, mask_cascade: MaskCascade, tiles: Tiles) -> dict[str, Any]:
        masks = score_tiles(
            (tile.masks, [mask for mask, _ in mask_cascade.ships([tile.pixels])])
            for tile in tiles[tiles.masked]
        )
        gate = asdict(
            chip_metrics(
                *self._gate_scores(mask_cascade.gates, tiles), mask_cascade.gates.threshold
            )
        )
        return masks | {f"gate_{name}": gate[name] for name in ("accuracy", "recall", "f1", "auc")}

    def _quarters(self, tiles: Tiles) -> Iterator[Square]:
        for number in track(range(len(tiles)), "Reading tiles"):
            yield from Square.of_tile(with_masks(tiles.read(number))).quarters(self._recipe.chip_px)

    def _dev_data(self) -> DevData:
        """Gathers some dev quarters with ships, and as many without."""
        dev = self._split.dev
        shuffled = dev[np.random.default_rng(self._recipe.seed).permutation(len(dev))]
        chosen: list[Square] = []
        for has_ships in (True, False):
            quarters = (q for q in self._quarters(shuffled) if q.ships.any() == has_ships)
            chosen += islice(quarters, _DEV_QUARTERS)
        images = np.stack([quarter.pixels for quarter in chosen])
        return DevData(images, np.array([quarter.ships.any() for quarter in chosen]), images[:0])

    def _gallery(self, mask_cascade: MaskCascade) -> bytes:
        dev = self._split.dev
        return plots.mask_sheet(
            (tile.pixels, tile.masks, [mask for mask, _ in mask_cascade.ships([tile.pixels])])
            for tile in dev[dev.masked & dev.labels][:_SHOWN_TILES]
        )


def _names(kind: str, count: int) -> list[str]:
    return [kind, *(f"{kind}{number}" for number in range(2, count + 1))]


def _as_stage(network: keras.Model) -> keras.Model:
    """Wraps a network as a stage with a `score` output, and without the optimiser's state."""
    return keras.Model(network.inputs[0], {"score": network.outputs[0]})
