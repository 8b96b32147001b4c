"""Choosing the cut-offs: how little contrast a window can have, and still hold a ship.

A model learns to see through haze, so it finds far fainter ships on a bright ground than on a dark
one. Each brightness therefore gets a cut-off of its own.
"""

import numpy as np

from edgeship.bundle import CUTOFFS_HOLD_FROM, Bundle, Stage
from edgeship.datasets.fading import faded
from edgeship.engines import native, open_engine
from edgeship.evaluation.metrics import chip_scores
from edgeship.geometry import Pixels
from edgeship.run import DevData

_BRIGHTNESS_BANDS, _MARGIN = 8, 0.75
_HIGHEST, _STEP = 16.0, 0.25
_MOST_SHIPS = 150
_TINTS = ((1, 1, 1), (1.06, 1, 0.94), (0.85, 1.1, 1.05))  # grey, dust and sea


def choose_cutoffs(bundle: Bundle, dev: DevData) -> tuple[float, ...]:
    """Returns a contrast cut-off for each band of brightness, or none if nothing can be skipped.

    They come from the faintest ships that are still detected. To find those, real ships and
    composite ones, boats among them, are faded into haze and into the dark of the sea.
    """
    screener = next(iter(bundle.stages.values()))
    if not (screener.can_test_contrast and native.has_weights(bundle, screener)):
        return ()
    engines = {
        stage: open_engine(
            bundle, stage, "native" if native.has_weights(bundle, stage) else "onnxruntime"
        )
        for stage in bundle.stages.values()
    }
    last = list(engines)[-1]

    def detected(chips: Pixels) -> Pixels:
        """Returns the chips that the model accepts.

        A ship that the verifier is sure of needs no judge, so either stage may accept one.
        """
        accepted = []
        for stage, engine in engines.items():
            scores = chip_scores(engine, chips) if len(chips) else np.empty(0)
            if stage is not screener:
                is_accepted = scores >= CUTOFFS_HOLD_FROM * last.threshold
                accepted.append(chips[is_accepted])
                chips, scores = chips[~is_accepted], scores[~is_accepted]
            chips = chips[scores >= CUTOFFS_HOLD_FROM * stage.threshold]
        return np.concatenate(accepted)

    ships = np.concatenate([detected(chips)[:_MOST_SHIPS] for chips in (dev.images, dev.extras)])
    if not len(ships):
        return (0.0,) * _BRIGHTNESS_BANDS
    faintest = np.full(_BRIGHTNESS_BANDS, np.inf)
    for number, level in enumerate(range(8, 256, 16)):
        haze = tuple(level * np.array(_TINTS[number % len(_TINTS)]))
        for chips in faded(ships, haze):
            bands = (
                np.median(chips[:, ::4, ::4].mean(axis=-1), axis=(1, 2)) * _BRIGHTNESS_BANDS // 256
            )
            for band in np.unique(bands).astype(int):
                cutoff = min(faintest[band], _HIGHEST)
                lost = detected(_skipped_at(chips[bands == band], screener, cutoff))
                while cutoff > 0:
                    lost = _skipped_at(lost, screener, cutoff)
                    if not len(lost):
                        break
                    cutoff -= _STEP
                    faintest[band] = cutoff
    # A dark band that no faint ship fell into takes the lowest; with no such ship, all take 0.
    cutoffs = np.minimum.accumulate(faintest)
    cutoffs[np.isinf(cutoffs)] = cutoffs.min() if np.isfinite(cutoffs).any() else 0
    return tuple((_MARGIN * cutoffs).round(2).tolist())


def _skipped_at(chips: Pixels, stage: Stage, cutoff: float) -> Pixels:
    """Returns the chips that the native screener would skip as plain water at this cut-off."""
    column = chips.reshape(-1, stage.input_px, 3)
    every = stage.input_px // stage.step_px
    return chips[~native.features(column, stage, [cutoff])[::every, 0]]
