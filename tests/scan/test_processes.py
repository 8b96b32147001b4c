"""A detector can be sent to another process, and a fork does not leave one stuck."""

import pickle

from edgeship import Detector
from support import HARBOUR, python, write_raster


def test_pickled_detector_has_its_settings():
    detector = Detector(engine="native", threshold=0.4, threads=1, skip_water=False)
    copy = pickle.loads(pickle.dumps(detector))
    assert (copy.provenance, copy.threads) == (detector.provenance, 1)
    assert (copy.score_map(HARBOUR.pixels) == detector.score_map(HARBOUR.pixels)).all()


FORKS = """
import os, signal, sys, threading
import edgeship

detector, path = edgeship.Detector(engine="native", threads=2), sys.argv[1]

def detect_for_ever():
    while True:
        detector.detect(path)

for _ in range(2):
    threading.Thread(target=detect_for_ever, daemon=True).start()
for _ in range(30):
    if not (child := os.fork()):
        signal.alarm(20)
        os._exit(len(detector.detect(path).detections))
    print(os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]), flush=True)
os._exit(0)
"""


def test_fork_while_other_threads_detect_leaves_the_child_working(tmp_path):
    path = write_raster(tmp_path / "a.tif", tiled=True, compress="deflate")
    assert python(FORKS, path, timeout=120).split() == ["3"] * 30
