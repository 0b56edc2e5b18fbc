"""A track keeps its crop while nothing new can be learnt, and never for another person."""

import numpy as np
import pytest

from sfumato.pipeline import Job, Options, Reason, Stream
from tests.pipeline.scenes import KEY, count_runs, difference, embedding, intercept, protect, scene


def _crop(engine, picture, stream, **options):
    (face,) = protect(engine, picture, stream, **({"key": KEY} | options)).faces
    return face.crop


@pytest.mark.parametrize("mode", ["identity", "pseudonym"])
def test_a_face_that_only_shifts_is_drawn_once(engine, portraits, monkeypatch, mode):
    runs, stream = count_runs(monkeypatch, engine), Stream()
    frames = [scene((portraits[0], 100 + 2 * n, 40, 200)) for n in range(4)]
    first = _crop(engine, frames[0], stream, mode=mode)
    wanted = first.copy()
    first[:] = 0
    assert all((_crop(engine, frame, stream, mode=mode) == wanted).all() for frame in frames[1:])
    assert (runs["disennet"], runs["encoder"]) == (1, 4)


def test_another_person_on_the_same_track_and_look_gets_their_own_crop(
    engine, portraits, monkeypatch
):
    monkeypatch.setattr("sfumato.pipeline.track.matching._OTHER_PERSON", -1)
    monkeypatch.setattr("sfumato.pipeline.protect.virtual._REDRAW_SHARE", 1)
    stream, people = Stream(), (portraits[0], portraits[3])
    faces = [protect(engine, scene((one, 100, 40, 200)), stream).faces[0] for one in people]
    assert [face.track for face in faces] == [1, 1]
    alike = [[embedding(engine, f.crop) @ embedding(engine, p) for p in people] for f in faces]
    assert alike[0][0] > alike[0][1] + 0.2 and alike[1][1] > alike[1][0] + 0.2


@pytest.mark.parametrize(
    "change", [{"mode": "pseudonym"}, {"key": KEY * 2}, {"effort": "high"}, {"strength": 0.5}]
)
def test_other_options_get_another_crop(engine, portraits, change):
    stream = Stream()
    before = _crop(engine, portraits[0], stream)
    assert difference(_crop(engine, portraits[0], stream, **change), before) > 0.1
    assert difference(_crop(engine, portraits[0], stream), before) < 0.1


def test_frames_in_one_batch_share_a_crop_and_its_fault(engine, portraits, monkeypatch):
    def batch():
        stream = Stream("one")
        return [r.faces[0] for r in engine.process([Job(portraits[0], Options(), stream)] * 3)]

    runs = count_runs(monkeypatch, engine)
    assert not np.ptp([face.crop for face in batch()], axis=0).any() and runs["disennet"] == 1

    def spoil(graph, _, outputs):
        return outputs | {"change": outputs["change"] * np.nan} if graph == "disennet" else outputs

    intercept(monkeypatch, engine, spoil)
    assert [face.reason for face in batch()] == [Reason.MODEL_FAULT] * 3
