"""Each engine's networks alone: pytest benchmarks"""

import pytest

from edgeship.bundle import load_bundle
from edgeship.datasets.simulator import simulate_chips
from edgeship.engines import open_engine
from edgeship.errors import BrokenEngineError, EngineError
from edgeship.evaluation.parity import engine_choices

pytestmark = pytest.mark.parametrize("choice", [*engine_choices(), ("keras", "fp32")], ids="-".join)


def engine_for(stage, choice):
    bundle = load_bundle("ships")
    try:
        return open_engine(bundle, bundle.stage(stage), *choice)
    except BrokenEngineError:
        raise
    except EngineError as absent:
        pytest.skip(str(absent))


@pytest.mark.benchmark(group="screener, 6 Mpx")
def test_screener(benchmark, choice, harbour):
    scores = benchmark(engine_for("screener", choice).run, harbour[None])["score"]
    assert scores.shape == (1, 241, 366, 1)


@pytest.mark.parametrize("batch", [1, 64])
@pytest.mark.parametrize("stage", list(load_bundle("ships").stages)[1:])
def test_chips(benchmark, choice, stage, batch):
    benchmark.group = f"{stage}, {batch} chips"
    scores = benchmark(engine_for(stage, choice).run, simulate_chips(batch)[0])["score"]
    assert scores[0] > 0.5
