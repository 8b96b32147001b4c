"""The Muon optimiser, which takes these small networks further in a given time than Adam."""

from typing import Any

import keras


class Muon(keras.optimizers.Optimizer):  # type: ignore[misc]
    """Momentum with orthogonalised steps for hidden kernels, and Adam for all other weights.

    Keras's own Muon leaves convolutions to Adam.
    """

    def __init__(self, learning_rate: Any, decay_rate: float) -> None:
        super().__init__(learning_rate, global_clipnorm=20.0)
        self.decay_rate = decay_rate

    def build(self, variables: list[Any]) -> None:
        super().build(variables)
        self.means, self.squares = self.add_optimizer_variables(variables, ["mean", "square"])
        self.is_hidden = [len(v.shape) == 4 and "head" not in v.path for v in variables]

    def update_step(self, gradient: Any, variable: Any, learning_rate: Any) -> None:
        ops = keras.ops
        index = self._get_variable_index(variable)
        mean, square = self.means[index], self.squares[index]
        self.assign(mean, 0.9 * mean + 0.1 * gradient)
        if self.is_hidden[index]:
            direction = ops.reshape(0.9 * mean + 0.1 * gradient, (-1, variable.shape[-1]))
            step = ops.reshape(_orthogonalise(direction), variable.shape)
            step = 0.2 * max(direction.shape) ** 0.5 * step + self.decay_rate * variable
        else:
            self.assign(square, 0.99 * square + 0.01 * ops.square(gradient))
            step = mean / (ops.sqrt(square) + 1e-7)
        self.assign_sub(variable, learning_rate * step)


def _orthogonalise(matrix: Any) -> Any:
    """Brings every singular value close to one, with five Newton-Schulz steps."""
    ops = keras.ops
    x = matrix / (ops.sqrt(ops.sum(ops.square(matrix))) + 1e-7)
    for _ in range(5):
        gram = ops.transpose(x) @ x
        x = 3.4445 * x + x @ (2.0315 * gram @ gram - 4.775 * gram)
    return x
