"""Reads the face mesh from the TensorFlow Lite file in MediaPipe's wheel."""

import zipfile
from pathlib import Path
from typing import Any

import numpy as np
import tflite
import torch
from torch import Tensor

from sfumato.models.mesh import FaceMesh

_FILE = "mediapipe/modules/face_landmark/face_landmark.tflite"


def _weights(model: Any, output: int) -> list[Tensor]:
    """Those that an output depends on, in the order in which they are used, channels first."""
    graph = model.Subgraphs(0)
    operators = list(map(graph.Operators, range(graph.OperatorsLength())))
    # Each weight is stored in fp16, and reaches its layer through an operator that widens it.
    first_inputs = {one.Outputs(0): graph.Tensors(one.Inputs(0)) for one in operators}
    stored = {key: t for key, t in first_inputs.items() if t.Type() == tflite.TensorType.FLOAT16}
    needed, found = {graph.Outputs(output)}, list[Any]()
    for operator in reversed(operators):
        if operator.Outputs(0) in needed:
            needed.update(inputs := operator.InputsAsNumpy().tolist())
            found[:0] = [stored[key] for key in inputs if key in stored]
    return [
        torch.tensor(model.Buffers(weight.Buffer()).DataAsNumpy().view(np.float16))
        .reshape(weight.ShapeAsNumpy().tolist())
        .movedim(-1, min(1, weight.ShapeLength() - 1))
        for weight in found
    ]


def read_face_mesh(wheel_path: Path) -> FaceMesh:
    with zipfile.ZipFile(wheel_path) as wheel:
        model = tflite.Model.GetRootAs(wheel.read(_FILE))
    mesh = FaceMesh().eval().requires_grad_(False)
    for output, head in enumerate((mesh.place, mesh.judge)):
        ours = *mesh.trunk.parameters(), *head.parameters()
        for parameter, weight in zip(ours, _weights(model, output), strict=True):
            parameter.copy_(weight.reshape(parameter.shape))
    return mesh
