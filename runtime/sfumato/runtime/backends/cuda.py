"""ONNX Runtime's CUDA provider, bound to our buffers and our stream."""

from functools import cache, lru_cache, partial
from pathlib import Path

import numpy as np
import onnx

from sfumato.runtime.backends.gpu import GpuBackend
from sfumato.runtime.bundle import Bundle
from sfumato.runtime.errors import BackendError
from sfumato.runtime.gpu.buckets import Bucket
from sfumato.runtime.gpu.mixed import load_graph
from sfumato.runtime.gpu.networks import Binding, Enqueue, Precision, Runner
from sfumato.runtime.gpu.pycuda_device import PycudaDevice
from sfumato.runtime.layers import Layer, session_layers
from sfumato.runtime.sessions import onnxruntime, open_session

PROVIDER = "CUDAExecutionProvider"


@cache
def _register_arena() -> None:
    """Sessions never overlap on the one stream, so the largest run's memory serves them all."""
    kind, memory = onnxruntime.OrtAllocatorType.ORT_ARENA_ALLOCATOR, onnxruntime.OrtMemType.DEFAULT
    place = onnxruntime.OrtMemoryInfo("Cuda", kind, 0, memory)
    # It grows by large regions, inside which free neighbours can join.
    growth = onnxruntime.OrtArenaCfg({"initial_chunk_size_bytes": 256 * 2**20})
    onnxruntime.create_and_register_allocator_v2(PROVIDER, place, {}, growth)


class SessionRunner(Runner):
    """A session for each bucket: one alone would plan its convolutions anew at each change."""

    name = "cuda"

    def __init__(self, bundle: Bundle, device: PycudaDevice) -> None:
        super().__init__(bundle)
        self._device, self._load = device, lru_cache(1)(partial(load_graph, bundle))
        self._settings = {
            "device_id": "0",
            "user_compute_stream": str(device.stream_handle),
            "cudnn_conv_algo_search": "HEURISTIC",
        }
        self._options = onnxruntime.RunOptions()
        self._options.add_run_config_entry("disable_synchronize_execution_providers", "1")

    def prepare(
        self, graph: str, bucket: Bucket, binding: Binding, precision: Precision
    ) -> Enqueue:
        _register_arena()
        return self._bind(self._load(graph, precision), binding)[1]

    def profile(
        self, graph: str, precision: Precision, binding: Binding, enqueue: Enqueue
    ) -> list[Layer]:
        model = self._load(graph, precision)

        def start(prefix: Path) -> tuple[object, Enqueue]:
            session, call = self._bind(model, binding, prefix)

            def run() -> None:
                call()
                self._device.synchronize()

            return session, run

        return session_layers(self._bundle.graph_path(graph), start)

    def _bind(
        self, model: onnx.ModelProto, binding: Binding, profile_to: Path | None = None
    ) -> tuple[object, Enqueue]:
        # With every size known, the arithmetic on shapes folds away.
        for value in model.graph.input:
            sizes = binding.inputs[value.name].shape
            for axis, size in zip(value.type.tensor_type.shape.dim, sizes, strict=True):
                axis.dim_value = size
        session = open_session(
            model.SerializeToString(),
            1,
            [(PROVIDER, self._settings)],
            profile_to,
            shares_arena=True,
        )
        if session.get_providers()[0] != PROVIDER:
            raise BackendError(
                "ONNX Runtime could not load its CUDA provider, which needs CUDA 13 and cuDNN 9"
            )
        bound = session.io_binding()
        for bind, arrays in zip((bound.bind_input, bound.bind_output), binding, strict=True):
            for name, array in arrays.items():
                bind(name, "cuda", 0, np.float32, array.shape, array.address)
        return session, lambda: session.run_with_iobinding(bound, self._options)


def open_gpu(bundle: Bundle) -> GpuBackend:
    if PROVIDER not in onnxruntime.get_available_providers():
        raise BackendError("this ONNX Runtime has no CUDA provider: run `make gpu`")
    onnxruntime.preload_dlls()
    device = PycudaDevice()
    return GpuBackend(bundle, device, SessionRunner(bundle, device))
