"""edgeship against OpenVINO and ONNX Runtime on one core, as ratios from a single run.

    pip install --no-deps openvino
    python benchmarks/peers.py SCENES [--yolo yolo26n.int8.onnx] [--avx2]

The peers run the shipped `screener.int8.onnx`. Each gets the form of that graph and the strip
height that suit it best, static shapes, and its strips cut and laid out beforehand at no charge.
All contenders then take turns, and a ratio is the median over rounds, so that a noisy machine slows
all alike.
"""

import argparse
import os
import statistics
import subprocess
import sys
from collections.abc import Callable, Iterator
from functools import partial
from itertools import product
from pathlib import Path
from tempfile import TemporaryDirectory

if "--avx2" in sys.argv:  # both are read when the libraries load
    os.environ |= {"EDGESHIP_ISA": "avx2", "ONEDNN_MAX_CPU_ISA": "AVX2"}

import numpy as np
import onnx
import onnxruntime
import openvino
from onnx import TensorProto, helper, numpy_helper

from edgeship import Detector
from edgeship.bench.timing import machine
from edgeship.bundle import SHIPPED
from edgeship.datasets.simulator import simulate_sea
from edgeship.engines import open_engine
from edgeship.engines.operations import Convolution, load_operations
from edgeship.frames.deliveries.listing import expand
from edgeship.frames.opening import open_frame
from edgeship.geometry import Box, Pixels
from racing import Work, fastest, print_ratio, race

Runner = Callable[[Pixels], np.ndarray]

CEILING = Path(__file__).parents[1] / "cpp_ext" / "tests" / "ceiling.cpp"
WINDOW_PX, STRIDE_PX = 80, 8
STRIP_WINDOWS = (16, 32, 64, 10_000)


def graph_forms(path: Path) -> Iterator[tuple[str, onnx.ModelProto, Callable[[Pixels], Pixels]]]:
    """The same integers written in several ways, each with the layout that it wants for input."""
    for layout, requantised in product(("interleaved", "planar", "12 channels"), (False, True)):
        model = onnx.load(path)
        graph, dims = model.graph, model.graph.input[0].type.tensor_type.shape.dim
        first, (pixels, *steps) = graph.node[0], graph.node[1].input  # a Transpose, and its reader
        prepare: Callable[[Pixels], Pixels] = np.ascontiguousarray
        if layout == "planar":
            first.CopyFrom(helper.make_node("Identity", ["image"], [pixels]))
            dims[1].dim_value, dims[3].dim_param = 3, "columns_px"
            prepare = lambda strip: np.ascontiguousarray(strip.transpose(0, 3, 1, 2))  # noqa: E731
        elif layout == "12 channels":  # four pixels side by side, read as one
            tensor = next(tensor for tensor in graph.initializer if len(tensor.dims) == 4)
            weights = numpy_helper.to_array(tensor).transpose(0, 3, 1, 2).reshape(-1, 12, 4, 1)
            tensor.CopyFrom(numpy_helper.from_array(weights, tensor.name))
            for setting in next(node for node in graph.node if node.op_type == "Conv").attribute:
                if setting.name in ("kernel_shape", "strides"):
                    setting.ints[1] = 1
            dims[3].dim_value = 12
            prepare = lambda strip: np.ascontiguousarray(strip).reshape(1, len(strip[0]), -1, 12)  # noqa: E731
        if requantised:  # some engines choose integer kernels only after a whole Q/DQ pair
            first.output[0] = "raw"
            graph.node.insert(1, helper.make_node("Cast", ["raw"], ["real"], to=TensorProto.FLOAT))
            graph.node.insert(2, helper.make_node("QuantizeLinear", ["real", *steps], [pixels]))
        yield layout + ", requantised" * requantised, model, prepare


def on_openvino(model: onnx.ModelProto | Path, shape: tuple[int, ...], threads: int = 1) -> Runner:
    core = openvino.Core()
    network = core.read_model(model if isinstance(model, Path) else model.SerializeToString())
    network.reshape(list(shape))
    request = core.compile_model(
        network, "CPU", {"INFERENCE_NUM_THREADS": threads}
    ).create_infer_request()
    return lambda strip: request.infer(strip, share_inputs=True, share_outputs=True)[0]


def on_onnxruntime(model: onnx.ModelProto, shape: tuple[int, ...]) -> Runner:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    session = onnxruntime.InferenceSession(
        model.SerializeToString(), options, ["CPUExecutionProvider"]
    )
    return lambda strip: session.run(None, {"image": strip})[0]


def peer_work(load, model, prepare, windows: int, scenes: list[Pixels]) -> Work:
    step, jobs, runners = windows * STRIDE_PX, [], {}
    for scene in scenes:
        for top in range(0, len(scene) - WINDOW_PX + 1, step):
            strip = prepare(scene[None, top : top + step + WINDOW_PX - STRIDE_PX])
            if strip.shape not in runners:
                runners[strip.shape] = load(model, strip.shape)
            jobs.append((runners[strip.shape], strip))
    return lambda: [run(strip) for run, strip in jobs]


def tuned_peer(name: str, load, graph: Path, scenes: list[Pixels], expected: np.ndarray) -> Work:
    choices = {}
    for form, model, prepare in graph_forms(graph):
        whole = prepare(scenes[0][None])
        error = np.abs(load(model, whole.shape)(whole).reshape(expected.shape) - expected)
        assert error.mean() < 1e-3, f"{name} gives other scores on the {form} graph"
        for windows in STRIP_WINDOWS:
            choices[f"{form}, in strips of up to {windows} windows"] = (model, prepare, windows)
    best = fastest({title: peer_work(load, *c, scenes[:1]) for title, c in choices.items()}, 15)
    print(f"{name} is fastest on the graph that is {best}")
    return peer_work(load, *choices[best], scenes)


def products(layers: list[Convolution], *size_px: int) -> int:
    sides, total = np.array(size_px), 0
    for layer in layers:
        sides = (sides - len(layer.weights)) // layer.window.stride + 1
        total += layer.weights.size * int(sides.prod())
    return total


def build_ceiling(instruction_set: str, folder: str) -> str | None:
    """A program that prints the ceiling, on x86 alone."""
    flags = {"avx2": ["-mavx2"], "avx512-vnni": ["-mavx512f", "-mavx512vnni"]}.get(instruction_set)
    if flags is None:
        return None
    subprocess.run(["c++", "-O3", *flags, CEILING, "-o", f"{folder}/ceiling"], check=True)
    return f"{folder}/ceiling"


def main(folder: Path, yolo: Path | None, rounds: int, avx2: bool) -> None:
    scenes = []
    for location in expand(folder):
        with open_frame(location) as frame:
            height, width = (
                side // STRIDE_PX * STRIDE_PX for side in (frame.height_px, frame.width_px)
            )
            scenes.append(np.ascontiguousarray(frame.whole()[:height, :width]))
    mpx = sum(scene.size for scene in scenes) / 3e6
    one, two = (Detector(engine="native", threads=threads) for threads in (1, 2))
    stage = one.bundle.stage("screener")
    dense, graph = (
        open_engine(one.bundle, stage, "native", threads=1),
        one.bundle.file(stage, "int8.onnx"),
    )
    expected = dense.run(scenes[0][None])["score"]
    print(f"{machine()['processor']}; {dense.detail}; {mpx:.1f} Mpx in {len(scenes)} scenes")

    contenders = {
        "OpenVINO": (tuned_peer("OpenVINO", on_openvino, graph, scenes, expected), mpx),
        "ONNX Runtime": (tuned_peer("ONNX Runtime", on_onnxruntime, graph, scenes, expected), mpx),
        "dense kernel": (lambda: [dense.run(scene[None]) for scene in scenes], mpx),
        "score_map": (lambda: list(map(one.score_map, scenes)), mpx),
        "score_map, two threads": (lambda: list(map(two.score_map, scenes)), mpx),
    }
    sea, detects = simulate_sea(4000, 3000, [Box(2000, 1500, 70, 11, 30)]).pixels, []
    for model in sorted(folder.name for folder in SHIPPED.glob("ships*")):
        detect = Detector(model, "native", threads=1).detect
        contenders[model] = (lambda detect=detect: list(map(detect, scenes)), mpx)
        contenders[f"{model}, open sea"] = (partial(detect, sea), sea.size / 3e6)
        detects += [(model, "YOLO"), (f"{model}, open sea", "YOLO")]
    if yolo:
        tile = np.float32(scenes[0][None, :640, :640].transpose(0, 3, 1, 2) / 255).copy()
        network = on_openvino(yolo, tile.shape)
        contenders["YOLO"] = (lambda: network(tile), tile.size / 3e6)
    with TemporaryDirectory() as scratch:
        probe, ceilings = build_ceiling(dense.detail, scratch), []
        if probe:  # it takes its turn too, and times itself
            contenders[""] = (lambda: ceilings.append(float(subprocess.check_output(probe))), 0)
        rates = race(contenders, rounds, "Mpx/s")
    peer = max(("OpenVINO", "ONNX Runtime"), key=lambda name: statistics.median(rates[name]))
    pairs = [("score_map", peer), ("dense kernel", peer), ("score_map, two threads", "score_map")]
    for ours, theirs in pairs + (detects if yolo else []):
        print_ratio(rates, ours, theirs)

    layers = load_operations(one.bundle.file(stage, "native.npz"))
    macs = sum(products(layers, *scene.shape[:2]) for scene in scenes) / mpx / 1e6
    gmacs = macs * statistics.median(rates["dense kernel"]) / 1e3
    print(f"The dense kernel does {macs:.0f} MAC a pixel, at {gmacs:.0f} GMAC/s")
    if ceilings:
        ceiling = statistics.median(ceilings)
        print(f"That is {gmacs / ceiling:.0%} of this core's INT8 ceiling of {ceiling:.0f} GMAC/s")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("folder", type=Path, metavar="SCENES")
    parser.add_argument("--yolo", type=Path, help="a 640×640 YOLO graph to compare `detect` with")
    parser.add_argument("--rounds", type=int, default=21)
    parser.add_argument("--avx2", action="store_true", help="hold edgeship and OpenVINO to AVX2")
    main(**vars(parser.parse_args()))
