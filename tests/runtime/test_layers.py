import json

import numpy as np
import pytest

from sfumato.benchmarks.speed.layers import GraphProfile, costliest
from sfumato.benchmarks.speed.trace import write_trace
from sfumato.runtime.backends import open_backend
from sfumato.runtime.layers import RUNS, Layer, typical
from tests.runtime.doubles import machine


@pytest.mark.parametrize(("name", "layer"), [("cpu", "parser.up.2.0"), ("torch", "aten::conv2d 9")])
def test_a_runtimes_own_profiler_names_each_layer_once(name, layer):
    backend = open_backend(name, machine.only("parser"), 1)
    layers = backend.profile("parser", {"crop": np.zeros((1, 3, 128, 128), np.float32)})
    assert [one.ms > 0 for one in layers if one.name == layer and "conv" in one.kind.lower()] == [
        True
    ]


def test_a_slow_first_run_is_left_out_and_layers_of_one_name_add_up():
    run = [Layer("a", "Conv", 1), Layer("b", "Add", 2), Layer("b", "Add", 2)]
    first = [layer._replace(ms=90) for layer in run]
    assert typical(first + run * (RUNS - 1)) == [("a", "Conv", 1), ("b", "Add", 4)]


def test_layers_lie_end_to_end_in_the_trace_and_rank_by_their_time_in_a_frame(tmp_path):
    often = GraphProfile("often", (1, 3), 2, [Layer("a", "Conv", 1), Layer("b", "Add", 3)])
    seldom = GraphProfile("seldom", (1, 9), 0.1, [Layer("c", "Conv", 30)])
    assert [layer.name for _, layer in costliest([often, seldom])] == ["b", "c", "a"]
    write_trace(tmp_path / "t", [], [often, seldom])
    events = json.loads((tmp_path / "t").read_text())["traceEvents"]
    slices = [(e["name"], e["tid"], e["ts"], e["dur"]) for e in events if e["ph"] == "X"]
    assert slices == [("a", 1, 0, 1000), ("b", 1, 1000, 3000), ("c", 2, 0, 30_000)]
