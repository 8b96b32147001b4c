"""The `tensorrt` engine, which loads a cached plan and runs it in a context for each lane."""

from typing import Any

from edgeship.bundle import Bundle, Stage
from edgeship.console import say
from edgeship.engines.gpu import cache, device
from edgeship.engines.gpu import tensorrt_builder as builder
from edgeship.engines.gpu.chunks import Shape
from edgeship.engines.gpu.engine import GpuEngine
from edgeship.engines.gpu.lanes import DeviceArray, Lane
from edgeship.engines.protocol import Outputs


class TensorRtEngine(GpuEngine):
    """Runs a stage on TensorRT or TensorRT-RTX, and builds its plan on first use."""

    name = "tensorrt"

    def __init__(self, bundle: Bundle, stage: Stage, precision: str, threads: int) -> None:
        self._trt = trt = builder.load_tensorrt()
        trt.require_support(device.gpu_model())
        super().__init__(stage, precision, threads)
        self.detail = f"{trt.version} on {self.gpu.model}"
        self._runtime = trt.create("Runtime")  # it must outlive its engine
        self._engine = self._load(bundle)
        self._contexts: dict[Lane, _Context] = {}

    def _load(self, bundle: Bundle) -> Any:
        """Loads the cached plan, or else builds one.

        A cached plan that does not load is built again, unless it also failed when it was new.
        """
        trt = self._trt
        path = builder.plan_file(bundle, self.stage, self.precision)
        refusal = path.with_suffix(".refused")
        if (plan := cache.load(path)) is not None:
            engine = self._runtime.deserialize_cuda_engine(plan)
            if engine is not None or refusal.exists():
                return trt.check(engine, f"load its own engine (delete {path} to build it again)")
        say(f"Building the {self.stage.name} with {trt.version}, once. It may take minutes.")
        plan = builder.build_plan(bundle, self.stage, self.precision)
        cache.try_save(path, plan)
        engine = self._runtime.deserialize_cuda_engine(plan)
        if engine is None:
            cache.try_save(refusal, b"")
        return trt.check(engine, "load its own engine")

    def _score(self, lane: Lane, pixels: DeviceArray) -> Outputs:
        if lane not in self._contexts:
            self._contexts[lane] = _Context(self._trt, self._engine, self.stage.outputs)
        outputs = lane.download(self._contexts[lane].start(lane, pixels))
        return dict(zip(self.stage.outputs, outputs, strict=True))


class _Context:
    """TensorRT's execution context for one lane."""

    def __init__(self, trt: builder.TensorRt, engine: Any, outputs: tuple[str, ...]) -> None:
        self._trt = trt
        self._engine = engine  # it must outlive its context
        self._names = outputs
        self._context = trt.check(engine.create_execution_context(), "create a context")
        self._shape: Shape = ()

    def start(self, lane: Lane, pixels: DeviceArray) -> list[DeviceArray]:
        """Queues the work, and returns where its outputs will be."""
        trt, context = self._trt, self._context
        if pixels.shape != self._shape:
            self._reshape(pixels.shape)
        outputs = {
            name: DeviceArray(lane.buffer(name, DeviceArray(0, shape).size_bytes), shape)
            for name, shape in self._shapes.items()
        }
        for name, tensor in {"image": pixels, **outputs}.items():
            trt.check(context.set_tensor_address(name, tensor.address), f"bind {name}")
        trt.check(context.execute_async_v3(int(lane.stream.handle)), "run")
        return list(outputs.values())

    def _reshape(self, shape: Shape) -> None:
        self._shape = ()
        self._trt.check(self._context.set_input_shape("image", shape), f"take the shape {shape}")
        self._shapes = {name: tuple(self._context.get_tensor_shape(name)) for name in self._names}
        known = all(dims and min(dims) > 0 for dims in self._shapes.values())
        self._trt.check(known, "work out the shapes of its outputs")
        self._shape = shape
