"""Composites of each kind, at the scale and in the look of one model's frames."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

from numpy.random import Generator

from edgeship.preprocessing import Preprocessing
from edgeship.training.synthesis import coarse, composites, terminals
from edgeship.training.synthesis.augmentation import augment
from edgeship.training.synthesis.labelled_pictures import LabelledPicture
from edgeship.training.synthesis.materials import Materials

# In a coarse model's pixels, few of which make a ship, only a boat can be lost in the noise.
_COARSE_SMALL_PX = 13


@dataclass(frozen=True)
class Synthesiser:
    """A maker of composites for one model.

    A model that enlarges its frames is shown a coarse sensor's view of what is painted.
    """

    materials: Materials
    preprocessing: Preprocessing

    def composite(self, rng: Generator, size: int) -> LabelledPicture:
        """Paints ships in a port, off a coast or at sea."""
        return self._painted(rng, composites.paint_ships, size)

    def terminal(self, rng: Generator, size: int) -> LabelledPicture:
        """Paints a container terminal or a dockyard, with its ships."""
        return self._painted(rng, terminals.paint_terminal, size)

    def boats(self, rng: Generator, size: int) -> LabelledPicture:
        """Paints boats, or only the clutter that looks like them."""
        return self._painted(rng, composites.paint_boats, size, is_close=True)

    def populated(self, rng: Generator, real: LabelledPicture, berths: int) -> LabelledPicture:
        """Returns a piece of a real frame with more vessels laid on it."""
        paint = partial(composites.populate, rng, self.materials, berths=berths)
        return self._sensor.view_over(rng, paint, real) if self._sensor else paint(real)

    def augment(self, rng: Generator, picture: LabelledPicture) -> LabelledPicture:
        if self._sensor:
            return augment(rng, picture, coarse.expose, _COARSE_SMALL_PX)
        return augment(rng, picture)

    @property
    def _sensor(self) -> coarse.CoarseSensor | None:
        if self.preprocessing.enlargement <= 1:
            return None
        return coarse.CoarseSensor(self.preprocessing)

    def _painted(
        self,
        rng: Generator,
        painter: Callable[[Generator, Materials, int], LabelledPicture],
        size: int,
        is_close: bool = False,
    ) -> LabelledPicture:
        paint = partial(painter, rng, self.materials)
        return self._sensor.view(rng, paint, size, is_close) if self._sensor else paint(size)
