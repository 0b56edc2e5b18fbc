"""The torch modules on a GPU: autocast, fused kernels, and a CUDA graph for each bucket."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager
from functools import cache, partial

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from sfumato.kernels.tensors import references_only
from sfumato.models.graph import Graph
from sfumato.runtime.backends.gpu import GpuBackend
from sfumato.runtime.backends.torch_cpu import load_graphs
from sfumato.runtime.bundle import Bundle
from sfumato.runtime.errors import BackendError
from sfumato.runtime.gpu.buckets import INSIDE, Bucket
from sfumato.runtime.gpu.networks import Binding, Enqueue, Precision, Runner
from sfumato.runtime.gpu.torch_device import TorchDevice
from sfumato.runtime.layers import Layer, torch_layers


def _tensors(device: TorchDevice, binding: Binding) -> list[dict[str, Tensor]]:
    """The inputs and the outputs."""
    return [{name: device.as_tensor(array) for name, array in side.items()} for side in binding]


def _eager(
    module: Graph,
    tensors: Sequence[Mapping[str, Tensor]],
    manner: Callable[[], AbstractContextManager[object]],
) -> Enqueue:
    inputs = [tensors[0][name] for name in module.inputs]
    outputs = [tensors[1][name] for name in module.outputs]

    @torch.no_grad()
    def enqueue() -> None:
        with manner():
            results = module(*inputs)
        for output, result in zip(outputs, results, strict=True):
            output.copy_(result)

    return enqueue


@contextmanager
def _serving(module: Graph, inputs: Mapping[str, Tensor], half: bool) -> Iterator[None]:
    """One pass in the chosen precision, confined to the picture if it lies on a canvas."""

    @cache
    def mask(size: torch.Size, dtype: torch.dtype) -> Tensor:
        return F.interpolate(inputs[INSIDE], size).to(dtype)

    with ExitStack() as stack:
        for part in module.modules() if INSIDE in inputs else ():
            if isinstance(part, nn.Conv2d) and part.kernel_size != (1, 1):
                hook = part.register_forward_pre_hook(
                    lambda _, given: given[0] * mask(given[0].shape[2:], given[0].dtype)
                )
                stack.callback(hook.remove)
        # A capture must not rely on casts that were cached before it.
        place = next(iter(inputs.values())).device
        with torch.autocast(place.type, torch.float16, half, cache_enabled=False):
            yield


def lay_out(modules: Iterable[nn.Module]) -> None:
    """Channels last, which tensor cores want. `Module.to` would fail on StyleGAN2's five axes."""
    for module in modules:
        for weight in module.parameters():
            if weight.dim() == 4:
                weight.data = weight.data.contiguous(memory_format=torch.channels_last)


class CapturingRunner(Runner):
    name = "torch"

    def __init__(self, bundle: Bundle, device: TorchDevice) -> None:
        super().__init__(bundle)
        self._modules, self._device = load_graphs(bundle), device
        lay_out(self._modules.values())
        # Graphs never overlap and keep nothing between runs, so they can share one pool.
        self._pool = torch.cuda.graph_pool_handle()
        # A graph holds only its weights' addresses, and the pool dies with its last graph.
        self._alive: list[object] = []

    def prepare(
        self, graph: str, bucket: Bucket, binding: Binding, precision: Precision
    ) -> Enqueue:
        module, bound = self._modules[graph].to(self._device.place), _tensors(self._device, binding)
        # A graph without weights only works out places and sums, for which fp16 is too coarse.
        half = precision == "fp16" and bool(list(module.parameters()))
        manner = partial(_serving, module, bound[0], half)
        return self._capture(_eager(module, bound, manner))

    def profile(
        self, graph: str, precision: Precision, binding: Binding, enqueue: Enqueue
    ) -> list[Layer]:
        return torch_layers(enqueue, on_gpu=True)

    def _capture(self, enqueue: Enqueue) -> Enqueue:
        enqueue()  # Loads kernels and makes cuDNN's plans, which a capture does not allow.
        self._device.synchronize()
        captured = torch.cuda.CUDAGraph()
        self._alive += [captured, enqueue]
        # The default mode would make other threads' CUDA calls fail meanwhile.
        with torch.cuda.graph(
            captured, pool=self._pool, stream=self._device.stream, capture_error_mode="thread_local"
        ):
            enqueue()
        return captured.replay

    def close(self) -> None:
        self._alive.clear()
        self._modules.clear()


class EagerRunner(Runner):
    """The baseline on a GPU: plain fp32 modules, operation by operation.

    It is for timing only: so as to add no work, it does not confine the detector to the picture.
    """

    name = "eager"

    def __init__(self, bundle: Bundle, device: TorchDevice) -> None:
        super().__init__(bundle)
        self._modules, self._device = load_graphs(bundle), device

    def precisions(self, graph: str, bucket: Bucket) -> Sequence[Precision]:
        return ("fp32",)

    def prepare(
        self, graph: str, bucket: Bucket, binding: Binding, precision: Precision
    ) -> Enqueue:
        module = self._modules[graph].to(self._device.place)
        return _eager(module, _tensors(self._device, binding), references_only)

    def close(self) -> None:
        self._modules.clear()


def open_gpu(
    bundle: Bundle, runner: Callable[[Bundle, TorchDevice], Runner] = CapturingRunner
) -> GpuBackend:
    if not torch.cuda.is_available():
        raise BackendError(f"torch {torch.__version__} sees no CUDA device")
    device = TorchDevice()
    return GpuBackend(bundle, device, runner(bundle, device))
