"""Each compact trainer takes a few real steps from the shipped weights."""

from pathlib import Path

import numpy as np
import pytest
import torch
from safetensors.torch import load_file

from sfumato.models.catalogue import load_network
from sfumato.runtime.sessions import open_session
from sfumato.training.importers.mobile_stylegan import read_mobile_stylegan
from sfumato.training.importers.onnx_matcher import OnnxMatcher
from sfumato.training.settings import TrainingError, TrainSettings
from sfumato.training.train import train
from sfumato.training.trainers.generator import kept_channels, prune
from sfumato.training.trainers.youth import labelled_looks

WHEELS = Path(__file__).parents[2] / "runs" / "wheels"
needs_wheels = pytest.mark.skipif(not WHEELS.is_dir(), reason="`make wheels` has not been run")


def assert_trains(network, work, **given):
    path = work / f"{network}.safetensors"
    before = load_file(path)
    train(network, TrainSettings(work=work, steps=1, batch=2, samples=4, **given))
    after = load_file(path)
    assert any(not torch.equal(before[name], after[name]) for name in before)
    assert all(value.isfinite().all() for value in after.values())
    assert (work / f"{network}.png").exists()


def test_children_are_drawn_again_and_other_looks_keep_their_face(work, engine):
    looks, labels = labelled_looks()
    own, adult = (
        engine.backend.run(graph, {"look": looks.numpy()})["styles"][:, 0]
        for graph in ("styles", "adult")
    )
    redrawn = np.abs(own - adult).max(1) > 1e-3
    assert redrawn[labels == 1].mean() > 0.95 and redrawn[labels == 0].mean() < 0.05
    (work / "youth.safetensors").unlink()
    fitted = load_file(train("youth", TrainSettings(work=work)))
    young = adult @ fitted["score.weight"].numpy()[0] + fitted["score.bias"].item() > 0.01
    assert young.mean() < 0.005


@pytest.mark.slow
def test_fitted_traits_drop_children_and_can_darken_a_look(work, photos):
    (work / "traits.safetensors").unlink(missing_ok=True)
    traits = load_network(train("traits", TrainSettings(work=work, data=(photos,), samples=48)))
    looks, young = labelled_looks()
    styles = load_network(work / "generator.safetensors").style(looks, 0.7)
    (_, light, flaws), (_, dark, _) = (
        traits(styles, torch.tensor([tone, 0.5, 0.5])) for tone in (0.0, 1.0)
    )
    assert (flaws[young == 1] > 0).float().mean() > 0.95 > (flaws > 0).float().mean() > 0.3
    assert (light - dark)[:, 2].min() > 0.02


def test_the_space_is_fitted_once(work, photos):
    settings = TrainSettings(work=work, data=(photos,))
    with pytest.raises(TrainingError, match="breaks every gallery"):
        train("space", settings)
    (work / "space.safetensors").unlink()
    axes = load_file(train("space", settings))["axes"]
    torch.testing.assert_close(axes.T @ axes, torch.eye(128), atol=1e-4, rtol=0)


@pytest.mark.slow
def test_the_mapper_trains_from_photos_alone(work, photos):
    assert_trains("mapper", work, data=(photos,))


@pytest.mark.parametrize(
    ("network", "teachers"),
    [
        ("encoder", ["mobilefacenet-zq"]),
        ("encoder2", ["mobilefacenet-esp-small"]),
        ("disennet", ["mobilefacenet-zq", "mobileface-v3"]),
    ],
)
@pytest.mark.slow
def test_trains_with_teachers(network, teachers, work, photos, shared):
    assert_trains(
        network,
        work,
        data=(photos,),
        teachers=tuple(shared / "models" / f"{name}.onnx" for name in teachers),
    )


@needs_wheels
@pytest.mark.slow
def test_the_generator_trains_from_published_weights(work, photos):
    (work / "wheels").symlink_to(WHEELS)
    assert_trains("generator", work, data=(photos,))


@needs_wheels
@pytest.mark.slow
def test_a_stored_generator_tells_which_channels_it_kept():
    teacher = read_mobile_stylegan(next(WHEELS.glob("random*")))
    generator, kept = prune(teacher)
    generator.half().float()
    assert torch.equal(kept_channels(generator, teacher), kept)


@pytest.mark.parametrize("name", ["mobilefacenet-zq", "mobileface-v3"])
def test_a_teacher_in_torch_equals_its_onnx(name, shared):
    path, face = shared / "models" / f"{name}.onnx", torch.rand(2, 3, 112, 112)
    np.testing.assert_allclose(
        OnnxMatcher(path)(face), open_session(path).run(None, {"face": face.numpy()})[0], atol=1e-3
    )


@pytest.mark.parametrize(
    ("network", "given", "cause"),
    [
        ("nose", {}, "unknown network"),
        ("mapper", {}, "--data"),
        ("generator", {}, "make sources"),
        ("encoder", {"profile": "paper"}, "--weights"),
        ("mapper", {"profile": "huge"}, "unknown profile"),
    ],
)
def test_a_run_that_cannot_start_says_why(network, given, cause, tmp_path):
    with pytest.raises(TrainingError, match=cause):
        train(network, TrainSettings(work=tmp_path, **given))
