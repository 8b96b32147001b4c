"""Ever thicker haze over pictures, to find the contrast at which their ships are lost."""

from collections.abc import Iterator

import numpy as np

from edgeship.datasets.painting import to_pixels
from edgeship.geometry import Pixels

_CLARITIES = np.geomspace(1, 0.02, 14).astype(np.float32)


def faded(pictures: Pixels, air: tuple[float, ...]) -> Iterator[Pixels]:
    """Yields the pictures under ever thicker haze of the colour `air`, starting with none."""
    colour = np.array(air, np.float32)
    return (to_pixels(colour + clarity * (pictures - colour)) for clarity in _CLARITIES)
