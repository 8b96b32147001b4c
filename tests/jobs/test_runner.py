import threading
import time

from edgeship import FrameOptions
from edgeship.frames.deliveries.locations import Location
from edgeship.jobs.job import Job
from edgeship.jobs.runner import Runner
from edgeship.scan.settings import ModelSettings


def results_of(detect, names, threads=2):
    predictor = type("Predictor", (), {"threads": threads, "detect": staticmethod(detect)})
    locations = [Location.parse(name) for name in names]
    return Runner(Job(ModelSettings(), FrameOptions(), load=lambda _: predictor)).run(locations)


def test_frames_overlap_and_keep_their_order():
    second_is_done = threading.Event()

    def detect(location, options, **_):
        if location.name == "b":
            second_is_done.set()
        return location.name if second_is_done.wait(30) else "alone"

    assert list(results_of(detect, "abcde")) == list("abcde")


def test_one_thread_means_one_thread():
    used = set(results_of(lambda *_, **__: threading.get_ident(), "abc", threads=1))
    assert used == {threading.get_ident()}


def test_frame_under_way_is_stopped_when_its_result_is_no_longer_wanted():
    begun, stopped = threading.Event(), threading.Event()

    def detect(location, options, pictures, progress):
        if location.name == "a":
            return begun.wait(30)
        begun.set()
        try:
            for _ in range(3000):
                progress(0.5)
                time.sleep(0.01)
        except InterruptedError:
            stopped.set()

    results = results_of(detect, "ab")
    assert next(results)
    results.close()
    assert stopped.wait(30)
