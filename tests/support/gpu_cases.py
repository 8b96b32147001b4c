"""Checks that `native-cuda` must pass, both on a GPU and on the stand-in."""

from dataclasses import replace

import numpy as np

from edgeship.engines.gpu.lanes import DeviceArray
from edgeship.engines.gpu.network import CudaNetwork
from edgeship.engines.gpu.pictures import Picture
from support.integer_reference import reference_chips, reference_logits


def assert_network_agrees(gpu, operations, images):
    # The byte after a pixel's last channel must not count, whatever it holds.
    pixels = np.pad(images, [(0, 0)] * 3 + [(0, 4 - images.shape[3])], constant_values=77)
    expected = reference_logits(operations, images)
    with gpu.lane() as lane:
        network = CudaNetwork(operations, lane)
        address = lane.upload(pixels, lane.buffer("input", pixels.size))
        if expected.size:
            (logits,) = lane.download([network.run(lane, DeviceArray(address, pixels.shape))])
            np.testing.assert_array_equal(logits, expected, strict=True)


def assert_chips_agree(gpu, frame, cuts, size):
    with gpu.lane() as lane:
        address = lane.upload(frame, lane.buffer("frame", frame.size))
        chips = Picture(gpu, lane, address, *frame.shape[:2]).cut(cuts, size)
    np.testing.assert_array_equal(chips, reference_chips(frame, cuts, size), strict=True)


def assert_same_report(on_gpu, on_cpu):
    """Compares all but the engine's name, down to the last bit of each box and chip."""
    assert on_gpu.provenance.engine == "native-cuda"
    screener = on_gpu.provenance.screener.replace("native-cuda", "native")
    assert replace(on_gpu.provenance, engine="native", screener=screener) == on_cpu.provenance
    assert (on_gpu.coverage, on_gpu.reading) == (on_cpu.coverage, on_cpu.reading)
    assert_same_detections(on_gpu.detections, on_cpu.detections)


def assert_same_detections(on_gpu, on_cpu):
    def fields(ships):
        return [vars(ship) | {"box": vars(ship.box)} for ship in ships]

    np.testing.assert_equal(fields(on_gpu), fields(on_cpu))
