import onnx
import pytest

from sfumato.runtime.bundle import open_bundle
from sfumato.runtime.gpu.mixed import leave_sampling_unnamed, load_graph
from sfumato.runtime.parity import Reference, in_order
from sfumato.runtime.sessions import open_session
from tests.runtime.doubles.machine import only
from tests.runtime.doubles.operators import objections

NEAREST = "GridSample would be read as nearest"


def sampling(model, mode):
    (node,) = [node for node in model.graph.node if node.op_type == "GridSample"]
    node.attribute.append(onnx.helper.make_attribute("mode", mode))
    return node


def test_a_released_bundle_is_mended_as_it_loads(release):
    bundle = open_bundle(release / "runtime/sfumato/runtime/default")
    for graph in ("disennet", "san0"):
        assert objections(onnx.load(bundle.graph_path(graph))).count(NEAREST) == 1
        assert objections(load_graph(bundle, graph, "fp16")) == []


def test_linear_sampling_loses_its_name_and_other_modes_keep_theirs():
    for mode, left in (("linear", []), ("nearest", [b"nearest"])):
        model = load_graph(only("disennet"), "disennet", "fp32")
        node = sampling(model, mode)
        leave_sampling_unnamed(model.graph)
        assert [given.s for given in node.attribute if given.name == "mode"] == left


@pytest.mark.parametrize("mode", ["linear", "nearest"])
def test_the_gate_stops_a_disennet_that_samples_nearest(mode):
    bundle = only("styles", "generator", "encoder", "attributes", "disennet")
    reference, model = Reference(bundle), load_graph(bundle, "disennet", "fp16")
    probes = {graph: reference.probe(graph) for graph in in_order(bundle)}
    sampling(model, mode)
    session = open_session(model.SerializeToString())

    def run(inputs):
        return dict(zip(probes["disennet"].outputs, session.run(None, inputs), strict=True))

    comparisons = list(reference.compare(probes["disennet"], run, 2))
    failed = {each.subject for each in comparisons if not each.passed}
    assert failed == ({"embedding of the result"} if mode == "nearest" else set())
