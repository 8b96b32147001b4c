"""What a model's file does not say: how its input is scaled, and which output is the ship.

Both are written in Keras's operations, which serve arrays and symbolic tensors alike.
"""

import math
from dataclasses import dataclass, replace
from typing import Any, Literal

import numpy as np
from keras import ops

from edgeship.errors import UsageError

Activation = Literal["sigmoid", "softmax", "logits", "probabilities"]


@dataclass(frozen=True)
class Scaling:
    """A model's input scaling, (pixel − mean) / deviation.

    Both are in RGB order, for pixels of 0–255. With `bgr`, the bands are then reversed.
    """

    name: str
    mean: tuple[float, ...] = (0, 0, 0)
    deviation: tuple[float, ...] = (1, 1, 1)
    bgr: bool = False

    @property
    def title(self) -> str:
        return f"{self.name} ({'BGR' if self.bgr else 'RGB'})"

    def reordered(self) -> "Scaling":
        """Returns this scaling with the other order of bands: BGR for RGB, or the reverse."""
        return replace(self, bgr=not self.bgr)

    def apply(self, images: Any) -> Any:
        mean, deviation = (np.array(each, np.float32) for each in (self.mean, self.deviation))
        scaled = ops.divide(ops.subtract(ops.cast(images, "float32"), mean), deviation)
        return ops.flip(scaled, axis=-1) if self.bgr else scaled


SCALINGS = (
    Scaling("0..255"),
    Scaling("0..1", deviation=(255,) * 3),
    Scaling("-1..1", (127.5,) * 3, (127.5,) * 3),
    Scaling("imagenet", (123.675, 116.28, 103.53), (58.395, 57.12, 57.375)),
    Scaling("caffe", (123.68, 116.779, 103.939), bgr=True),
)


def parse_scaling(text: str) -> Scaling:
    """Parses the name of a usual scaling, or MEAN/DEVIATION with one or three numbers in each."""
    named = {scaling.name: scaling for scaling in SCALINGS}
    if usual := named.get(text) or named.get(text.replace("-", "..")):
        return usual
    try:
        mean, deviation = (
            tuple(np.broadcast_to(np.array(part.split(","), float), 3).tolist())
            for part in text.split("/")
        )
        if all(map(math.isfinite, mean + deviation)) and min(deviation) > 0:
            return Scaling(text, mean, deviation)
    except ValueError:
        pass
    raise UsageError(
        f"There is no scaling {text!r}. Choose {', '.join(named)}, or give a mean and a deviation "
        "for pixels of 0–255, as in 105,109,100/48,40,39."
    )


@dataclass(frozen=True)
class OutputSpec:
    """How to read a model's output: its `width` numbers for each chip, and the class sought.

    A lone number is that of class 1, and class 0 is its opposite.
    """

    activation: Activation
    width: int
    class_index: int

    @property
    def title(self) -> str:
        if self.width > 1:
            kind = {"sigmoid": "sigmoids", "softmax": "in a softmax"}.get(self.activation)
            return f"class {self.class_index} of {self.width} {kind or self.activation}"
        kind = {"logits": "logit", "probabilities": "probability"}.get(self.activation)
        return f"a {'high' if self.class_index else 'low'} {kind or self.activation}"

    def scores(self, outputs: Any) -> Any:
        """Returns the scores of the class that is sought, shaped (count, 1)."""
        outputs = ops.reshape(outputs, (-1, self.width))
        if self.activation == "logits":
            outputs = ops.sigmoid(outputs) if self.width == 1 else ops.softmax(outputs)
        if self.width == 1:
            return outputs if self.class_index else ops.subtract(1.0, outputs)
        return ops.take(outputs, [self.class_index], axis=1)
