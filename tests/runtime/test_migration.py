"""The real bundles of earlier releases, and their checkpoints."""

import json

import numpy as np
import pytest

from sfumato.pipeline import Engine, Status, UnsupportedError
from sfumato.runtime.bundle import DEFAULT_FOLDER, open_bundle
from tests.pipeline.scenes import KEY, count_runs, difference, embedding, inside, protect, scene
from tests.release.trees import unpack

BUNDLE = "runtime/sfumato/runtime/default"
COMPOSING = {"scene_parser", "mesh", "matte", "outline"} | {
    name + size for name in ("erase", "compose") for size in ("", "_small")
}
BORROWED = {"detector", "locator", "verifier", *COMPOSING}


def borrowed(bundle):
    return {
        name for name in bundle.manifest.graphs if bundle.graph_path(name).parent == DEFAULT_FOLDER
    }


@pytest.fixture(scope="module")
def first(release):
    with Engine(release / BUNDLE, "cpu", lazy=True) as opened:
        yield opened


@pytest.fixture(scope="module")
def second_release(tmp_path_factory):
    return unpack("e530e94", tmp_path_factory.mktemp("e530e94"))


def test_the_first_bundle_keeps_its_own_and_says_what_it_borrows(release, caplog):
    stored = json.loads((release / BUNDLE / "manifest.json").read_text())
    bundle = open_bundle(release / BUNDLE)
    assert borrowed(bundle) == BORROWED and bundle.manifest.version == stored["version"]
    assert bundle.manifest.graphs.keys() - BORROWED == stored["graphs"].keys() - BORROWED - {
        "backdrop"
    }
    assert bundle.weight_paths("parser")[0].parent == release / BUNDLE
    (line,) = caplog.messages
    assert stored["version"] in line and "detector" in line and "parser" in line


def test_the_second_bundle_borrows_composing_and_draws_heads(second_release, portraits, caplog):
    with Engine(second_release / BUNDLE, "cpu", lazy=True) as engine:
        result = protect(engine, portraits[0], output="frame")
    assert borrowed(engine.bundle) == COMPOSING and "mesh" in caplog.messages[0]
    assert (
        result.faces[0].status is Status.PROTECTED and difference(result.frame, portraits[0]) > 10
    )


def test_the_second_bundles_parser_loads_and_suits_a_gpu_without_its_marks(second_release):
    from sfumato.models.catalogue import load_network
    from sfumato.runtime.gpu.mixed import load_graph

    bundle = open_bundle(second_release / BUNDLE)
    assert load_network(*bundle.weight_paths("parser")).config["gestures"]
    outputs = [output.name for output in load_graph(bundle, "parser", "fp16").graph.output]
    assert outputs == list(bundle.manifest.graphs["parser"].outputs) == ["layout", "pose", "front"]


def test_the_first_bundle_replaces_faces_at_any_roll(first, portraits, monkeypatch):
    turned = [np.rot90(portraits[n], n).copy() for n in range(3)]
    picture = scene(*((face, 10 + 150 * n, 60, 150) for n, face in enumerate(turned)))
    runs = count_runs(monkeypatch, first)
    result = protect(first, picture, output="frame")
    assert [face.status for face in result.faces] == [Status.PROTECTED] * 3
    for face in result.faces:
        assert difference(inside(result.frame, face.box), inside(picture, face.box)) > 10
    assert runs["parser"] and runs["compose_small"]


def test_the_first_bundles_crops_match_the_defaults(first, engine, portraits):
    old, new = (
        [embedding(engine, protect(one, p).faces[0].crop) for p in portraits[:3]]
        for one in (first, engine)
    )
    assert (np.array(old) @ np.array(new).T).argmax(1).tolist() == [0, 1, 2]


def test_the_first_bundle_refuses_what_it_cannot_borrow(first, portraits):
    assert not first.info.pseudonym_space and not first.info.refines
    for wish in ({"mode": "pseudonym", "key": KEY}, {"effort": "high"}):
        assert isinstance(protect(first, portraits[0], **wish), UnsupportedError)


@pytest.mark.slow
def test_the_first_bundles_borrowed_graphs_equal_their_torch_code(release):
    from sfumato.export.bundling import check_parity
    from sfumato.runtime.bundle import Bundle

    bundle = open_bundle(release / BUNDLE)
    wanted = {"styles", "generator", "parser", *BORROWED}
    graphs = {name: graph for name, graph in bundle.manifest.graphs.items() if name in wanted}
    part = Bundle(bundle.folder, bundle.manifest.model_copy(update={"graphs": graphs}))
    assert check_parity(part).keys() == wanted


@pytest.mark.slow
@pytest.mark.parametrize(("tree", "lent"), [("release", BORROWED), ("second_release", COMPOSING)])
def test_a_releases_checkpoints_export_to_a_bundle_that_draws_alike(
    request, tmp_path, portraits, tree, lent
):
    from sfumato.export.bundling import export_bundle
    from sfumato.training.settings import TrainSettings
    from sfumato.training.train import restore

    source, work, out = request.getfixturevalue(tree) / BUNDLE, tmp_path / "work", tmp_path / "out"
    restore(str(source), TrainSettings(work=work))
    export_bundle(work, out)
    before, after = (open_bundle(folder, as_stored=True).manifest for folder in (source, out))
    for name, weights in before.networks.items():  # A parser loses the layers for its marks.
        assert after.networks[name].training == weights.training
        assert name == "parser" or after.networks[name] == weights
    assert after.pseudonym_space == before.pseudonym_space
    assert borrowed(open_bundle(out)) == lent
    frames = []
    for folder in (source, out):
        with Engine(folder, "cpu", int8=False, lazy=True) as engine:
            frames.append(protect(engine, portraits[0], output="frame").frame)
    assert difference(*frames) < 0.5 and difference(frames[0], portraits[0]) > 10
