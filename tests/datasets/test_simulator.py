"""The scene simulator."""

import numpy as np

from edgeship.datasets.simulator import simulate_harbour


def test_simulation_is_seeded():
    first, again, other = (simulate_harbour(700, 400, seed=seed) for seed in (1, 1, 2))
    assert first.ships == again.ships != other.ships
    np.testing.assert_array_equal(first.pixels, again.pixels)
