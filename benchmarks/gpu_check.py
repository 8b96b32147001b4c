"""Everything that needs a GPU, in one short run: tests, parity, the bench and two ceilings.

    python benchmarks/gpu_check.py [BUNDLE...] [--json FILE]

It needs neither TensorFlow nor rasterio. Parity is against the FP32 graph on the CPU, which export
has held to Keras. Give a VGG16 bundle to compare it with PyTorch, where that is installed.
"""

import argparse
import json
import subprocess
import sys
from functools import partial
from importlib.util import find_spec
from pathlib import Path

import numpy as np

from edgeship import Detector
from edgeship.bench.table import Plan, as_text, run_bench
from edgeship.bundle import load_bundle
from edgeship.datasets.simulator import simulate_chips, simulate_harbour
from edgeship.engines import GPU_ENGINES, driver
from edgeship.errors import EngineError
from edgeship.evaluation.parity import chip_drifts
from edgeship.reports.tables import aligned
from racing import print_ratio, race

TESTS = Path(__file__).parents[1] / "tests" / "test_gpu.py"
VGG16 = (64, 64, 0, 128, 128, 0, 256, 256, 256, 0, 512, 512, 512, 0, 512, 512, 512, 0)  # 0 pools


def working(model: str, precision: str | None = None) -> dict[str, Detector]:
    detectors = {}
    for name in GPU_ENGINES:
        try:
            detectors[name] = Detector(model, name, precision)
        except EngineError as error:
            print(error)
    return detectors


def screener_against_the_bus() -> None:
    from edgeship.engines import device

    frame = np.tile(simulate_harbour(2000, 2000).pixels, (4, 4, 1))
    stream, mirror, size_gb = device.Stream(), device.Mirror(frame.size, np.uint8), frame.size / 1e9
    contenders = {"upload": (lambda: (mirror.upload(frame.size, stream), stream.wait()), size_gb)}
    detectors = working("ships")
    contenders |= {name: (partial(d.score_map, frame), size_gb) for name, d in detectors.items()}
    rates = race(contenders, 7, "GB/s")
    for name in detectors:
        print_ratio(rates, name, "upload")


def vgg16_against_pytorch(model: str) -> None:
    import torch
    from torch import nn

    layers, channels = [], 3
    for width in VGG16:
        layers += (
            [nn.Conv2d(channels, width, 3, padding=1), nn.ReLU()] if width else [nn.MaxPool2d(2)]
        )
        channels = width or channels
    head = [nn.Flatten(), nn.Linear(2048, 1024), nn.ReLU(), nn.Linear(1024, 1), nn.Sigmoid()]
    network = nn.Sequential(*layers, *head).to(
        "cuda", torch.half, memory_format=torch.channels_last
    )
    torch.backends.cudnn.benchmark = True
    chips = np.tile(simulate_chips(256)[0], (8, 1, 1, 1))

    @torch.inference_mode()
    def in_pytorch() -> list[object]:
        batches = torch.from_numpy(chips).split(256)
        return [network(batch.cuda().permute(0, 3, 1, 2).half() / 255).cpu() for batch in batches]

    detectors = working(model, "fp16")
    contenders = {name: (partial(d.engine.run, chips), len(chips)) for name, d in detectors.items()}
    rates = race({"PyTorch": (in_pytorch, len(chips)), **contenders}, 7, "chips/s")
    for name in detectors:
        print_ratio(rates, name, "PyTorch")


def main(models: list[str], json_file: Path | None) -> int:
    if fault := driver.gpu_fault():
        print(f"Nothing was checked: this needs a GPU, and {fault}.", file=sys.stderr)
        return 3
    if not working("ships"):
        return 3
    failed = (
        subprocess.run([sys.executable, "-m", "pytest", "-q", "--noconftest", TESTS]).returncode
        != 0
    )
    for bundle in map(load_bundle, models):
        chips = simulate_chips(600, bundle.stage("verifier").input_px)
        drifts = chip_drifts(bundle, *chips, GPU_ENGINES, "onnxruntime")
        print(f"{bundle.name}\n{aligned([drift.row() for drift in drifts if not drift.skipped])}")
        for drift in drifts:
            if problem := drift.fault or drift.skipped:
                print(f"{drift.title}: {problem}")
        failed |= any(drift.fault for drift in drifts)
    bench = run_bench(Plan(["ships", *models], quick=True))
    print(as_text(bench))
    if json_file:
        json_file.write_text(json.dumps(bench, indent=2))
    if find_spec("cuda") and find_spec("cuda.bindings"):
        screener_against_the_bus()
    for model in models if find_spec("torch") else ():
        if load_bundle(model).training["recipe"].get("architecture") == "vgg16":
            vgg16_against_pytorch(model)
    return int(failed)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("models", nargs="*", metavar="BUNDLE", help="bundles besides `ships`")
    parser.add_argument("--json", dest="json_file", type=Path)
    sys.exit(main(**vars(parser.parse_args())))
