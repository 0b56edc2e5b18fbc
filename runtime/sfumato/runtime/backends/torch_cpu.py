"""The networks in eager fp32 torch on the CPU: the baseline for speed."""

from collections.abc import Mapping

import numpy as np
import torch

from sfumato.models.catalogue import load_network
from sfumato.models.graph import Graph
from sfumato.models.graphs import build_graphs
from sfumato.runtime.backends.host import HostBackend
from sfumato.runtime.bundle import Bundle
from sfumato.runtime.errors import BackendError, ModelError
from sfumato.runtime.layers import Layer, torch_layers


def load_graphs(bundle: Bundle) -> dict[str, Graph]:
    """The torch modules from which the bundle's ONNX graphs were exported."""
    try:
        graphs = build_graphs(
            {name: load_network(*bundle.weight_paths(name)) for name in bundle.manifest.networks}
        )
        return {name: graphs[name] for name in bundle.manifest.graphs}
    except (KeyError, RuntimeError, TypeError, ValueError) as error:
        raise BackendError(f"this version's torch models do not fit the bundle: {error}") from error


class TorchCpuBackend(HostBackend):
    name = "torch"

    def __init__(self, bundle: Bundle, threads: int | None = None) -> None:
        super().__init__(bundle)
        if threads:
            torch.set_num_threads(threads)
        self._modules = load_graphs(bundle)

    @torch.no_grad()
    def run(self, graph: str, inputs: Mapping[str, np.ndarray]) -> dict[str, np.ndarray]:
        module = self._modules[graph]
        try:
            outputs = module(*(torch.from_numpy(inputs[name]) for name in module.inputs))
        except RuntimeError as error:
            raise ModelError(f"the {graph} failed: {error}") from error
        return {
            name: output.contiguous().numpy()
            for name, output in zip(module.outputs, outputs, strict=True)
        }

    def profile(self, graph: str, inputs: Mapping[str, np.ndarray]) -> list[Layer]:
        return torch_layers(lambda: self.run(graph, inputs), on_gpu=False)

    def close(self) -> None:
        super().close()
        self._modules.clear()
