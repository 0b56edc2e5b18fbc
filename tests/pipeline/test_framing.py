"""Sizes and alignment come from the bundle's manifest."""

import json
import shutil

import numpy as np
import pytest

from sfumato.pipeline import Engine
from sfumato.runtime.bundle import open_bundle
from sfumato.runtime.errors import BundleError
from tests.pipeline.scenes import KEY, difference, intercept, protect, scene


@pytest.fixture
def edited(tmp_path):
    def bundle(crop_input_px=256, **alignment):
        folder = shutil.copytree(open_bundle().folder, tmp_path / "bundle")
        manifest = json.loads((folder / "manifest.json").read_text())
        manifest["alignment"] |= alignment
        manifest["graphs"]["disennet"]["inputs"]["crop"][2:] = [crop_input_px] * 2
        (folder / "manifest.json").write_text(json.dumps(manifest))
        return folder

    return bundle


@pytest.mark.parametrize(
    ("alignment", "words"), [({"crop_rule": "dlib"}, "'dlib'"), ({"crop_size": 512}, "512")]
)
def test_an_alignment_that_cannot_be_followed_is_refused(edited, alignment, words):
    with pytest.raises(BundleError, match=words):
        Engine(edited(**alignment), "cpu")


def test_the_matcher_template_is_the_manifests(engine, edited, portraits, monkeypatch):
    seen = []

    def watch(graph, inputs, outputs):
        if graph == "encoder":
            seen.append(inputs["face"][0])
        return outputs

    shifted = (engine.framing.matcher_xy + np.array([8, 0])).tolist()
    with Engine(edited(matcher_template_xy=shifted), "cpu", lazy=True) as other:
        for one in (engine, other):
            intercept(monkeypatch, one, watch)
            protect(one, portraits[0], aligned=True)
    np.testing.assert_allclose(seen[0][..., :-8], seen[1][..., 8:], atol=0.02)


def test_a_bundle_of_larger_crops_draws_the_same_picture(engine, edited, portraits, monkeypatch):
    """The shipped graphs stand in for larger ones, with every crop doubled on the way."""
    picture = scene((portraits[0], 100, 30, 256))
    with Engine(edited(512, crop_size=512), "cpu", lazy=True) as large:
        run = large.backend.run

        def doubled(graph, inputs):
            if graph == "compose":  # Its patch has a size of its own.
                return run(graph, inputs)
            assert all(value.shape[-1] != 256 for value in inputs.values() if graph != "detector")
            halved = {
                name: value[..., ::2, ::2].copy() if value.shape[1:] == (3, 512, 512) else value
                for name, value in inputs.items()
            }
            return {
                name: value.repeat(2, 2).repeat(2, 3) if value.shape[1:] == (3, 256, 256) else value
                for name, value in run(graph, halved).items()
            }

        monkeypatch.setattr(large.backend, "run", doubled)
        for mode in engine.info.modes:
            assert protect(large, picture, mode=mode, key=KEY).faces[0].crop.shape == (512, 512, 3)
            frames = (
                protect(e, picture, mode=mode, key=KEY, output="frame").frame
                for e in (engine, large)
            )
            assert difference(*frames) < 1
