"""What a CUDA graph cannot capture, found on the `meta` device, where host tensors stand out."""

import pytest
import torch
from torch import nn
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from sfumato.export.untrained import untrained_networks
from sfumato.kernels import tensors
from sfumato.models.graphs import build_graphs
from sfumato.runtime.backends.torch_gpu import lay_out


class HostTensors(TorchDispatchMode):
    """Notes each operation that meets host memory. Reading a value back raises by itself."""

    def __init__(self):
        super().__init__()
        self.operations = set()

    def __torch_dispatch__(self, func, types, args=(), kwargs=None):
        result = func(*args, **(kwargs or {}))
        met = [leaf for leaf in tree_leaves((args, kwargs, result)) if torch.is_tensor(leaf)]
        if any(not tensor.is_meta for tensor in met):
            self.operations.add(str(func))
        return result


def uncapturable(module, *shapes):
    inputs = [torch.empty(2, *shape, device="meta") for shape in shapes]
    with torch.no_grad(), HostTensors() as host:
        module(*inputs)
    return host.operations


@pytest.mark.parametrize("profile", ["compact", pytest.param("paper", marks=pytest.mark.slow)])
def test_no_graph_touches_host_memory_with_fused_kernels_or_without(profile, monkeypatch):
    networks = untrained_networks(profile)
    if profile == "paper":  # It has no pseudonyms and no high effort.
        del networks["space"]
    graphs = build_graphs(networks)
    lay_out(graphs.values())
    nn.ModuleDict(graphs).to("meta")
    monkeypatch.setattr(tensors, "enqueue", lambda *_: None)
    found = {}
    for fused in (False, True):
        monkeypatch.setattr(torch.Tensor, "is_cuda", fused, raising=False)
        for name, graph in graphs.items():
            shapes = [[64 if isinstance(n, str) else n for n in s] for s in graph.inputs.values()]
            if operations := uncapturable(graph, *shapes):
                found[name] = operations
    assert len(graphs) > 20 and not found


@pytest.mark.parametrize(
    "forward", [lambda x: x + torch.arange(3).to(x), lambda x: x * torch.ones(())]
)
def test_a_host_tensor_would_be_noticed(forward):
    assert uncapturable(forward, (3,))
