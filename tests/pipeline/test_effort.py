import numpy as np
import pytest
import torch

from sfumato.models.encoder import IdentityEncoder
from sfumato.models.slopes import traced
from sfumato.pipeline import InputError, Job, Options, Reason, Stream
from sfumato.pipeline.protect.refine import STEPS
from tests.pipeline.scenes import count_runs, difference, embedding, intercept, protect


def test_the_written_out_way_back_equals_autograd():
    torch.manual_seed(0)
    encoder = IdentityEncoder(8, (8,) * 6).double()
    face = torch.randn(2, 3, 112, 112).double().requires_grad_()
    encoder(face)  # Moves the norms' statistics off their defaults.
    pull = torch.randn(2, 8).double()
    (wanted,) = torch.autograd.grad((encoder.eval().blocks(face) * pull).sum(), face)
    _, back = traced(encoder.blocks, face, sharpness=1e12)
    torch.testing.assert_close(back(pull) / wanted.std(), wanted / wanted.std())


def test_high_effort_matches_better_on_the_same_face_and_repeats(engine, portraits):
    portrait = portraits[0]
    normal, high = (protect(engine, portrait, effort=e).faces[0].crop for e in ("normal", "high"))
    before, after = (embedding(engine, c) @ embedding(engine, portrait) for c in (normal, high))
    assert after > before + 0.04
    assert (high[:72] == normal[:72]).all() and difference(high, normal) < 4
    assert (protect(engine, portrait, effort="high").faces[0].crop == high).all()


def test_with_visits_only_the_visit_is_refined(engine, portraits, monkeypatch):
    runs, stream = count_runs(monkeypatch, engine), Stream()
    options = Options(effort="high", visits=True)
    engine.process([Job(portraits[0], options, stream, timestamp_s=t) for t in (0, 0.1)])
    assert not runs["refine"]
    (visit,) = engine.finish(stream)
    assert runs["refine"] == STEPS + 1 and visit.crop.shape == (256, 256, 3)


def test_a_slope_that_is_not_finite_masks_the_face(engine, portraits, monkeypatch):
    monkeypatch.setattr("sfumato.pipeline.protect.refine.STEPS", 1)

    def spoil(graph, _, outputs):
        return outputs | {"slope": outputs["slope"] * np.nan} if graph == "refine" else outputs

    intercept(monkeypatch, engine, spoil)
    (face,) = protect(engine, portraits[0], effort="high").faces
    assert (face.reason, face.crop) == (Reason.MODEL_FAULT, None)


@pytest.mark.parametrize("mode", ["gender", "both"])
def test_the_gender_modes_refuse_high_effort(engine, portraits, mode):
    error = protect(engine, portraits[0], mode=mode, effort="high")
    assert isinstance(error, InputError) and "identity and pseudonym" in str(error)
