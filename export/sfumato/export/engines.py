"""Builds a bundle's TensorRT engines for this machine's GPU. It needs no torch."""

import time
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, get_args

import tensorrt as trt

from sfumato.export.order import BuildOrder
from sfumato.kernels.cache import cache_path, store
from sfumato.runtime.backends.gpu import GpuBackend
from sfumato.runtime.backends.tensorrt import EngineRunner, checked, logger
from sfumato.runtime.bundle import Bundle
from sfumato.runtime.gpu.buckets import Bucket, buckets_of
from sfumato.runtime.gpu.features import graphs_for
from sfumato.runtime.gpu.mixed import load_graph
from sfumato.runtime.gpu.networks import Binding, Parity, Precision
from sfumato.runtime.gpu.pycuda_device import PycudaDevice

_WORKSPACE_BYTES = 4 * 2**30


class _BuildingRunner(EngineRunner):
    """Each engine enters the cache as soon as it has agreed with ONNX Runtime, and no sooner."""

    def __init__(
        self, bundle: Bundle, device: PycudaDevice, order: BuildOrder, tell: Callable[[str], None]
    ) -> None:
        super().__init__(bundle, device)
        manifest, self._level, self._tell = bundle.manifest, order.level, tell
        self._wanted = {
            graph: buckets_of(
                manifest.graphs[graph], manifest.profile, order.batches, order.canvases
            )
            for graph in graphs_for(order.features, manifest.graphs)
        }
        self._timings = cache_path("engines", "timings", self._platform)
        self._built: tuple[Path, bytes] | None = None
        self._kept: list[Path] = []
        self._begun, self._started_s = 0, time.monotonic()

    def buckets(self, graph: str) -> Sequence[Bucket]:
        return self._wanted.get(graph, [])

    def precisions(self, graph: str, bucket: Bucket) -> Sequence[Precision]:
        """What the cache holds at this level or above, then new builds."""
        kept = self._cached(graph, bucket, self._level)
        self._kept, self._begun = list(kept.values()), self._begun + 1
        return [*kept, *get_args(Precision)]

    def _engine(self, graph: str, bucket: Bucket, binding: Binding, precision: Precision) -> Any:
        self._built = None
        if self._kept:
            serialised = self._kept.pop(0).read_bytes()
        else:
            total, spent_s = (
                sum(map(len, self._wanted.values())),
                time.monotonic() - self._started_s,
            )
            progress = f"[{self._begun}/{total}, {spent_s / 60:.1f} min]"
            self._tell(f"{progress} building the {graph} at {bucket} in {precision}")
            serialised = self._build(graph, binding, precision)
            self._built = self._path(graph, bucket, precision, self._level), serialised
        return checked(self._load(serialised), "deserialize_cuda_engine")

    def accept(self) -> None:
        if self._built:
            path, serialised = self._built
            store(path, serialised)
            bucket = path.name.partition("-")[0]
            for other in set(path.parent.glob(f"{bucket}-*.engine")) - {path}:
                other.unlink()

    def _build(self, graph: str, binding: Binding, precision: Precision) -> bytes:
        builder = trt.Builder(logger())
        network = checked(builder.create_network(), "create_network")
        parser = trt.OnnxParser(network, logger())
        if not parser.parse(load_graph(self._bundle, graph, precision).SerializeToString()):
            errors = "; ".join(str(parser.get_error(n)) for n in range(parser.num_errors))
            raise RuntimeError(f"TensorRT cannot parse it: {errors}")
        config = checked(builder.create_builder_config(), "create_builder_config")
        config.set_memory_pool_limit(trt.MemoryPoolType.WORKSPACE, _WORKSPACE_BYTES)
        config.builder_optimization_level = self._level
        profile = builder.create_optimization_profile()
        for name, array in binding.inputs.items():
            profile.set_shape(name, array.shape, array.shape, array.shape)
        checked(config.add_optimization_profile(profile) == 0, "add_optimization_profile")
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


def build_engines(
    bundle: Bundle, order: BuildOrder, tell: Callable[[str], None]
) -> tuple[dict[str, Parity], dict[str, str]]:
    """Fills the cache, keeping the engines already there that still pass.

    Gives each graph's parity, and the cause for each feature that was ordered and failed.
    """
    device = PycudaDevice()
    backend = GpuBackend(bundle, device, _BuildingRunner(bundle, device, order, tell))
    backend.close()
    return backend.parity, {k: v for k, v in backend.disabled.items() if k in order.features}
