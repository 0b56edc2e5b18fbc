"""Exports one graph to ONNX, with a dynamic batch and its weights outside the file."""

import logging
import warnings
from collections import Counter
from collections.abc import Mapping
from dataclasses import astuple
from pathlib import Path

import onnx
import torch
from onnx import TensorProto, helper, numpy_helper
from torch import Tensor, nn
from torch.export import Dim

from sfumato.export.weights import Location
from sfumato.models.graph import Graph
from sfumato.runtime.gpu.mixed import leave_sampling_unnamed

OPSET = 20
_MASK_BYTES = 2**14
_SHARED_BYTES = 4096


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
    _name_layers(model.graph, weights)
    _shorten_values(model.graph)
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
            name=f"{name}.fp16", data_type=TensorProto.FLOAT16, dims=weights[name].shape
        )
        _point(stored, locations[name])
        proto.initializer.append(stored)
        proto.node.insert(0, helper.make_node("Cast", [stored.name], [name], to=TensorProto.FLOAT))


def _point(tensor: TensorProto, place: Location) -> None:
    tensor.data_location = TensorProto.EXTERNAL
    tensor.ClearField("raw_data")
    for key, value in zip(("location", "offset", "length"), astuple(place), strict=True):
        tensor.external_data.add(key=key, value=str(value))


class Constants:
    """One file for the grids and masks that are no weights, and that several graphs hold."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self._places: dict[bytes, Location] = {}

    def take_from(self, proto: onnx.GraphProto) -> None:
        for tensor in proto.initializer:
            if len(tensor.raw_data) >= _MASK_BYTES and tensor.data_type == TensorProto.FLOAT:
                _halve_mask(proto, tensor)
            if len(data := tensor.raw_data) > _SHARED_BYTES:
                if data not in self._places:
                    with self._path.open("ab") as file:
                        self._places[data] = Location(self._path.name, file.tell(), len(data))
                        file.write(data)
                _point(tensor, self._places[data])


def _halve_mask(proto: onnx.GraphProto, tensor: TensorProto) -> None:
    """Values from 0 to 1 are stored in fp16, as weights are."""
    name, values = tensor.name, numpy_helper.to_array(tensor)
    if values.min() >= 0 and values.max() <= 1:
        tensor.CopyFrom(numpy_helper.from_array(values.astype("float16"), f"{name}h"))
        proto.node.insert(0, helper.make_node("Cast", [tensor.name], [name], to=TensorProto.FLOAT))


def _name_layers(proto: onnx.GraphProto, weights: Mapping[str, Tensor]) -> None:
    """A profiler then shows a layer by its place in the network. Other nodes need no name."""
    uses: Counter[str] = Counter()
    for node in proto.node:
        layer = next((name for name in node.input[1:] if name in weights), "")
        node.ClearField("name")
        if layer and node.op_type in ("Conv", "ConvTranspose", "Gemm", "MatMul"):
            uses[layer] += 1
            node.name = layer.removesuffix(".weight") + "'" * (uses[layer] - 1)


def _shorten_values(proto: onnx.GraphProto) -> None:
    """Numbers the inner values. Their names would take up a third of a graph's file."""
    short = {value.name: value.name for value in (*proto.input, *proto.output)} | {"": ""}
    for tensor in proto.initializer:
        tensor.name = short.setdefault(tensor.name, f"{len(short):X}")
    for names in (names for node in proto.node for names in (node.input, node.output)):
        names[:] = [short.setdefault(name, f"{len(short):X}") for name in names]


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
