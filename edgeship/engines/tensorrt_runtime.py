"""TensorRT at run time: uint8 up from pinned memory, on two streams that take turns."""

import math
from contextlib import suppress
from threading import Lock
from typing import Any

import numpy as np

from edgeship.bundle import Bundle, Stage
from edgeship.console import say
from edgeship.engines import device, pieces
from edgeship.engines import tensorrt_builder as builder
from edgeship.engines.driver import require_driver
from edgeship.engines.protocol import Outputs
from edgeship.errors import BrokenEngineError, OutputError
from edgeship.geometry import Pixels


class TensorRtEngine:
    name, batch = "tensorrt", 1024

    def __init__(self, bundle: Bundle, stage: Stage, precision: str, threads: int) -> None:
        trt = builder.load_tensorrt()
        require_driver(self.name)
        self.precision, self.detail = precision, f"{trt.version} on {device.gpu_model()}"
        self._stage, self._lock = stage, Lock()
        self._runtime = trt.api.Runtime(trt.logger)  # it must outlive its engine
        path = builder.plan_file(bundle, stage, precision)
        plan = builder.cached_plan(path)
        engine = None if plan is None else self._runtime.deserialize_cuda_engine(plan)
        if engine is None:
            say(f"Building the {stage.name} with {trt.version}, once. It may take minutes.")
            plan = builder.build_plan(bundle, stage, precision)
            try:
                builder.save_plan(path, plan)
            except OutputError as error:
                say(f"{error} It will be built again next time, unless EDGESHIP_CACHE is set.")
            engine = trt.check(self._runtime.deserialize_cuda_engine(plan), "load its own engine")
        self._lanes = [_Lane(trt, engine, stage) for _ in range(2)]

    def run(self, images: Pixels) -> Outputs:
        """While one lane computes, the other copies, and this thread fills the next buffer."""
        whole = pieces.Results(images, self._stage)
        with self._lock:
            try:
                for number, piece in enumerate(pieces.cut_up(images, self._stage)):
                    lane = self._lanes[number % 2]
                    lane.finish(whole)
                    lane.start(piece)
                for lane in self._lanes:
                    lane.finish(whole)
            except BaseException:
                for lane in self._lanes:
                    lane.abandon()
                raise
        return whole.outputs


class _Lane:
    """A stream with a context and buffers of its own, which holds at most one piece."""

    def __init__(self, trt: builder.TensorRt, engine: Any, stage: Stage) -> None:
        self._trt, self._engine, self._names = trt, engine, stage.outputs
        self._context = trt.check(engine.create_execution_context(), "create a context")
        self._stream = device.Stream()
        self._piece: pieces.Piece | None = None
        largest = pieces.shape_range(stage)[1]
        self._reshape(largest)
        self._input = device.Mirror(math.prod(largest), np.uint8)
        self._input.host[:] = 0
        self._outputs = {
            n: device.Mirror(math.prod(s), np.float32) for n, s in self._shapes.items()
        }
        for name, mirror in {"image": self._input, **self._outputs}.items():
            trt.check(self._context.set_tensor_address(name, mirror.address), f"bind {name}")

    def start(self, piece: pieces.Piece) -> None:
        if piece.shape != self._shape:
            self._reshape(piece.shape)
        self._input.upload(piece.copy_into(self._input.host).size, self._stream)
        self._trt.check(self._context.execute_async_v3(int(self._stream.handle)), "run")
        for name, mirror in self._outputs.items():
            mirror.download(math.prod(self._shapes[name]), self._stream)
        self._piece = piece

    def finish(self, whole: pieces.Results) -> None:
        if self._piece is None:
            return
        self._stream.wait()
        padded = {
            name: self._outputs[name].host[: math.prod(shape)].reshape(shape)
            for name, shape in self._shapes.items()
        }
        whole.add(self._piece, padded)
        self._piece = None

    def abandon(self) -> None:
        """After a fault, nothing may be in flight when the buffers are next used or freed."""
        self._piece = None
        with suppress(BrokenEngineError):  # the first fault is the one to report
            self._stream.wait()

    def _reshape(self, shape: pieces.Shape) -> None:
        self._trt.check(self._context.set_input_shape("image", shape), f"take the shape {shape}")
        self._shape = shape
        self._shapes = {name: tuple(self._context.get_tensor_shape(name)) for name in self._names}
        known = all(dims and min(dims) > 0 for dims in self._shapes.values())
        self._trt.check(known, "work out the shapes of its outputs")
