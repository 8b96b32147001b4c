"""How `detect` from memory gains from threads, and how much of it cannot.

    python benchmarks/threads.py SCENES

The frame has 60 Mpx, and is tiled from the pictures in SCENES. What counts as serial is all the
time that one thread spends outside those native loops which share their work among threads.
"""

import statistics
import sys
import time
from functools import partial
from pathlib import Path

from edgeship import Detector, _native
from edgeship.engines import thread_count
from edgeship.geometry import Pixels
from racing import print_ratio, race
from tiling import load_scenes, tiled

SHARED = ("run", "gather", "place_rows", "may_have_dead_lines", "mark_black", "unmark_plain")


def serial_share(detector: Detector, frame: Pixels) -> float:
    """Times the loops through wrappers, whose own cost counts as serial."""
    shared_s = 0.0

    def timed(loop):
        def wrapper(*arguments):
            nonlocal shared_s
            started = time.perf_counter()
            result = loop(*arguments)
            shared_s += time.perf_counter() - started
            return result

        return wrapper

    owners = (_native, _native.Stack, _native.Network)
    loops = [(o, name, getattr(o, name)) for o in owners for name in SHARED if hasattr(o, name)]
    for owner, name, loop in loops:
        setattr(owner, name, timed(loop))
    started = time.perf_counter()
    detector.detect(frame)
    whole_s = time.perf_counter() - started
    for owner, name, loop in loops:
        setattr(owner, name, loop)
    return 1 - shared_s / whole_s


frame = tiled(load_scenes(Path(sys.argv[1])), 7750)
counts = [count for count in (1, 2, 4, 8, 16, 32, 64) if count <= thread_count(None)]
for model in ("ships-fast", "ships"):
    detectors = {
        f"{model} on {count}": Detector(model, "native", threads=count) for count in counts
    }
    works = {name: (partial(d.detect, frame), frame.size / 3e6) for name, d in detectors.items()}
    rates, (one, *others) = race(works, 9, "Mpx/s"), detectors
    for name in others:
        print_ratio(rates, name, one)
    share = statistics.median(serial_share(detectors[one], frame) for _ in range(5))
    print(f"On one thread, {share:.1%} of the time is serial\n")
