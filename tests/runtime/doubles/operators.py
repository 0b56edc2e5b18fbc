"""What TensorRT's ONNX parser accepts, after its operator table."""

import onnx

OPSETS = range(9, 26)
SUPPORTED = {
    *("Abs", "Add", "And", "ArgMax", "AveragePool", "BatchNormalization", "Cast", "CastLike"),
    *("Clip", "Concat", "Constant", "ConstantOfShape", "Conv", "ConvTranspose", "DepthToSpace"),
    *("Div", "Equal", "Erf", "Exp", "Expand", "Flatten", "Gather", "Gemm", "GlobalAveragePool"),
    *("Greater", "GreaterOrEqual", "GridSample", "Identity", "InstanceNormalization", "LeakyRelu"),
    *("Less", "LessOrEqual", "Log", "MatMul", "Max", "MaxPool", "Min", "Mul", "Neg", "Not", "Or"),
    *("PRelu", "Pad", "Pow", "Range", "Reciprocal", "ReduceL2", "ReduceMax", "ReduceMean"),
    *("ReduceMin", "ReduceSum", "Relu", "Reshape", "Resize", "Shape", "Sigmoid", "Slice"),
    *("Softmax", "Softplus", "Split", "Sqrt", "Squeeze", "Sub", "Tanh", "Tile", "Transpose"),
    *("Unsqueeze", "Where"),
}
_CONSTANT_INPUTS = {"InstanceNormalization": (1, 2), "Unsqueeze": (1,), "Squeeze": (1,)}


def objections(model):
    """Raises if the model's types do not add up, which a strongly typed network needs."""
    onnx.checker.check_model(model, full_check=True)
    constants = {tensor.name for tensor in model.graph.initializer}
    constants |= {node.output[0] for node in model.graph.node if node.op_type == "Constant"}
    found = [
        f"opset {o.version}" for o in model.opset_import if not o.domain and o.version not in OPSETS
    ]
    for node in model.graph.node:
        settings = {a.name: onnx.helper.get_attribute_value(a) for a in node.attribute}
        fixed = (
            (1,) if node.op_type.startswith("Reduce") else _CONSTANT_INPUTS.get(node.op_type, ())
        )
        if node.domain or node.op_type not in SUPPORTED:
            found.append(f"{node.op_type} is not supported")
        if any(name not in constants for n, name in enumerate(node.input) if n in fixed):
            found.append(f"{node.op_type} has an input that must be constant")
        if node.op_type == "Resize" and (
            settings.get("antialias") or settings.get("mode") == b"cubic"
        ):
            found.append("Resize is only nearest or linear")
        if node.op_type == "GridSample" and settings.get("mode") == b"linear":
            found.append("GridSample would be read as nearest")
        if node.op_type == "MaxPool" and len(node.output) > 1:
            found.append("MaxPool gives no indices")
        if node.op_type == "Cast" and settings["to"] in (
            onnx.TensorProto.DOUBLE,
            onnx.TensorProto.UINT8,
        ):
            found.append("there is no fp64, and no uint8 inside a network")
    return found
