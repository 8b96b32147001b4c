"""TensorRT at run time: an engine from the cache, and a context for each lane."""

import math
from functools import partial
from typing import Any

import numpy as np

from edgeship.bundle import Bundle, Stage
from edgeship.console import say
from edgeship.engines import device, pieces
from edgeship.engines import tensorrt_builder as builder
from edgeship.engines.driver import require_driver
from edgeship.engines.lanes import Lanes
from edgeship.engines.protocol import Outputs
from edgeship.errors import OutputError
from edgeship.geometry import Pixels


class TensorRtEngine:
    name, batch = "tensorrt", 1024

    def __init__(self, bundle: Bundle, stage: Stage, precision: str, threads: int) -> None:
        trt = builder.load_tensorrt()
        require_driver(self.name)
        self.precision, self.detail = precision, f"{trt.version} on {device.gpu_model()}"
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
        self._lanes = Lanes(stage, partial(_Context, trt, engine, stage), threads)

    def run(self, images: Pixels) -> Outputs:
        return self._lanes.run(images)


class _Context:
    """The network as one lane runs it."""

    def __init__(
        self, trt: builder.TensorRt, engine: Any, stage: Stage, image: int, stream: device.Stream
    ) -> None:
        self._trt, self._engine, self._names, self._stream = trt, engine, stage.outputs, stream
        self._context = trt.check(engine.create_execution_context(), "create a context")
        self._reshape(pieces.shape_range(stage)[1])
        self._outputs = {
            name: device.Mirror(math.prod(shape), np.float32)
            for name, shape in self._shapes.items()
        }
        addresses = {name: mirror.address for name, mirror in self._outputs.items()}
        for name, address in {"image": image, **addresses}.items():
            trt.check(self._context.set_tensor_address(name, address), f"bind {name}")

    def __call__(self, shape: pieces.Shape) -> Outputs:
        if shape != self._shape:
            self._reshape(shape)
        self._trt.check(self._context.execute_async_v3(int(self._stream.handle)), "run")
        return {
            name: mirror.download(self._shapes[name], self._stream)
            for name, mirror in self._outputs.items()
        }

    def _reshape(self, shape: pieces.Shape) -> None:
        self._trt.check(self._context.set_input_shape("image", shape), f"take the shape {shape}")
        self._shape = shape
        self._shapes = {name: tuple(self._context.get_tensor_shape(name)) for name in self._names}
        known = all(dims and min(dims) > 0 for dims in self._shapes.values())
        self._trt.check(known, "work out the shapes of its outputs")
