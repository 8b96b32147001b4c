"""Pictures faded step by step, until their ships are lost."""

from collections.abc import Iterator

import numpy as np

from edgeship.datasets.painting import to_pixels
from edgeship.geometry import Pixels

_CLARITIES = np.geomspace(1, 0.02, 14).astype(np.float32)


def faded(pictures: Pixels, air: tuple[float, ...]) -> Iterator[Pixels]:
    """Under ever thicker haze of that colour. The first step is the pictures as they are."""
    colour = np.array(air, np.float32)
    return (to_pixels(colour + clarity * (pictures - colour)) for clarity in _CLARITIES)
