import gc
import json
import os
import subprocess
import sys
from dataclasses import dataclass
from importlib.util import find_spec
from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings

from edgeship import Detector
from edgeship.cli import main
from edgeship.jobs.job import forget_predictor
from support import HARBOUR, ROOT, gpu_stand_in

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


@dataclass
class Site:
    url: str
    folder: Path

    def misbehave(self, **faults):
        """See web_server.py."""
        (self.folder / "faults.json").write_text(json.dumps(faults))


@pytest.fixture
def site(tmp_path, monkeypatch):
    """Serves the test's own folder on loopback."""
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    command = [sys.executable, ROOT / "tests" / "support" / "web_server.py"]
    with subprocess.Popen(
        command, cwd=tmp_path, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL
    ) as server:
        yield Site(f"http://127.0.0.1:{int(server.stdout.readline())}", tmp_path)
        server.kill()


@pytest.fixture(scope="session", params=[1, 3], ids="{} threads".format)
def threaded(request):
    return Detector(engine="native", threads=request.param)


@pytest.fixture(scope="session")
def emulated_kernels(tmp_path_factory):
    """The GPU's kernels, built for this processor, unless a test has named a build of them."""
    pytest.importorskip("cuda.bindings")
    named = os.environ.get("EDGESHIP_EMULATED_KERNELS")
    return named or gpu_stand_in.build_kernels(tmp_path_factory.mktemp("kernels"), "-O3")


@pytest.fixture
def cuda(monkeypatch, tmp_path, emulated_kernels):
    """A stand-in for a GPU."""
    monkeypatch.setenv("EDGESHIP_CACHE", str(tmp_path / "cache"))
    return gpu_stand_in.install(monkeypatch, emulated_kernels)


@pytest.fixture
def tensorrt(cuda, monkeypatch):
    """The stand-in GPU, with a stand-in TensorRT whose version `install` changes."""
    from edgeship.engines.gpu import tensorrt_builder

    def install(version):
        cuda.trt = gpu_stand_in.tensorrt_module(cuda, version)
        library = tensorrt_builder.TensorRt(cuda.trt)
        monkeypatch.setattr(tensorrt_builder, "load_tensorrt", lambda: library)

    cuda.install = install
    install("10.7.0")
    yield cuda
    cuda._failing = None
    forget_predictor()
    gc.collect()


@pytest.fixture
def rtx():
    if not find_spec("tensorrt_rtx_bindings"):
        pytest.skip("needs TensorRT-RTX, which exists for Linux on x86-64")
