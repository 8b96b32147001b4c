"""Drift on whatever data the user has: chips, frames, both, or none."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np

from edgeship.bundle import Bundle
from edgeship.console import say
from edgeship.datasets.chips import load_chips
from edgeship.datasets.simulator import simulate_chips, simulate_harbour
from edgeship.evaluation.parity import Drift, chip_drifts, frame_drifts
from edgeship.frames.locations import expand
from edgeship.frames.opening import FrameLike, open_frame

_SIMULATED_CHIPS = 300


def verify_on(bundle: Bundle, data: Sequence[Path], reference_engine: str = "keras") -> list[Drift]:
    """Simulated chips or a simulated frame stand in for whichever is not given."""
    size_px = bundle.stage("verifier").input_px
    chip_sets, frames = [], list[FrameLike]()
    for path in data:
        if _holds_frames(path, size_px):
            frames += expand(path)
        else:
            chip_sets.append(load_chips(path, size_px, bundle.label))
    if chip_sets:
        images = np.concatenate([chips.images for chips in chip_sets])
        labels = np.concatenate([chips.labels for chips in chip_sets])
    else:
        images, labels = simulate_chips(_SIMULATED_CHIPS, size_px)
    of_chips = f"{len(images)} {'chips' if chip_sets else 'simulated chips'}"
    of_frames = f"{len(frames)} frames" if frames else "a simulated frame"
    say(f"Comparing with {reference_engine} on {of_chips} and {of_frames}")
    return [
        *chip_drifts(bundle, images, labels, reference_engine=reference_engine),
        *frame_drifts(
            bundle, frames or [simulate_harbour().pixels], reference_engine=reference_engine
        ),
    ]


def _holds_frames(path: Path, chip_px: int) -> bool:
    """By the size of its first picture. One that is a little off is a chip of the wrong size."""
    if path.suffix.lower() == ".json":
        return False
    with open_frame(expand(path)[0]) as frame:
        return max(frame.width_px, frame.height_px) > 2 * chip_px
