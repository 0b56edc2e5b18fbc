"""Exports one graph to ONNX, with a dynamic batch and its weights outside the file."""

import logging
import warnings
from collections.abc import Mapping

import onnx
import torch
from onnx import TensorProto, helper
from torch import Tensor, nn
from torch.export import Dim

from sfumato.export.weights import Location
from sfumato.models.graphs import Graph
from sfumato.runtime.gpu.mixed import leave_sampling_unnamed

OPSET = 20


class _WeightsAsInputs(nn.Module):
    """Weights enter as inputs, so that the exporter cannot fold them into copies of its own."""

    def __init__(self, graph: Graph, names: list[str]) -> None:
        super().__init__()
        self.call = lambda weights, inputs: torch.func.functional_call(
            graph, dict(zip(names, weights, strict=True)), tuple(inputs)
        )

    def forward(self, inputs: list[Tensor], weights: list[Tensor]) -> tuple[Tensor, ...]:
        return self.call(weights, inputs)


def export_graph(graph: Graph, locations: Mapping[str, Location]) -> onnx.ModelProto:
    weights = {k: v.detach() for k, v in graph.state_dict().items() if v.is_floating_point()}
    examples: list[Tensor] = []
    axes: list[dict[int, object]] = []
    for shape in graph.inputs.values():
        examples.append(torch.rand(2, *(size if isinstance(size, int) else 96 for size in shape)))
        # The only other dynamic axes are the detector's sides, which are multiples of 32.
        sides = {
            axis: 32 * Dim(size, max=1024)
            for axis, size in enumerate(shape, 1)
            if isinstance(size, str)
        }
        axes.append({0: Dim.DYNAMIC, **sides})
    # It warns, for each graph, that torchvision is missing.
    logging.getLogger("torch.onnx").setLevel(logging.ERROR)
    with warnings.catch_warnings(action="ignore"):
        program = torch.onnx.export(
            _WeightsAsInputs(graph, list(weights)).eval(),
            (examples, list(weights.values())),
            input_names=[*graph.inputs, *weights],
            output_names=graph.outputs,
            dynamic_shapes=(axes, [None] * len(weights)),
            opset_version=OPSET,
            verbose=False,
        )
    assert program is not None
    model = program.model_proto
    _attach_weights(model.graph, len(graph.inputs), weights, locations)
    _tidy(model.graph, graph)
    leave_sampling_unnamed(model.graph)
    return model


def _attach_weights(
    proto: onnx.GraphProto,
    first: int,
    weights: Mapping[str, Tensor],
    locations: Mapping[str, Location],
) -> None:
    del proto.input[first:]
    used = {name for node in proto.node for name in node.input}
    for name in reversed([name for name in weights if name in used]):
        stored = TensorProto(
            name=f"{name}.fp16",
            data_type=TensorProto.FLOAT16,
            dims=weights[name].shape,
            data_location=TensorProto.EXTERNAL,
        )
        place = locations[name]
        for key, value in (
            ("location", place.file),
            ("offset", place.offset),
            ("length", place.length),
        ):
            stored.external_data.add(key=key, value=str(value))
        proto.initializer.append(stored)
        proto.node.insert(0, helper.make_node("Cast", [stored.name], [name], to=TensorProto.FLOAT))


def _tidy(proto: onnx.GraphProto, graph: Graph) -> None:
    """Name the dynamic axes, and drop stack traces, which hold the exporting machine's paths."""
    del proto.value_info[:]
    for part in (proto, *proto.node, *proto.input, *proto.output, *proto.initializer):
        part.ClearField("metadata_props")
    for value, shape in zip(proto.input, graph.inputs.values(), strict=True):
        for axis, size in zip(value.type.tensor_type.shape.dim, ("batch", *shape), strict=True):
            if isinstance(size, str):
                axis.dim_param = size
    for value in proto.output:
        for index, axis in enumerate(value.type.tensor_type.shape.dim):
            if axis.dim_param:
                axis.dim_param = f"{value.name}_{index}" if index else "batch"


def shapes_of(values: "list[onnx.ValueInfoProto]") -> dict[str, tuple[int | str, ...]]:
    return {
        v.name: tuple(d.dim_param or d.dim_value for d in v.type.tensor_type.shape.dim)
        for v in values
    }
