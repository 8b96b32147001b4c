"""Hard examples: the chips that a verifier gets wrong, and its false alarms in real frames."""

from collections.abc import Callable, Sequence

import numpy as np
from numpy.random import Generator

from edgeship.engines.protocol import sigmoid
from edgeship.geometry import Floats, Pixels
from edgeship.scan.screeners import find_peaks
from edgeship.training.batches.cascade import HardExamples, Spot
from edgeship.training.batches.targets import NEGATIVE, WindowGrid
from edgeship.training.synthesis.labelled_pictures import LabelledPicture
from edgeship.training.synthesis.materials import Materials

LogitFunction = Callable[
    [Pixels], Floats
]  # from a batch of pictures to the logits of all their windows

_FAINTEST_ALARM = 0.03
_ALARMS_A_FRAME = 150
_HARD_SHARE = 0.4
_TILE_WINDOWS = 55  # which cover 512 pixels
_MOST_MINED_PX = 36_000_000  # of each kind of frame, in one round


def mine(
    rng: Generator, verifier: LogitFunction, materials: Materials, grid: WindowGrid
) -> HardExamples:
    """Finds the hard chips and places for a `verifier` that gives every window's logits."""
    spots = {}
    for name in ("lands", "scenes", "coarse_ports", "coarse_seas"):
        frames = getattr(materials, name)
        ships = [(frame, (ship.x_px, ship.y_px)) for frame in frames for ship in frame.ships]
        alarms = _false_alarms(verifier, _some_of(rng, frames), grid)
        # A few ships must not drown among many alarms.
        spots[name] = alarms + ships * max(1, len(alarms) // (len(ships) + 1) // 2 + 1)
    return HardExamples(_chip_probabilities(verifier, materials), spots)


def _some_of(rng: Generator, frames: Sequence[LabelledPicture]) -> list[LabelledPicture]:
    """Returns frames at random, until they have as many pixels as one round may mine."""
    shuffled = [frames[number] for number in rng.permutation(len(frames))]
    total_px = np.cumsum([frame.taken.size for frame in shuffled])
    return shuffled[: np.searchsorted(total_px, _MOST_MINED_PX) + 1]


def _chip_probabilities(verifier: LogitFunction, materials: Materials) -> Floats:
    if not materials.chips:
        return np.empty(0)
    parts = np.array_split(np.stack(materials.chips), len(materials.chips) // 256 + 1)
    scores = sigmoid(np.concatenate([verifier(part)[:, 0, 0, 0] for part in parts]).astype(float))
    errors = np.abs(scores - [ship is not None for ship in materials.chip_ships]) + 1e-6
    return np.asarray(_HARD_SHARE * errors / errors.sum() + (1 - _HARD_SHARE) / len(errors))


def _false_alarms(
    verifier: LogitFunction, frames: Sequence[LabelledPicture], grid: WindowGrid
) -> list[Spot]:
    """Returns the verifier's peaks outside all labels. The surer a mistake, the more copies."""
    spots = []
    for frame in frames:
        height, width, _ = frame.pixels.shape
        if min(height, width) < grid.size_px:
            continue
        scores = _scores(verifier, frame.pixels, grid)
        scores *= grid.targets(frame)[..., NEGATIVE] > 0
        peaks = find_peaks(scores, _FAINTEST_ALARM)
        worst = sorted(peaks.tolist(), key=lambda at: -scores[at[1], at[0]])[:_ALARMS_A_FRAME]
        for column, row in worst:
            x, y = (index * grid.stride_px + grid.size_px / 2 for index in (column, row))
            # Where vessels lack labels, the surest mistakes are as likely to be the labeller's.
            more = int(8 * scores[row, column]) if frame.negative_weight == 1 else 0
            spots += [(frame, (x, y))] * (1 + more)
    return spots


def _scores(verifier: LogitFunction, pixels: Pixels, grid: WindowGrid) -> Floats:
    """Scores every window, in tiles of one size so that the network is traced only once."""
    rows, columns = (len(grid.centres(side)) for side in pixels.shape[:2])
    step = _TILE_WINDOWS * grid.stride_px
    side = step + grid.size_px - grid.stride_px
    padded = np.pad(pixels, ((0, side), (0, side), (0, 0)))
    logits = [
        [
            verifier(padded[None, top : top + side, left : left + side])[0, :, :, 0]
            for left in range(0, columns * grid.stride_px, step)
        ]
        for top in range(0, rows * grid.stride_px, step)
    ]
    return sigmoid(np.block(logits)[:rows, :columns])
