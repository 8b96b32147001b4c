import os
import sys
from dataclasses import dataclass
from importlib.util import find_spec
from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings

from edgeship import Detector
from edgeship.cli import main
from support import HARBOUR

os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")

settings.register_profile(
    "seeded",
    derandomize=True,
    database=None,
    deadline=None,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")


@pytest.fixture(scope="session", autouse=True)
def own_cache(tmp_path_factory):
    os.environ["EDGESHIP_CACHE"] = str(tmp_path_factory.mktemp("cache"))


@pytest.fixture(scope="session")
def detector():
    return Detector(engine="native")


@pytest.fixture(scope="session")
def clean(detector):
    """The report on the plain pixels of the test harbour, which every other form must match."""
    return detector.detect(HARBOUR.pixels)


@pytest.fixture(scope="session")
def data():
    if not (folder := os.environ.get("EDGESHIP_DATA")):
        pytest.skip("set EDGESHIP_DATA to the folder of real imagery")
    return Path(folder)


@dataclass
class Ran:
    code: int
    out: str
    err: str


@pytest.fixture
def cli(monkeypatch, capfd, tmp_path):
    """Runs the command line in this process, in an empty folder."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("signal.signal", lambda *_: None)

    def run(*arguments):
        capfd.readouterr()
        monkeypatch.setattr(sys, "argv", ["edgeship", *map(str, arguments)])
        with pytest.raises(SystemExit) as stop:
            main()
        return Ran(stop.value.code or 0, *capfd.readouterr())

    return run


@pytest.fixture
def rtx():
    if not find_spec("tensorrt_rtx_bindings"):
        pytest.skip("needs TensorRT-RTX, which exists for Linux on x86-64")
