"""Runs an ONNX face matcher in torch, so that gradients reach its input."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import onnx
import torch
from onnx import numpy_helper
from torch import Tensor, nn
from torch.nn import functional as F

_OPS = {"Add", "BatchNormalization", "Conv", "Flatten", "Gemm", "MatMul", "Mul", "PRelu", "Relu"}


class OnnxMatcher(nn.Module):
    """A frozen matcher: N x 3 x 112 x 112 RGB in [-1, 1] to an embedding."""

    def __init__(self, path: Path) -> None:
        super().__init__()
        graph = onnx.load(path).graph
        constants = {tensor.name: tensor for tensor in graph.initializer}
        constants |= {n.output[0]: n.attribute[0].t for n in graph.node if n.op_type == "Constant"}
        self._slots = {name: f"constant{index}" for index, name in enumerate(constants)}
        for name, tensor in constants.items():
            self.register_buffer(self._slots[name], torch.tensor(numpy_helper.to_array(tensor)))
        self._input = graph.input[0].name
        self._nodes = [
            (
                node.op_type,
                list(node.input),
                node.output[0],
                {a.name: onnx.helper.get_attribute_value(a) for a in node.attribute},
            )
            for node in graph.node
            if node.op_type != "Constant"
        ]
        if unknown := {node[0] for node in self._nodes} - _OPS:
            raise ValueError(
                f"{path} uses operators that cannot be trained through: {sorted(unknown)}"
            )
        summed = {name for op, inputs, _, _ in self._nodes if op == "Add" for name in inputs}
        sums = {output for op, _, output, _ in self._nodes if op == "Add"}
        # Inputs of residual sums: (the running features, the branch that is added to them).
        self._stream = summed | sums
        self._branches = set()
        order = {node[2]: index for index, node in enumerate(self._nodes)}
        for op, inputs, _, _ in self._nodes:
            if op == "Add" and all(name in order for name in inputs):
                self._branches.add(max(inputs, key=order.__getitem__))

    def _run(self, face: Tensor, shake: float) -> Iterator[tuple[str, Tensor]]:
        values = {name: getattr(self, slot) for name, slot in self._slots.items()}
        values[self._input] = face
        for op, inputs, output, attributes in self._nodes:
            value = _apply(op, [values[name] for name in inputs], attributes)
            if shake and output in self._branches:
                value = value * (1 + shake * torch.randn_like(value[:, :, :1, :1]))
            values[output] = value
            yield output, value

    def stages(self, face: Tensor) -> list[Tensor]:
        """The features entering and leaving every residual block, then the embedding."""
        steps = list(self._run(face, 0))
        kept = self._stream - self._branches
        return [value for name, value in steps[:-1] if name in kept] + [steps[-1][1]]

    def forward(self, face: Tensor, shake: float = 0) -> Tensor:
        """`shake` scales residual branches at random, making one matcher stand in for many."""
        return list(self._run(face, shake))[-1][1]


def _apply(op: str, inputs: list[Tensor], attributes: dict[str, Any]) -> Tensor:
    x = inputs[0]
    match op:
        case "Conv":
            top, left, bottom, right = attributes.get("pads", (0, 0, 0, 0))
            if (top, left) != (bottom, right):
                x, top, left = F.pad(x, (left, right, top, bottom)), 0, 0
            bias = inputs[2] if len(inputs) > 2 else None
            stride, dilation = attributes.get("strides", 1), attributes.get("dilations", 1)
            return F.conv2d(
                x, inputs[1], bias, stride, (top, left), dilation, attributes.get("group", 1)
            )
        case "BatchNormalization":
            scale, bias, mean, variance = inputs[1:]
            return F.batch_norm(x, mean, variance, scale, bias, eps=attributes.get("epsilon", 1e-5))
        case "PRelu":
            # F.prelu keeps a mask of bools for its gradient, which doubles the CPU's time.
            slopes = inputs[1].view(-1, *[1] * (x.ndim - 2))
            return x * (slopes + (1 - slopes) * (1e12 * x.detach()).clamp(0, 1))
        case "Relu":
            return F.relu(x)
        case "Add":
            return x + inputs[1]
        case "Mul":
            return x * inputs[1]
        case "Flatten":
            return x.flatten(1)
        case "Gemm":
            return F.linear(x, inputs[1] if attributes.get("transB") else inputs[1].T, *inputs[2:])
        case _:
            return x @ inputs[1]
