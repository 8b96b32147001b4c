"""Dense supervision: a target for every window of a picture, and the losses over them.

Both stages are stacks of unpadded convolutions, so one pass over a picture trains on all of its
windows: each ship at several offsets, and hundreds of negatives beside it.
"""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
from keras import ops
from numpy.typing import NDArray

from edgeship.geometry import GEOMETRY_CHANNELS, Box, Floats, encode
from edgeship.training.synthesis.labelled_pictures import LabelledPicture

# The channels of a target. The first three are weights; a geometry that is not known is NaN.
POSITIVE, NEGATIVE, MEASURED = range(3)
TARGET_CHANNELS = 3 + GEOMETRY_CHANNELS

_SHORTEST_PX = 3.0
_LENGTH = 5  # the channel of log length
_LARGE_CODE = math.log(0.5)  # a length of 30 pixels, as that channel holds it
# Errors in offset (units of 8 px), log length, log width and the doubled axis.
_GEOMETRY_WEIGHTS = np.array([0.6, 0.6, 3.0, 1.5, 1.0, 1.0], np.float32)


@dataclass(frozen=True)
class WindowGrid:
    """The positions of a stage's windows, and the rule for which of them show a ship.

    A window within `centred_px` of a ship's centre is a positive; with a stride of 8 px, some
    window is that close to any point. A window beyond `nearby_px` shows part of a ship at most, and
    is a negative. These distances are to a stretch of the hull's axis, which reaches at least the
    share `slack` of its length each way from the centre.
    """

    size_px: int
    stride_px: int
    centred_px: float = 6.5
    nearby_px: float = 15.0
    slack: float = 0.0

    def centres(self, extent_px: int) -> Floats:
        """Returns the coordinates of the windows' centres along one side of a picture."""
        return np.arange(0, extent_px - self.size_px + 1, self.stride_px) + self.size_px / 2

    def targets(self, picture: LabelledPicture) -> Floats:
        """Returns the target of every window, shaped (rows, columns, `TARGET_CHANNELS`)."""
        height, width, _ = picture.pixels.shape
        x, y = np.meshgrid(self.centres(width), self.centres(height))
        targets = np.zeros((*x.shape, TARGET_CHANNELS), np.float32)
        visible = picture.pixels[y.astype(int), x.astype(int)].any(axis=-1)
        targets[..., NEGATIVE] = visible * picture.negative_weight
        for centre_x, centre_y, radius in picture.unsure:
            near = self._windows_near(centre_x, centre_y, radius)
            targets[near][np.hypot(x[near] - centre_x, y[near] - centre_y) <= radius, NEGATIVE] = 0
        nearest = np.full(x.shape, np.inf)
        for ship in picture.ships:
            if 0 < ship.x_px < width and 0 < ship.y_px < height:
                near = self._windows_near(
                    ship.x_px, ship.y_px, self._slack_px(ship) + self.nearby_px
                )
                self._mark(ship, targets[near], nearest[near], x[near], y[near], visible[near])
        return targets

    def _windows_near(self, x_px: float, y_px: float, reach_px: float) -> tuple[slice, slice]:
        """Returns the rows and columns that hold every window within reach of a place."""

        def span(at_px: float) -> slice:
            middle = (at_px - self.size_px / 2) / self.stride_px
            half = reach_px / self.stride_px
            return slice(max(0, math.floor(middle - half)), max(0, math.ceil(middle + half) + 1))

        return span(y_px), span(x_px)

    def _slack_px(self, ship: Box) -> float:
        """Returns how far along a hull its centre reaches. With no end in view, that is far."""
        if math.isnan(ship.axis_deg) or math.isnan(ship.length_px):
            return 0
        return max(self.slack * ship.length_px, (ship.length_px - 0.8 * self.size_px) / 3)

    def _mark(
        self,
        ship: Box,
        targets: Floats,
        nearest: Floats,
        x: Floats,
        y: Floats,
        visible: NDArray[np.bool_],
    ) -> None:
        """Writes a ship into the `targets` of the windows at (x, y), unless another is nearer."""
        distance = np.hypot(x - ship.x_px, y - ship.y_px)
        if slack_px := self._slack_px(ship):
            along, across = ship.local(x, y)
            distance = np.hypot(np.maximum(np.abs(along) - slack_px, 0), across)
        targets[distance < self.nearby_px, NEGATIVE] = 0
        own = (distance < np.minimum(nearest, self.nearby_px - 2)) & visible
        if not own.any() or ship.length_px < _SHORTEST_PX:
            return
        nearest[own] = distance[own]
        centred = distance[own] < self.centred_px
        targets[own, POSITIVE] = centred / math.sqrt(max(centred.sum(), 2) * 2)
        targets[own, MEASURED] = np.where(centred, 3, 1) / (own.sum() + 2 * centred.sum())
        seen = np.broadcast_arrays(
            ship.x_px - x[own], ship.y_px - y[own], ship.length_px, ship.width_px, ship.axis_deg
        )
        targets[own, 3:] = encode(np.stack(seen, axis=-1))


def screener_loss(targets: Any, outputs: Any) -> Any:
    """A focal loss that favours recall, since a false candidate costs only the verifier's time."""
    return _focal_loss(targets, outputs[..., 0], miss_cost=4.0)


def ship_screener_loss(targets: Any, outputs: Any) -> Any:
    """The screener's loss with a higher cost for missing a ship than for missing a boat.

    Composites hold more boats than ships, but a missed ship matters more.
    """
    miss_costs = ops.where(targets[..., _LENGTH] > _LARGE_CODE, 7.0, 3.5)
    return _focal_loss(targets, outputs[..., 0], miss_costs)


def verifier_loss(targets: Any, outputs: Any) -> Any:
    """A focal loss on the score, plus the error of the geometry."""
    scores = _focal_loss(targets, outputs[..., 0], miss_cost=1.5)
    return scores + 0.6 * _geometry_loss(targets, outputs)


def judge_loss(targets: Any, outputs: Any) -> Any:
    """Cross-entropy on the score, plus the error of the geometry."""
    return chip_loss(targets, outputs) + 0.2 * _geometry_loss(targets, outputs)


def _geometry_loss(targets: Any, outputs: Any) -> Any:
    wanted = targets[..., 3:]
    errors = ops.where(ops.isnan(wanted), 0.0, ops.nan_to_num(wanted) - outputs[..., 1:])
    errors = ops.sum(ops.sqrt(ops.square(errors) + 4e-4) * _GEOMETRY_WEIGHTS, axis=-1)
    return ops.sum(errors * targets[..., MEASURED], axis=(1, 2))


def _focal_loss(targets: Any, logits: Any, miss_cost: Any) -> Any:
    """Cross-entropy in which the many easy negatives count for almost nothing."""
    misses = targets[..., POSITIVE] * ops.softplus(-logits)
    alarms = targets[..., NEGATIVE] * ops.softplus(logits) * ops.sigmoid(logits)
    return ops.sum(miss_cost * misses + alarms, axis=(1, 2))


def chip_loss(targets: Any, outputs: Any) -> Any:
    """Plain cross-entropy, since chips have too few easy negatives to need a focal loss."""
    logits = outputs[..., 0]
    losses = targets[..., POSITIVE] * ops.softplus(-logits)
    return ops.sum(losses + targets[..., NEGATIVE] * ops.softplus(logits), axis=(1, 2))
