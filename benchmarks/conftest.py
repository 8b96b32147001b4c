import pytest

from edgeship.datasets.simulator import simulate_harbour


@pytest.fixture(scope="session")
def harbour():
    """6 Mpx of simulated port, with 40 ships."""
    return simulate_harbour(3000, 2000, ships=40).pixels
