"""Builds a bundle's TensorRT engines for this machine's GPU. It needs no torch."""

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, get_args

import tensorrt as trt

from sfumato.kernels.cache import cache_path, store
from sfumato.runtime.backends.gpu import GpuBackend
from sfumato.runtime.backends.tensorrt import EngineRunner, checked, logger
from sfumato.runtime.bundle import Bundle
from sfumato.runtime.gpu.mixed import load_graph
from sfumato.runtime.gpu.networks import Binding, Parity, Precision
from sfumato.runtime.gpu.pycuda_device import PycudaDevice

_WORKSPACE_BYTES = 4 * 2**30


class _BuildingRunner(EngineRunner):
    """An engine enters the cache only after it has agreed with ONNX Runtime at every bucket."""

    def __init__(self, bundle: Bundle, device: PycudaDevice, tell: Callable[[str], None]) -> None:
        super().__init__(bundle, device)
        self._tell = tell
        self._timings = cache_path("engines", "timings", self._platform)
        self._built: tuple[Path, bytes] | None = None
        self._tried: set[Path] = set()

    def precisions(self, graph: str) -> Sequence[Precision]:
        """What the cache holds, then new builds."""
        return [*self._cached(graph), *get_args(Precision)]

    def _engine(self, graph: str, bindings: Sequence[Binding], precision: Precision) -> Any:
        path, self._built = self._path(graph, precision), None
        if path.is_file() and path not in self._tried:
            self._tried.add(path)
            serialised = path.read_bytes()
        else:
            path.unlink(missing_ok=True)
            self._tell(f"building the {graph} in {precision}")
            serialised = self._build(graph, bindings, precision)
            self._built = path, serialised
        return checked(self._load(serialised), "deserialize_cuda_engine")

    def accept(self, graph: str) -> None:
        if self._built:
            store(*self._built)

    def _build(self, graph: str, bindings: Sequence[Binding], precision: Precision) -> bytes:
        builder = trt.Builder(logger())
        network = checked(builder.create_network(), "create_network")
        parser = trt.OnnxParser(network, logger())
        if not parser.parse(load_graph(self._bundle, graph, precision).SerializeToString()):
            errors = "; ".join(str(parser.get_error(n)) for n in range(parser.num_errors))
            raise RuntimeError(f"TensorRT cannot parse it: {errors}")
        config = checked(builder.create_builder_config(), "create_builder_config")
        config.set_memory_pool_limit(trt.MemoryPoolType.WORKSPACE, _WORKSPACE_BYTES)
        for number, binding in enumerate(bindings):
            profile = builder.create_optimization_profile()
            for name, array in binding.inputs.items():
                profile.set_shape(name, array.shape, array.shape, array.shape)
            checked(config.add_optimization_profile(profile) == number, "add_optimization_profile")
        timings = self._attach_timings(config)
        serialised = builder.build_serialized_network(network, config)
        checked(serialised, "build_serialized_network")
        store(self._timings, bytes(checked(timings.serialize(), "serialize")))
        return bytes(serialised)

    def _attach_timings(self, config: Any) -> Any:
        """Layers' timings from earlier builds, unless TensorRT turns them down."""
        for stored in (self._timings.read_bytes() if self._timings.is_file() else b"", b""):
            timings = config.create_timing_cache(stored)
            if timings is not None and config.set_timing_cache(timings, False):
                return timings
        raise RuntimeError("TensorRT's set_timing_cache failed")


def build_engines(bundle: Bundle, tell: Callable[[str], None]) -> dict[str, Parity]:
    """Fills the cache, keeping the engines already there that still pass."""
    device = PycudaDevice()
    backend = GpuBackend(bundle, device, _BuildingRunner(bundle, device, tell))
    backend.close()
    return backend.parity
