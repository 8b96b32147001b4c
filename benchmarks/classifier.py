"""A large chip classifier on each CPU engine and in Keras, alone and on a whole scene.

    python benchmarks/classifier.py BUNDLE SCENE

Keras on every window would take many minutes for a scene, so it is timed on a crop of 361 windows
and scaled by the number of windows.
"""

import sys

import numpy as np

from edgeship import Detector
from edgeship.frames.opening import open_frame
from edgeship.scan.chips import cut_chips
from racing import print_ratio, race

model, scene = sys.argv[1:]
with open_frame(scene) as frame:
    pixels = frame.whole()
crop = pixels[:260, :260]
chips = cut_chips(crop, np.array([(10 * y, 10 * x, 1, 0) for y, x in np.ndindex(19, 19)]), 80)
keras, exhaustive = (Detector(model, name, exhaustive=True) for name in ("keras", "native"))
screened, peer = Detector(model, "native"), Detector(model, "onnxruntime")


def bare(detector: Detector) -> list[object]:
    engine = detector.engine
    return [engine.run(chips[i : i + engine.batch]) for i in range(0, len(chips), engine.batch)]


contenders = {
    "Keras": (lambda: bare(keras), len(chips)),
    "INT8 on ONNX Runtime": (lambda: bare(peer), len(chips)),
    "INT8": (lambda: bare(exhaustive), len(chips)),
    "INT8 --exhaustive": (lambda: exhaustive.detect(crop[:180, :180]), len(chips)),
    "INT8 behind the screener": (lambda: screened.detect(pixels), pixels.size / 3 / 100),
}
rates = race(contenders, 5, "windows/s")
print_ratio(rates, "INT8", "Keras")
print_ratio(rates, "INT8", "INT8 on ONNX Runtime")
print_ratio(rates, "INT8 --exhaustive", "INT8")
print_ratio(rates, "INT8 behind the screener", "Keras")
