"""The `paper` profile's own operators, on narrow networks, from export to the start-up check."""

from dataclasses import replace

import pytest
import torch

from sfumato.export.onnx_graph import export_graph, shapes_of
from sfumato.export.weights import write_shards
from sfumato.models.graphs import Encode, Generate, Perturb
from sfumato.models.paper.arcface import ArcFace
from sfumato.models.paper.san import PaperSan
from sfumato.models.paper.stylegan2 import StyleGan2
from sfumato.runtime.bundle import checksum, open_bundle
from sfumato.runtime.gpu.mixed import load_graph
from sfumato.runtime.manifest import Graph
from tests.export.test_tensorrt_graphs import check_mixed
from tests.runtime.doubles import machine
from tests.runtime.doubles.host import open_host


def bundle_of(graph, folder):
    locations = {}
    for name, network in graph.named_children():
        locations |= write_shards(name, network, folder, {})
    model = export_graph(graph.eval(), locations)
    (path := folder / "graph.onnx").write_bytes(model.SerializeToString())
    inputs, outputs = shapes_of(model.graph.input), shapes_of(model.graph.output)
    changes = {
        "graphs": {"graph": Graph(file=path.name, inputs=inputs, outputs=outputs)},
        "networks": {},
        "sha256": {path.name: checksum(path)},
        "profile": "paper",
    }
    default = open_bundle()
    return replace(default, folder=folder, manifest=default.manifest.model_copy(update=changes))


def check_engine(graph, folder, patch):
    bundle = bundle_of(graph, folder)
    check_mixed(load_graph(bundle, "graph", "fp16"))
    machine.small_buckets(patch)
    assert open_host(bundle).parity["graph"].precision == "fp16"


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["generator", "encoder", "san"])
def test_the_papers_graphs_suit_tensorrt(kind, tmp_path, monkeypatch):
    torch.manual_seed(0)
    if kind == "generator":
        check_engine(Generate(StyleGan2((8, 8), depth=1)), tmp_path, monkeypatch)
    elif kind == "san":
        check_engine(Perturb(PaperSan(4, members=1, width=2), 0), tmp_path, monkeypatch)
    else:
        check_engine(Encode(ArcFace((1, 1, 1, 1), 4, 16)), tmp_path, monkeypatch)
