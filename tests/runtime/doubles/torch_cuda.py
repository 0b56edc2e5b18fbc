"""Makes torch's CPU pose as a GPU: kernels run on the host, and CUDA graphs record and replay."""

from contextlib import contextmanager
from types import SimpleNamespace

import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves, tree_map_only

from sfumato.kernels import tensors
from sfumato.runtime import backends
from sfumato.runtime.gpu import torch_device
from tests.kernels.host import run_on_host

aten = torch.ops.aten
# These read device memory from the host, or bring in host memory: a capture allows neither.
_UNCAPTURABLE = {aten._local_scalar_dense, aten.nonzero, aten.lift_fresh, aten.equal}


def _compute(func, args, kwargs):
    """An fp16 convolution sums in fp32 as tensor cores do, which is also faster here."""
    if func.overloadpacket is aten.convolution and args[0].dtype == torch.float16:
        assert args[1].dtype == torch.float16
        return func(*tree_map_only(torch.Tensor, torch.Tensor.float, args)).half()
    return func(*args, **kwargs)


class Graph:
    def __init__(self):
        self.steps = []

    def replay(self):
        with torch.no_grad():
            for step in self.steps:
                step()


class Gpu(TorchDispatchMode):
    def __init__(self):
        super().__init__()
        self.capturing, self.captures, self.launched = None, 0, []

    def __torch_dispatch__(self, func, types, args=(), kwargs=None):
        kwargs = kwargs or {}
        result = _compute(func, args, kwargs)
        if (self.capturing and not func.is_view) or func.overloadpacket is aten.lift_fresh:
            self._record(func, args, kwargs, result)
        return result

    def _record(self, func, args, kwargs, result):
        def step():
            again = func(*args, **kwargs)
            for old, new in zip(tree_leaves(result), tree_leaves(again), strict=True):
                if old.data_ptr() != new.data_ptr():
                    old.copy_(new)

        if self.capturing:
            assert func.overloadpacket not in _UNCAPTURABLE, f"{func} cannot be captured"
            self.capturing.steps.append(step)

    @contextmanager
    def graph(self, cuda_graph, pool, stream, capture_error_mode):
        assert capture_error_mode == "thread_local"
        self.capturing, self.captures = cuda_graph, self.captures + 1
        try:
            yield
        finally:
            self.capturing = None

    def enqueue(self, launch, device):
        self.launched.append(launch.kernel)
        if self.capturing:
            self.capturing.steps.append(lambda: run_on_host(launch))
        else:
            run_on_host(launch)


def pose_as_gpu(patch):
    gpu = Gpu()
    patch.setattr(torch.Tensor, "is_cuda", property(lambda _: True), raising=False)
    patch.setattr(torch.Tensor, "pin_memory", lambda tensor: tensor, raising=False)
    patch.setattr(torch_device, "PLACE", torch.device("cpu"))
    patch.setattr(tensors, "enqueue", gpu.enqueue)
    patch.setattr(backends, "has_driver", lambda: True)
    for name, stand_in in {
        "is_available": lambda: True,
        "get_device_name": lambda device: "Double H1",
        "get_device_capability": lambda device: (9, 0),
        "Stream": lambda device: SimpleNamespace(synchronize=lambda: None),
        "stream": lambda stream: gpu,
        "mem_get_info": lambda device: (2**30, 2**31),
        "graph_pool_handle": object,
        "CUDAGraph": Graph,
        "graph": gpu.graph,
    }.items():
        patch.setattr(torch.cuda, name, stand_in)
    return gpu
