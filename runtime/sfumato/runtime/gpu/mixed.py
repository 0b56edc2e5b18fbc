"""Rewrites a graph in mixed precision, since a strongly typed engine runs what the file says.

Convolutions are fp16, and so are the steps that only pass their maps on to the next one. All else
stays fp32: inputs and outputs, dense layers, demodulation, norm statistics, and everything after
the last convolution, where sampling grids and thresholds are.
"""

from collections import Counter
from copy import deepcopy

import numpy as np
import onnx
from onnx import NodeProto, TensorProto, helper, numpy_helper
from onnx.reference import ReferenceEvaluator

from sfumato.runtime.bundle import Bundle
from sfumato.runtime.gpu.buckets import CELL_PX, INSIDE, takes_any_size
from sfumato.runtime.gpu.networks import Precision

_CONVOLUTIONS = {"Conv", "ConvTranspose"}
_FOLLOWERS = {
    *("Add", "Sub", "Mul", "Neg", "Abs", "Max", "Min", "Clip"),
    *("Relu", "LeakyRelu", "PRelu", "Sigmoid", "Tanh"),
    *("Concat", "Split", "Slice", "Pad", "Reshape", "Transpose", "Squeeze", "Unsqueeze"),
    *("Resize", "MaxPool", "AveragePool", "DepthToSpace", "Identity"),
}


def load_graph(bundle: Bundle, graph: str, precision: Precision) -> onnx.ModelProto:
    """A model that holds its own weights."""
    model = onnx.load(bundle.graph_path(graph))
    leave_sampling_unnamed(model.graph)  # Older bundles name it.
    for output in list(model.graph.output):  # They also have some that nothing reads.
        if output.name not in bundle.manifest.graphs[graph].outputs:
            model.graph.output.remove(output)
    weights = {tensor.name: numpy_helper.to_array(tensor) for tensor in model.graph.initializer}
    nodes = _fold_norms(_fold_constants(model, weights), weights)
    _rewrite(model, nodes, weights)
    if takes_any_size(bundle.manifest.graphs[graph]):
        _rewrite(model, _confine(model, weights), weights)
    if precision == "fp16":
        _rewrite(model, _narrow(model, weights), weights)
    return model


def leave_sampling_unnamed(graph: onnx.GraphProto) -> None:
    """Drops `mode="linear"` from GridSample, where it is the default.

    Opset 20 renamed it from "bilinear", and a TensorRT that lacks the new name samples nearest.
    """
    for node in graph.node:
        for attribute in list(node.attribute) if node.op_type == "GridSample" else ():
            if (attribute.name, attribute.s) == ("mode", b"linear"):
                node.attribute.remove(attribute)


def _rewrite(
    model: onnx.ModelProto, nodes: list[NodeProto], weights: dict[str, np.ndarray]
) -> None:
    used = {name for node in nodes for name in node.input}
    tensors = [numpy_helper.from_array(v, name) for name, v in weights.items() if name in used]
    graph = model.graph
    graph.CopyFrom(helper.make_graph(nodes, graph.name, graph.input, graph.output, tensors))


def _fold_constants(model: onnx.ModelProto, weights: dict[str, np.ndarray]) -> list[NodeProto]:
    """A bundle stores each weight once, in fp16, and its graphs cast, turn and scale it."""
    kept, opsets = [], {opset.domain: opset.version for opset in model.opset_import}
    for node in model.graph.node:
        if node.input and weights.keys() >= set(node.input):
            known = {name: weights[name] for name in node.input}
            values = ReferenceEvaluator(node, opsets).run(None, known)
            weights.update(zip(node.output, map(np.array, values), strict=True))
        else:
            kept.append(node)
    return kept


def _fold_norms(nodes: list[NodeProto], weights: dict[str, np.ndarray]) -> list[NodeProto]:
    """Moves batch norms into the convolutions before them, while their statistics are fp32."""
    readers = Counter(name for node in nodes for name in node.input)
    convolutions = {node.output[0]: node for node in nodes if node.op_type == "Conv"}
    kept = []
    for node in nodes:
        conv = convolutions.get(node.input[0]) if node.op_type == "BatchNormalization" else None
        if (
            conv is None
            or readers[conv.output[0]] > 1
            or not weights.keys() >= {*conv.input[1:], *node.input[1:]}
        ):
            kept.append(node)
            continue
        gain, shift, mean, variance = (weights[name] for name in node.input[1:])
        epsilon = next((given.f for given in node.attribute if given.name == "epsilon"), 1e-5)
        scale = gain / np.sqrt(variance + epsilon)
        bias = weights[conv.input[2]] if len(conv.input) > 2 else 0
        folded = {
            f"{node.output[0]}.weight": (weights[conv.input[1]].T * scale).T,
            f"{node.output[0]}.bias": (bias - mean) * scale + shift,
        }
        weights |= folded
        conv.input[1:], conv.output[0] = list(folded), node.output[0]
    return kept


def _confine(model: onnx.ModelProto, weights: dict[str, np.ndarray]) -> list[NodeProto]:
    """Adds the `INSIDE` input, and multiplies by it before each spatial convolution."""
    one_cell = deepcopy(model)
    for axis in one_cell.graph.input[0].type.tensor_type.shape.dim[2:]:
        axis.dim_value = CELL_PX
    inferred = onnx.shape_inference.infer_shapes(one_cell, strict_mode=True, data_prop=True).graph
    shapes = {v.name: v.type.tensor_type.shape.dim for v in (*inferred.input, *inferred.value_info)}
    cells = ("batch", 1, "cell_rows", "cell_columns")
    model.graph.input.append(helper.make_tensor_value_info(INSIDE, TensorProto.FLOAT, cells))
    nodes = []
    for node in model.graph.node:
        if node.op_type == "Conv" and weights[node.input[1]].shape[2:] != (1, 1):
            factor = shapes[node.input[0]][2].dim_value
            mask, scales = f"{INSIDE}.{factor}", f"{INSIDE}.{factor}.scales"
            if scales not in weights:
                weights[scales] = np.array([1, 1, factor, factor], np.float32)
                nodes.append(
                    helper.make_node(
                        "Resize",
                        [INSIDE, "", scales],
                        [mask],
                        coordinate_transformation_mode="asymmetric",
                        nearest_mode="floor",
                    )
                )
            nodes.append(
                helper.make_node("Mul", [node.input[0], mask], [f"{node.output[0]}.input"])
            )
            node.input[0] = nodes[-1].output[0]
        nodes.append(node)
    return nodes


def _floats(model: onnx.ModelProto) -> set[str]:
    graph = onnx.shape_inference.infer_shapes(model, strict_mode=True).graph
    values = (*graph.input, *graph.value_info, *graph.output)
    return {v.name for v in values if v.type.tensor_type.elem_type == TensorProto.FLOAT} | {
        tensor.name for tensor in graph.initializer if tensor.data_type == TensorProto.FLOAT
    }


def _narrow(model: onnx.ModelProto, weights: dict[str, np.ndarray]) -> list[NodeProto]:
    floats = _floats(model)
    feeding: set[str] = set()  # What some later convolution depends on.
    for node in reversed(model.graph.node):
        if node.op_type in _CONVOLUTIONS or feeding.intersection(node.output):
            feeding.update(floats.intersection(node.input))
    nodes: list[NodeProto] = []
    halves: set[str] = set()  # Made in fp16, under the name that `typed` gives.
    casts: set[str] = set()

    def typed(name: str, half: bool) -> str:
        wanted, other = (f"{name}.half", name) if half else (name, f"{name}.half")
        if half != (name in halves) and wanted not in casts:
            casts.add(wanted)
            if name in weights:
                weights[wanted] = weights[name].astype(np.float16)
            else:
                to = TensorProto.FLOAT16 if half else TensorProto.FLOAT
                nodes.append(helper.make_node("Cast", [other], [wanted], f"{wanted}.cast", to=to))
        return wanted

    for node in model.graph.node:
        squares = node.op_type == "Mul" and node.input[0] == node.input[1]
        half = node.op_type in _CONVOLUTIONS or (
            node.op_type in _FOLLOWERS
            and not squares
            and not halves.isdisjoint(node.input)
            and not feeding.isdisjoint(node.output)
        )
        for index, name in enumerate(node.input):
            if name in floats:  # A resize's scales are fp32 whatever it resizes.
                node.input[index] = typed(name, half and not (node.op_type == "Resize" and index))
        if half:
            halves.update(floats.intersection(node.output))
            node.output[:] = [typed(name, True) if name in floats else name for name in node.output]
        nodes.append(node)
    for output in model.graph.output:
        typed(output.name, False)
    return nodes
