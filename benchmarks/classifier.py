"""A large network on the native engine, beside OpenVINO, ONNX Runtime and Keras, on all cores.

    pip install --no-deps openvino
    python benchmarks/classifier.py BUNDLE SCENE

It times the bundle's last stage on 361 windows of the scene. Each peer runs that stage's INT8 graph
in the batches that suit it best. A lone classifier is also timed through `detect`.
"""

import sys
from functools import partial

import numpy as np

from edgeship import Detector
from edgeship.bundle import load_bundle
from edgeship.engines import open_engine, thread_count
from edgeship.frames.opening import open_frame
from edgeship.geometry import Pixels
from edgeship.scan.chips import cut_chips
from peers import Runner, on_openvino
from racing import Work, fastest, print_ratio, race

BATCHES = (1, 19, 361)

model, scene = sys.argv[1:]
with open_frame(scene) as frame:
    pixels = frame.whole()
bundle, crop = load_bundle(model), pixels[:260, :260]
stage, graph = bundle.last_stage, bundle.file(bundle.last_stage, "int8.onnx")
chips = cut_chips(crop, np.array([(10 * y, 10 * x, 1, 0) for y, x in np.ndindex(19, 19)]), 80)
native, peer = (open_engine(bundle, stage, name) for name in ("native", "onnxruntime"))


def in_batches(run: Runner, batch: int) -> list[object]:
    return [run(chips[start : start + batch]) for start in range(0, len(chips), batch)]


def in_best_batches(runners: dict[int, Runner]) -> Work:
    works = {str(batch): partial(in_batches, run, batch) for batch, run in runners.items()}
    return works[fastest(works, 5)]


def openvino(batch: int) -> Runner:
    run = on_openvino(graph, (batch, *chips.shape[1:]), thread_count(None))
    error = np.abs(run(chips[:batch]) - native.run(chips[:batch])["score"])
    assert error.mean() < 0.02, "OpenVINO gives other scores"
    return run


def windows_in(picture: Pixels) -> float:
    return picture.size / 3 / 100


peers = {
    "OpenVINO": in_best_batches({batch: openvino(batch) for batch in BATCHES}),
    "ONNX Runtime": in_best_batches(dict.fromkeys(BATCHES, peer.run)),
}
if f"{stage.name}.keras" in bundle.files:
    keras = open_engine(bundle, stage, "keras")
    peers["Keras"] = partial(in_batches, keras.run, keras.batch)
works = {**peers, "native": partial(in_batches, native.run, native.batch)}
contenders = {name: (work, len(chips)) for name, work in works.items()}
pairs = [("native", name) for name in peers]
if bundle.task == "classify":
    exhaustive, screened = (Detector(model, "native", exhaustive=on) for on in (True, False))
    contenders["--exhaustive"] = (partial(exhaustive.detect, crop[:180, :180]), len(chips))
    contenders["behind the screener"] = (partial(screened.detect, pixels), windows_in(pixels))
    pairs += [("--exhaustive", "native"), ("behind the screener", "Keras")]
rates = race(contenders, 7, "windows/s")
for pair in pairs:
    print_ratio(rates, *pair)
