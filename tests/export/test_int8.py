import numpy as np
import pytest

from sfumato.export import int8
from sfumato.export.untrained import untrained_networks
from sfumato.models.graphs import build_graphs
from sfumato.runtime.bundle import open_bundle


@pytest.fixture(scope="module")
def faces():
    graphs = build_graphs(untrained_networks("compact"))
    return int8.generated_views(graphs["styles"], graphs["generator"])


def test_the_cpu_runs_a_quantised_encoder_that_agrees_with_fp32(engine, fp32_engine, faces):
    found, wanted = (
        each.backend.run("encoder", {"face": faces[:8]})["embedding"]
        for each in (engine, fp32_engine)
    )
    cosines = (found * wanted).sum(1) / np.linalg.norm([found, wanted], axis=2).prod(0)
    assert 0.98 < cosines.min() <= cosines.max() < 0.99999


def test_a_copy_is_kept_only_where_quality_holds(faces, tmp_path):
    source, out = open_bundle().graph_path("encoder"), tmp_path / "int8.onnx"
    assert int8.write_int8(source, out, faces)
    # Calibrated on blank pictures, it clips the features of faces.
    assert not int8.write_int8(source, out, np.concatenate([faces[:8], 0 * faces[:2]]))
    assert not out.exists()
