"""TensorRT engines from the cache. `sfumato export --tensorrt` builds them; serving never does."""

from collections.abc import Sequence
from functools import cache, partial
from pathlib import Path
from typing import Any, get_args

import tensorrt as trt

from sfumato.kernels.cache import cache_path
from sfumato.runtime.backends.gpu import GpuBackend
from sfumato.runtime.bundle import Bundle
from sfumato.runtime.digests import graph_digests
from sfumato.runtime.errors import BackendError
from sfumato.runtime.gpu.buckets import Bucket, least_bucket
from sfumato.runtime.gpu.device import UINT8, DeviceArray
from sfumato.runtime.gpu.features import needing
from sfumato.runtime.gpu.networks import Binding, Enqueue, Precision, Runner
from sfumato.runtime.gpu.pycuda_device import PycudaDevice
from sfumato.runtime.layers import RUNS, Layer, typical

LEVELS = range(6)  # Of TensorRT's optimisation: a higher one tries more kernels.
_RECIPE = 3  # Counts the changes to gpu/mixed.py and to the builder's settings.
_BUILD = "run `sfumato export --tensorrt` on this machine, with the same --bundle"


@cache
def logger() -> Any:
    """TensorRT keeps the first logger that it is given for the life of the process."""
    return trt.Logger(trt.Logger.WARNING)


def checked(result: Any, call: str) -> Any:
    """TensorRT reports a failure by returning False or None, and logs the cause."""
    if result is None or result is False:
        raise RuntimeError(f"TensorRT's {call} failed")
    return result


class _Profiler(trt.IProfiler):
    def __init__(self) -> None:
        trt.IProfiler.__init__(self)
        self.layers: list[Layer] = []

    def report_layer_time(self, layer_name: str, ms: float) -> None:
        self.layers.append(Layer(layer_name, "", ms))


class EngineRunner(Runner):
    """Each bucket has an engine for its one shape, and a context that is bound once."""

    name = "tensorrt"

    def __init__(self, bundle: Bundle, device: PycudaDevice) -> None:
        super().__init__(bundle)
        self._device = device
        self._platform = (device.name, device.capability, trt.__version__)
        self._digests = graph_digests(bundle)
        self._runtime: Any = None
        self._scratch: DeviceArray | None = None
        self._contexts: list[Any] = []

    def _path(self, graph: str, bucket: Bucket, precision: Precision, level: int) -> Path:
        name = self._bundle.graph_path(graph).stem
        folder = cache_path("engines", name, self._platform, _RECIPE, self._digests[graph])
        return folder / f"{bucket}-{precision}-level{level}.engine"

    def _cached(self, graph: str, bucket: Bucket, least_level: int = 0) -> dict[Precision, Path]:
        """The most optimised engine in each precision."""
        return {
            precision: path
            for precision in get_args(Precision)
            for level in LEVELS[least_level:]
            if (path := self._path(graph, bucket, precision, level)).is_file()
        }

    def buckets(self, graph: str) -> Sequence[Bucket]:
        built = [bucket for bucket in super().buckets(graph) if self._cached(graph, bucket)]
        if least_bucket(self._bundle.manifest.graphs[graph]) in built:
            return built
        if needing([graph]):
            return []
        raise BackendError(f"there is no TensorRT engine of the {graph} for this GPU: {_BUILD}")

    def precisions(self, graph: str, bucket: Bucket) -> Sequence[Precision]:
        return list(self._cached(graph, bucket))

    def _engine(self, graph: str, bucket: Bucket, binding: Binding, precision: Precision) -> Any:
        path = self._cached(graph, bucket)[precision]
        if (engine := self._load(path.read_bytes())) is None:
            raise RuntimeError(f"TensorRT cannot load {path}: {_BUILD}")
        return engine

    def _load(self, serialised: bytes) -> Any:
        if self._runtime is None:
            self._runtime = trt.Runtime(logger())
        return self._runtime.deserialize_cuda_engine(serialised)

    def prepare(
        self, graph: str, bucket: Bucket, binding: Binding, precision: Precision
    ) -> Enqueue:
        engine = self._engine(graph, bucket, binding, precision)
        context = self._bind(engine, binding)
        self._contexts.append(context)
        # Contexts never overlap on the one stream, so the largest one's scratch serves them all.
        if self._scratch is None or self._scratch.nbytes < engine.device_memory_size_v2:
            size = max(256, engine.device_memory_size_v2)
            self._scratch = self._device.empty((size,), UINT8)
        for each in self._contexts:
            each.set_device_memory(self._scratch.address, self._scratch.nbytes)
        return partial(self._enqueue, context)

    def profile(
        self, graph: str, precision: Precision, binding: Binding, enqueue: Enqueue
    ) -> list[Layer]:
        assert isinstance(enqueue, partial)
        enqueue.args[0].profiler = profiler = _Profiler()
        for _ in range(RUNS):
            enqueue()
            self._device.synchronize()
        return typical(profiler.layers)

    def _bind(self, engine: Any, binding: Binding) -> Any:
        strategy = trt.ExecutionContextAllocationStrategy.USER_MANAGED
        context = checked(engine.create_execution_context(strategy), "create_execution_context")
        for name, array in binding.inputs.items():
            checked(context.set_input_shape(name, array.shape), "set_input_shape")
        for name, array in (binding.inputs | binding.outputs).items():
            if (shape := tuple(context.get_tensor_shape(name))) != array.shape:
                raise RuntimeError(f"the engine's {name} is {shape}, not {array.shape}")
            checked(context.set_tensor_address(name, array.address), "set_tensor_address")
        return context

    def _enqueue(self, context: Any) -> None:
        checked(context.execute_async_v3(self._device.stream_handle), "execute_async_v3")

    def close(self) -> None:
        self._contexts.clear()
        self._runtime = self._scratch = None


def open_gpu(bundle: Bundle) -> GpuBackend:
    device = PycudaDevice()
    return GpuBackend(bundle, device, EngineRunner(bundle, device))
