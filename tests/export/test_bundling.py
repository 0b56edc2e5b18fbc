import numpy as np
import onnx
import pytest

from sfumato.export.bundling import NETWORKS, check_parity, export_bundle
from sfumato.export.weights import write_shards
from sfumato.kernels import candidates
from sfumato.models import detector, disennet, mesh, parser, refinement, verifier
from sfumato.models.composing import compose, maps
from sfumato.models.graphs import Style
from sfumato.models.parser import Parser
from sfumato.pipeline.find import views
from sfumato.runtime import alignment
from sfumato.runtime.bundle import open_bundle
from sfumato.runtime.errors import BundleError
from sfumato.runtime.manifest import version_of
from tests.runtime.doubles.machine import only


def test_the_networks_and_the_torch_free_code_frame_pictures_alike():
    assert detector.STRIDES == candidates.STRIDES
    assert (verifier.VIEW_SIZE, verifier.FACE_PX) == (views.VIEW_SIZE, views.FACE_PX)
    assert parser.PARSER_SIZE == alignment.PARSER_SIZE
    assert (disennet.TOP, disennet.LEFT, disennet.WINDOW, refinement.CELLS) == (
        alignment.TOP,
        alignment.LEFT,
        alignment.WINDOW,
        alignment.FIELD_CELLS,
    )
    homes = {
        parser: ["MASK_SIZE"],
        mesh: ["MESH_SIZE"],
        maps: ["HEAD_VIEW", "FRONT_CELLS"],
        compose: ["PATCH_VIEW", "PATCH_MIDDLE"],
    }
    for home, names in homes.items():
        assert [getattr(home, n) for n in names] == [getattr(alignment, n) for n in names]


@pytest.mark.slow
def test_the_shipped_graphs_equal_the_torch_code():
    assert max(check_parity(open_bundle()).values()) < 1e-3


@pytest.mark.parametrize("error", [0.05, np.nan])
def test_parity_notices_a_wrong_output(monkeypatch, error):
    monkeypatch.setattr(
        Style, "forward", lambda *given, was=Style.forward: (was(*given)[0] + error,)
    )
    with pytest.raises(BundleError, match="styles: styles differs from torch"):
        check_parity(only("styles"))


def test_the_version_changes_with_any_file():
    checksums = open_bundle().manifest.sha256
    versions = {version_of(checksums | {name: "other"}) for name in checksums}
    assert len(versions | {version_of(checksums)}) == len(checksums) + 1


def test_graphs_have_a_dynamic_batch_and_hold_no_weights_or_paths():
    bundle = open_bundle()
    for name, graph in bundle.manifest.graphs.items():
        assert {shape[0] for shape in (graph.inputs | graph.outputs).values()} == {"batch"}
        content = bundle.graph_path(name).read_bytes()
        assert len(content) < 400_000 and b"site-packages" not in content
        onnx.checker.check_model(bundle.graph_path(name))


def test_equal_weights_give_equal_files_and_overflow_is_refused(tmp_path):
    parser, contents = Parser(), set()
    for _ in range(4):
        write_shards("parser", parser, tmp_path, {"a": "1", "b": "2", "c": "3"})
        contents.add((tmp_path / "parser-0.safetensors").read_bytes())
    assert len(contents) == 1
    parser.pose.weight.data[0] = 1e6
    with pytest.raises(BundleError, match=r"parser\.pose\.weight"):
        write_shards("parser", parser, tmp_path, {})


def test_export_names_what_is_missing_and_spares_other_files(tmp_path):
    with pytest.raises(BundleError, match="sfumato train detector"):
        export_bundle(tmp_path, tmp_path / "out")
    for network in NETWORKS:
        (tmp_path / f"{network}.safetensors").touch()
    with pytest.raises(BundleError, match="holds other files"):
        export_bundle(tmp_path, tmp_path)
