"""Large frames that are made of real scenes."""

from pathlib import Path

import numpy as np
from PIL import Image

from edgeship.geometry import Pixels


def load_scenes(folder: Path) -> list[Pixels]:
    return [np.asarray(Image.open(file).convert("RGB")) for file in sorted(folder.glob("*.jpg"))]


def tiled(scenes: list[Pixels], side_px: int) -> Pixels:
    """A square of the scenes side by side, over and over."""
    height = min(map(len, scenes))
    row = np.concatenate([scene[:height] for scene in scenes], axis=1)
    whole = np.tile(row, (side_px // height + 1, side_px // row.shape[1] + 1, 1))
    return whole[:side_px, :side_px].copy()
