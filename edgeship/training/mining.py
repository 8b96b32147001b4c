"""Hard examples: the chips that a verifier gets wrong, and its false alarms in real frames."""

from collections.abc import Callable, Sequence

import numpy as np

from edgeship.engines.protocol import sigmoid
from edgeship.geometry import Floats, Pixels, Point
from edgeship.scan.screening import find_peaks
from edgeship.training.curriculum import Emphasis
from edgeship.training.materials import Backdrop, Materials
from edgeship.training.windows import NEGATIVE, Grid

Network = Callable[[Pixels], Floats]

_FAINTEST_ALARM, _ALARMS_A_FRAME = 0.03, 150
_HARD_SHARE = 0.4
_STRIP_WINDOWS = 64


def mine(verifier: Network, materials: Materials, grid: Grid) -> Emphasis:
    """`verifier` gives the logits of every window."""
    scenes = materials.scenes
    ships = [(scene, (ship.x_px, ship.y_px)) for scene in scenes for ship in scene.ships]
    alarms = _false_alarms(verifier, scenes, grid)
    # A few ships must not drown among many alarms.
    repeats = max(1, len(alarms) // (2 * len(ships) + 1))
    land_alarms = _false_alarms(verifier, materials.lands, grid)
    return Emphasis(_chip_odds(verifier, materials), land_alarms, alarms + ships * repeats)


def _chip_odds(verifier: Network, materials: Materials) -> Floats:
    if not materials.chips:
        return np.empty(0)
    parts = np.array_split(np.stack(materials.chips), len(materials.chips) // 256 + 1)
    scores = sigmoid(np.concatenate([verifier(part)[:, 0, 0, 0] for part in parts]).astype(float))
    errors = np.abs(scores - [ship is not None for ship in materials.chip_ships]) + 1e-6
    return np.asarray(_HARD_SHARE * errors / errors.sum() + (1 - _HARD_SHARE) / len(errors))


def _false_alarms(
    verifier: Network, frames: Sequence[Backdrop], grid: Grid
) -> list[tuple[Backdrop, Point]]:
    """Places outside every labelled box and circle; the surer the mistake, the more copies."""
    spots = []
    for frame in frames:
        height, width, _ = frame.pixels.shape
        if min(height, width) < grid.size_px:
            continue
        step = _STRIP_WINDOWS * grid.stride_px
        strips = [
            frame.pixels[None, top : top + step + grid.size_px - grid.stride_px]
            for top in range(0, height - grid.size_px + 1, step)
        ]
        scores = sigmoid(np.concatenate([verifier(strip)[0, :, :, 0] for strip in strips]))
        scores *= grid.targets(frame)[..., NEGATIVE]
        peaks = find_peaks(scores, _FAINTEST_ALARM)
        worst = sorted(peaks.tolist(), key=lambda at: -scores[at[1], at[0]])[:_ALARMS_A_FRAME]
        for column, row in worst:
            x, y = (index * grid.stride_px + grid.size_px / 2 for index in (column, row))
            spots += [(frame, (x, y))] * (1 + int(8 * scores[row, column]))
    return spots
