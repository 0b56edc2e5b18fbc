"""A track keeps its crop while nothing new can be learnt, and never for another person."""

import threading
from functools import cache

import numpy as np
import pytest

from sfumato.pipeline import Job, Options, Reason, Stream
from sfumato.pipeline.find.reading import READING
from sfumato.pipeline.geometry import FFHQ_XY
from sfumato.pipeline.protect.virtual import LAG_FRAMES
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
    assert runs["disennet"] == 1 and runs["encoder"] < len(frames)


def test_another_person_in_the_same_place_and_look_gets_their_own_crop(engine, portraits):
    stream, people = Stream(), (portraits[0], portraits[3])
    points = FFHQ_XY[None] + (100, 40)
    pictures = [scene((p, 100, 40, 256)) for p in people]
    faces = [protect(engine, one, stream, points, subject_id="s").faces[0] for one in pictures]
    assert [face.track for face in faces] == [1, 2]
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


@pytest.mark.parametrize("visits", [False, True])
def test_a_walker_is_read_and_drawn_a_few_times(engine, portraits, monkeypatch, visits):
    runs, stream = count_runs(monkeypatch, engine), Stream()
    for step in range(20):
        frame = scene((portraits[0], 10 + 6 * step, 10 + step, 100 + step), size=(256, 160))
        crop = _crop(engine, frame, stream, visits=visits)
    assert runs["disennet"] <= 3 and runs["encoder"] <= 7
    assert np.argmax([embedding(engine, crop) @ embedding(engine, p) for p in portraits]) == 0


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


def test_a_face_is_read_again_when_it_changes_and_every_few_frames(engine, portraits, monkeypatch):
    runs, stream = count_runs(monkeypatch, engine), Stream()
    for _ in range(READING.most_uses + 1):
        protect(engine, portraits[0], stream)
    assert runs["encoder"] == 2
    covered = portraits[0].copy()
    covered[165:215, 95:160] //= 3
    protect(engine, covered, stream)
    assert runs["encoder"] == 3


def test_another_stream_or_a_still_is_always_read(engine, portraits, monkeypatch):
    runs = count_runs(monkeypatch, engine)
    for stream in (Stream("same"), Stream("same"), None, None):
        protect(engine, portraits[0], stream)
    assert runs["encoder"] == 4


def test_a_reading_that_failed_is_not_kept(engine, portraits, monkeypatch):
    stream = Stream()
    with monkeypatch.context() as patch:
        intercept(
            patch,
            engine,
            lambda g, _, out: {k: v * np.nan for k, v in out.items()} if g == "encoder" else out,
        )
        assert protect(engine, portraits[0], stream).faces[0].reason is Reason.MODEL_FAULT
    assert protect(engine, portraits[0], stream).faces[0].reason is None


def _turning(portraits, stream, shifts):
    """The nose moves within the face, as it does when a head turns."""
    nose = np.eye(5)[2, :, None] * (1, 0)
    options = Options(key=KEY, output="frame")
    return [Job(portraits[0], options, stream, (FFHQ_XY + nose * shift)[None]) for shift in shifts]


@pytest.mark.parametrize(("side", "draws"), [(48, 1), (256, 2)])
def test_a_small_faces_restless_landmarks_are_no_turn(engine, portraits, monkeypatch, side, draws):
    runs, stream = count_runs(monkeypatch, engine), Stream()
    for shift in (-8, 8, 8, 8, 8):
        points = (FFHQ_XY + np.eye(5)[2, :, None] * (shift, 0)) * side / 256
        (face,) = protect(engine, scene((portraits[0], 0, 0, side)), stream, points[None]).faces
        assert face.reason is None
    assert runs["generator"] == draws


@pytest.mark.parametrize(("shift", "lag"), [(5, LAG_FRAMES), (24, 0)])
def test_a_small_turn_is_followed_a_few_frames_later_and_a_large_one_at_once(
    engine, portraits, monkeypatch, shift, lag
):
    runs, crops = count_runs(monkeypatch, engine), []
    for job in _turning(portraits, Stream("one"), [-10, *[shift] * 7]):
        engine.process([job])
        crops.append(runs["disennet"])
    assert crops == [1] * (1 + lag) + [2] * (7 - lag)


def test_what_is_spared_or_put_off_does_not_depend_on_the_batches(fp32_engine, portraits):
    shifts = [-7, -7, *[7] * 7, *[-7] * 7]
    whole = fp32_engine.process(_turning(portraits, Stream("one"), shifts))
    for job, result in zip(_turning(portraits, Stream("one"), shifts), whole, strict=True):
        assert difference(fp32_engine.process([job])[0].frame, result.frame) < 0.05


def test_work_that_is_needed_does_not_wait_behind_other_work_aside(engine):
    over = threading.Event()
    crowd = engine.backend.later(lambda: over.wait(20))
    assert engine.backend.later(threading.get_ident)() == threading.get_ident()
    over.set()
    assert crowd()


def test_the_second_encoder_runs_only_for_a_crop(engine, portraits, monkeypatch):
    runs, stream = count_runs(monkeypatch, engine), Stream()
    for _ in range(READING.most_uses + 1):
        protect(engine, portraits[0], stream)
    assert (runs["encoder"], runs["encoder2"]) == (2, 1)


def test_a_small_turn_stays_aside_although_a_new_face_is_drawn_at_once(
    engine, portraits, monkeypatch
):
    first, turned = _turning(portraits, Stream("one"), [-7, 7])
    engine.process([first])
    drawn = []
    monkeypatch.setattr(engine.backend, "later", cache)
    intercept(monkeypatch, engine, lambda _, __, out: drawn.extend(out.get("virtual", ())) or out)
    results = engine.process([turned, *_turning(portraits, Stream("two"), [0])])
    assert [result.faces[0].status for result in results] == ["protected"] * 2 and len(drawn) == 1
