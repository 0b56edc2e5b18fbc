"""What can be known about the mixed-precision graphs without TensorRT."""

from dataclasses import replace
from itertools import islice

import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper

from sfumato.media.codec import decode_image
from sfumato.pipeline.job import Job
from sfumato.pipeline.options import Options, Output
from sfumato.pipeline.samples import generated_faces
from sfumato.runtime.bundle import open_bundle
from sfumato.runtime.gpu.buckets import CELL_PX, INSIDE
from sfumato.runtime.gpu.mixed import load_graph
from sfumato.runtime.sessions import open_session
from tests.runtime.doubles.operators import objections

BUNDLE = open_bundle()
STATISTICS = ("Reduce", "Pow", "Sqrt", "Div", "Gemm", "MatMul", "Instance", "Softmax", "GridSample")


def halves(model):
    values = onnx.shape_inference.infer_shapes(model).graph.value_info
    return {v.name for v in values if v.type.tensor_type.elem_type == TensorProto.FLOAT16}


def check_mixed(model):
    assert objections(model) == []
    narrow = halves(model)
    for node in model.graph.node:
        if node.op_type.startswith(("Conv", *STATISTICS)):
            assert (node.output[0] in narrow) == node.op_type.startswith("Conv"), node.op_type
    ends = (*model.graph.input, *model.graph.output)
    assert {end.type.tensor_type.elem_type for end in ends} == {TensorProto.FLOAT}


@pytest.mark.parametrize("graph", BUNDLE.manifest.graphs)
def test_graphs_suit_tensorrt_with_convolutions_in_fp16_and_statistics_in_fp32(graph):
    check_mixed(load_graph(BUNDLE, graph, "fp16"))


def test_the_lint_objects_to_an_operator_that_tensorrt_lacks():
    model = load_graph(BUNDLE, "styles", "fp32")
    model.graph.node.append(helper.make_node("Det", [model.graph.input[0].name], ["unused"]))
    assert objections(model) == ["Det is not supported"]


def _peaks(graph, runs):
    """The largest size, computed in fp32, of each tensor that the mixed graph holds in fp16.

    ONNX Runtime's CPU provider would hide an overflow in the mixed graph itself.
    """
    mixed, model = (load_graph(BUNDLE, graph, precision) for precision in ("fp16", "fp32"))
    names = sorted({name.removesuffix(".half") for name in halves(mixed)})
    ends = {end.name for end in model.graph.output}
    model.graph.output.extend(onnx.ValueInfoProto(name=n) for n in names if n not in ends)
    session = open_session(model.SerializeToString())
    for inputs in runs if names else ():
        if graph == "detector":
            inputs[INSIDE] = np.ones_like(inputs["image"][:, :1, ::CELL_PX, ::CELL_PX])
        for name, tensor in zip(names, session.run(names, inputs), strict=True):
            yield float(np.abs(tensor).max()), f"{graph}: {name}"


@pytest.mark.parametrize("faces", ["generated", "real"])
def test_fp16_has_eightfold_headroom(faces, engine, portraits, request, monkeypatch):
    pictures = portraits[:2]
    if faces == "real":
        folder = request.getfixturevalue("shared") / "data" / "congress"
        pictures = [
            decode_image(p.read_bytes()) for p in islice(sorted(folder.rglob("*.jpg")), 0, 60, 10)
        ]
    glaring = (pictures[0].astype(int) * 3 - 200).clip(0, 255).astype(np.uint8)
    runs, run = {graph: [] for graph in BUNDLE.manifest.graphs}, engine.backend.run

    def record(graph, inputs):
        runs[graph].append(dict(inputs))
        return run(graph, inputs)

    monkeypatch.setattr(engine.backend, "run", record)
    for number, picture in enumerate([*pictures, glaring, pictures[1] // 5]):
        mode = engine.info.modes[number % len(engine.info.modes)]
        strength = 1 if number else 0.5
        options = Options(mode=mode, output=Output.FRAME, strength=strength, key=f"{number:16}")
        engine.process([Job(picture, replace(options, all_members=mode == "gender"))])
    engine.process([Job(glaring, Options(effort="high")), Job(pictures[0], Options(effort="high"))])
    engine.process([Job(pictures[0][::2, ::2].copy(), Options(output=Output.FRAME))])
    engine.process([Job(pictures[0], Options(mode="pseudonym", key=16 * faces))])  # Not cached.
    generated_faces(engine, 1)
    del runs["refine"][1:-1]
    peak, where = max(peak for graph, inputs in runs.items() for peak in _peaks(graph, inputs))
    print(f"largest fp16 value: {peak:.0f} in {where}")
    assert not [graph for graph, inputs in runs.items() if not inputs]
    assert 1 < peak < np.finfo(np.float16).max / 8, where
