"""Everything that needs a GPU, in one short run: the tests, parity, and the figures of the docs.

    python benchmarks/gpu_check.py [PART...] [--scenes FOLDER] [--model BUNDLE]

It needs neither TensorFlow nor rasterio, and passes over an engine that this GPU cannot run. Frames
are tiled from the pictures in FOLDER, or else from a simulated harbour. VGG16 needs PyTorch.
"""

import argparse
import statistics
import subprocess
import sys
import time
from dataclasses import dataclass
from functools import partial
from importlib.util import find_spec
from itertools import product
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
from PIL import Image

from edgeship import Detector
from edgeship.bench.timing import machine
from edgeship.bundle import Stage, load_bundle, seal_bundle
from edgeship.datasets.simulator import simulate_chips, simulate_harbour
from edgeship.engines import GPU_ENGINES, open_engine, thread_count
from edgeship.engines.gpu import driver
from edgeship.engines.native import ENDING, NativeEngine
from edgeship.engines.operations import Convolution, KernelWindow, MaxPool, save_operations
from edgeship.errors import BrokenEngineError, EngineError
from edgeship.evaluation.parity import chip_drifts
from edgeship.geometry import Pixels
from edgeship.preprocessing import Preprocessing
from edgeship.text_tables import aligned
from racing import print_ratio, race
from tiling import load_scenes, tiled

TESTS = Path(__file__).parents[1] / "tests" / "engines" / "gpu" / "test_gpu.py"
VGG16 = (64, 64, 0, 128, 128, 0, 256, 256, 256, 0, 512, 512, 512, 0, 512, 512, 512, 0)  # 0 pools
ROUNDS = 9


@dataclass(frozen=True)
class Setup:
    """`engines` are those that run on this GPU. Each part returns whether all was right."""

    engines: list[str]
    models: list[str]
    scenes: list[Pixels]

    def frame(self, side_px: int) -> Pixels:
        return tiled(self.scenes, side_px)


def tests(_: Setup) -> bool:
    command = [sys.executable, "-m", "pytest", "-q", "--noconftest", "-o", "addopts=", TESTS]
    return subprocess.run(command).returncode == 0


def parity(setup: Setup) -> bool:
    """Against the FP32 graph on the CPU, which export has held to Keras."""
    faults = []
    for bundle in map(load_bundle, setup.models):
        chips = simulate_chips(600, bundle.stage("verifier").input_px)
        drifts = chip_drifts(bundle, *chips, setup.engines, "onnxruntime")
        print(f"{bundle.name}\n{aligned([drift.row() for drift in drifts if not drift.skipped])}")
        faults += [f"{drift.title} {drift.fault}" for drift in drifts if drift.fault]
    print(*faults, sep="\n")
    return not faults


def detect(setup: Setup) -> bool:
    """The whole of `detect` from memory, beside the bus and all the cores."""
    agrees = True
    for side_px, model in product((8192, 2048, 256), setup.models):
        frame, names = setup.frame(side_px), [*setup.engines, "native"]
        detectors, mpx = {name: Detector(model, name) for name in names}, side_px**2 / 1e6
        ships = {name: detector.detect(frame).detections for name, detector in detectors.items()}
        print(f"\n{model}, {side_px} px square:", {name: len(ships[name]) for name in ships})
        agrees &= ships.get("native-cuda", ships["native"]) == ships["native"]
        contenders = {name: (partial(d.detect, frame), mpx) for name, d in detectors.items()}
        if side_px == 8192:
            contenders |= {name: (work, mpx) for name, work in _uploads(frame).items()}
        rates = race(contenders, ROUNDS, "Mpx/s")
        for name in setup.engines:
            print_ratio(rates, name, "native")
    return agrees


def _uploads(frame: Pixels) -> dict[str, partial[None]]:
    from edgeship.engines.gpu import device
    from edgeship.engines.gpu.lanes import Lane

    lane, pinned = Lane(), device.PinnedMemory(frame.size)
    address = lane.buffer("frame", frame.size)

    def bus(memory: device.PinnedMemory) -> None:
        lane.stream.copy(address, memory.address, memory.size)
        lane.wait()

    def staged(threads: int) -> None:
        lane.upload_rows(frame, address, 0, frame.shape[1], threads)
        lane.wait()

    return {
        "upload from pinned memory": partial(bus, pinned),
        "upload from an array": partial(staged, thread_count(None)),
    }


def stages(setup: Setup) -> bool:
    """Each network alone, on chips in the host's memory."""
    bundle, chips = load_bundle("ships"), np.tile(simulate_chips(256)[0], (16, 1, 1, 1))
    for stage in (bundle.stage("verifier"), bundle.stage("judge")):
        print(f"\nThe {stage.name}")
        engines = [open_engine(bundle, stage, name) for name in (*setup.engines, "native")]
        race({e.name: (partial(e.run, chips), len(chips)) for e in engines}, ROUNDS, "chips/s")
    return True


def vgg16(setup: Setup) -> bool:
    """Both have random weights, and take chips from the host's memory."""
    if "native-cuda" not in setup.engines or not find_spec("torch"):
        print("This needs native-cuda and PyTorch.")
        return True
    import torch
    from torch import nn

    from edgeship.engines.gpu.native_cuda import NativeCudaEngine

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
    def in_pytorch(batch: int) -> list[object]:
        batches = torch.from_numpy(chips).split(batch)
        return [network(batch.cuda().permute(0, 3, 1, 2).half() / 255).cpu() for batch in batches]

    with TemporaryDirectory() as folder:
        stage = Stage("verifier", 80, ("score",), 0.5)
        save_operations(Path(folder, f"verifier.{ENDING}"), random_vgg16())
        bundle = seal_bundle(Path(folder), "classify", "ship", Preprocessing(3.0), [stage], {})
        on_gpu, on_cpu = (
            kind(bundle, stage, "int8", thread_count(None))
            for kind in (NativeCudaEngine, NativeEngine)
        )
    peers = {f"PyTorch, batches of {batch}": partial(in_pytorch, batch) for batch in (256, 1024)}
    works = {**peers, on_gpu.name: partial(on_gpu.run, chips)}
    rates = race({name: (work, len(chips)) for name, work in works.items()}, ROUNDS, "chips/s")
    for peer in peers:
        print_ratio(rates, on_gpu.name, peer)
    scores, expected = on_gpu.run(chips)["score"][-64:], on_cpu.run(chips[-64:])["score"]
    return np.array_equal(scores, expected) and len(np.unique(scores)) > 32


def random_vgg16() -> list[Convolution | MaxPool]:
    """Scaled so that its activations neither die out nor saturate."""
    rng, padded = np.random.default_rng(0), KernelWindow(3, 3, 1, 1, 1, 1, 1)
    layers = [
        *((padded, width) for width in VGG16),
        (KernelWindow(2, 2), 1024),
        (KernelWindow(1, 1), 1),
    ]
    operations, inputs = [], 3
    for source, (window, outputs) in enumerate(layers):
        if not outputs:
            operations.append(MaxPool(source, KernelWindow(2, 2, 2)))
            continue
        weights = rng.integers(-63, 64, (window.height, window.width, inputs, outputs), np.int8)
        gain = (1.3 if outputs > 1 else 0.01) / np.linalg.norm(weights.reshape(-1, outputs), axis=0)
        zeros = (np.zeros(inputs, np.uint8), weights, np.zeros(outputs, np.int32))
        operations.append(Convolution(source, window, *zeros, gain.astype(np.float32)))
        inputs = outputs
    return operations


def commands(setup: Setup) -> bool:
    """`edgeship detect` on JPEG files, from the start of its process to the end."""
    with TemporaryDirectory() as folder:
        for side_px, count in ((2236, 1), (8192, 1), (2236, 60)):
            files = [Path(folder, f"{side_px}-{number}.jpg") for number in range(count)]
            Image.fromarray(setup.frame(side_px)).save(files[0], quality=92)
            for number, file in enumerate(files[1:]):  # copies would be scanned once
                file.write_bytes(files[0].read_bytes() + bytes(number + 1))
            for engine in ("auto", "native", *setup.engines):
                command = [sys.executable, "-m", "edgeship", "detect", *files, "--engine", engine]
                seconds = statistics.median(
                    _seconds(command) for _ in range(3 if count == 1 else 1)
                )
                print(f"{count} × {side_px**2 / 1e6:.0f} Mpx, {engine:12} {seconds:6.2f} s")
    return True


def _seconds(command: list[object]) -> float:
    started = time.perf_counter()
    subprocess.run(list(map(str, command)), check=True, capture_output=True)
    return time.perf_counter() - started


PARTS = {part.__name__: part for part in (tests, parity, detect, stages, vgg16, commands)}


def main(parts: list[str], scenes: Path | None, models: list[str]) -> int:
    engines, failed = [], []
    for name in GPU_ENGINES:
        try:
            print(f"{name}: {Detector('ships', name).engine.detail}")
            engines.append(name)
        except EngineError as error:
            print(error)
            if isinstance(error, BrokenEngineError):
                failed.append(name)
    if not engines:
        print(f"Nothing was checked: {driver.gpu_fault() or 'no engine runs'}.", file=sys.stderr)
        return 3
    print(f"{machine()['processor']}, {thread_count(None)} threads")
    pictures = load_scenes(scenes) if scenes else [simulate_harbour(2000, 2000).pixels]
    setup = Setup(engines, ["ships-fast", "ships", *models], pictures)
    for name in parts or PARTS:
        print(f"\n# {name}", flush=True)
        if not PARTS[name](setup):
            failed.append(name)
    print(f"\nFailed: {', '.join(failed)}" if failed else "\nAll is right.")
    return int(bool(failed))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument(
        "parts", nargs="*", metavar="PART", help=f"{', '.join(PARTS)}; by default all"
    )
    parser.add_argument("--scenes", type=Path, metavar="FOLDER")
    parser.add_argument("--model", dest="models", action="append", default=[], metavar="BUNDLE")
    arguments = parser.parse_args()
    if unknown := set(arguments.parts) - set(PARTS):
        parser.error(f"there is no part {unknown.pop()}")
    sys.exit(main(**vars(arguments)))
