import gc
import weakref

import cv2
import numpy as np
import pytest

from sfumato.pipeline import Engine, InputError, Job, Options, Stream
from tests.pipeline.scenes import KEY, difference, embedding, protect, scene

EMPTY = scene()


def play(engine, stream, timed_frames, **options):
    wish = Options(visits=True, **options)
    results = engine.process([Job(f, wish, stream, timestamp_s=t) for t, f in timed_frames])
    return [result.visits for result in results]


@pytest.mark.parametrize("wish", [{}, {"mode": "gender"}, {"mode": "both", "output": "frame"}])
def test_a_visit_comes_once_its_track_has_ended_and_matches_its_person(engine, portraits, wish):
    stream, shown = Stream(), scene((portraits[0], 100, 40, 200))
    frames = [(100.0, shown), (100.5, shown), *((t, EMPTY) for t in (101, 102, 103, 104, 107))]
    *early, (visit,) = play(engine, stream, frames, **wish)
    assert not any(v.final for visits in early for v in visits) and engine.finish(stream) == ()
    assert (visit.track, visit.first_seen_s, visit.last_seen_s) == (1, 100.0, 100.5)
    assert (visit.frames, visit.final) == (2, True) and 0 < visit.quality <= 1
    likeness = [embedding(engine, visit.crop) @ embedding(engine, p) for p in portraits]
    assert np.argmax(likeness) == 0


def test_a_long_visit_is_reported_each_minute_and_when_the_stream_ends(engine, portraits):
    stream, shown = Stream(), scene((portraits[0], 20, 20, 100), size=(160, 128))
    reports = play(engine, stream, [(t, shown) for t in range(0, 70, 5)])
    assert [(v.last_seen_s, v.final) for visits in reports for v in visits] == [(60, False)]
    (visit,) = engine.finish(stream)
    assert (visit.first_seen_s, visit.last_seen_s, visit.frames, visit.final) == (0, 65, 14, True)


def test_a_face_that_was_never_protected_has_a_visit_without_a_crop(portraits):
    with Engine(backend="cpu", max_faces=0, lazy=True) as capped:
        stream = Stream()
        play(capped, stream, [(None, portraits[0])] * 2)
        (visit,) = capped.finish(stream)
    assert (visit.crop, visit.first_seen_s, visit.last_seen_s) == (None, 0, pytest.approx(1 / 30))


def test_people_who_stand_in_one_spot_in_turn_each_get_a_visit_that_names_them(engine, portraits):
    stream, frames = Stream(), [scene((p, 20, 10, 140), size=(192, 160)) for p in portraits]
    play(engine, stream, [(step / 30, frames[step // 2]) for step in range(2 * len(frames))])
    visits = sorted(engine.finish(stream), key=lambda visit: visit.track)
    real = np.array([embedding(engine, portrait) for portrait in portraits])
    assert [(real @ embedding(engine, visit.crop)).argmax() for visit in visits] == [*range(6)]


def test_an_open_visit_holds_no_frame(engine, portraits):
    stream, frame = Stream(), portraits[0].copy()
    play(engine, stream, [(0, frame)])
    held = weakref.ref(frame)
    del frame
    gc.collect()
    assert held() is None and engine.finish(stream)[0].crop is not None


@pytest.mark.parametrize(
    ("before", "after"),
    [
        ({"mode": "gender"}, {"mode": "pseudonym", "key": KEY}),
        ({"strength": 0.2}, {}),
        ({"mode": "pseudonym", "key": KEY * 2}, {"mode": "pseudonym", "key": KEY}),
    ],
)
def test_a_visit_holds_only_what_the_current_options_allow(engine, portraits, before, after):
    clear = scene((portraits[0], 20, 40, 200), (portraits[1], 250, 40, 200))
    poorer = cv2.GaussianBlur(scene((portraits[0], 20, 40, 200)), (0, 0), 2)
    stream, fresh = Stream("one"), Stream("one")
    play(engine, stream, [(0, clear)], **before)
    for each in (stream, fresh):
        play(engine, each, [(0.1, poorer)], **after)
    stayed, left = sorted(engine.finish(stream), key=lambda visit: -visit.frames)
    (wanted,) = engine.finish(fresh)
    assert (stayed.first_seen_s, stayed.frames) == (0, 2)
    assert stayed.quality == pytest.approx(wanted.quality, abs=0.02)
    assert embedding(engine, stayed.crop) @ embedding(engine, wanted.crop) > 0.7
    assert difference(stayed.crop, portraits[0]) > 25 and left.crop is None
    assert stayed.gallery_id == left.gallery_id == wanted.gallery_id


def test_options_that_no_frame_has_met_still_bind_a_visit(engine, portraits):
    stream = Stream()
    play(engine, stream, [(0, portraits[0])], mode="gender")
    (visit,) = engine.finish(stream, options=Options(mode="pseudonym", key=KEY))
    assert visit.crop is None


def test_an_open_visit_ends_with_its_track_although_visits_were_turned_off(engine, portraits):
    stream, shown = Stream(), scene((portraits[0], 100, 40, 200))
    play(engine, stream, [(0, shown)], mode="gender")
    frames = enumerate([shown, *[EMPTY] * 6], 1)
    results = engine.process([Job(f, Options(), stream, timestamp_s=t) for t, f in frames])
    (visit,) = (visit for result in results for visit in result.visits)
    assert visit.final and engine.finish(stream) == ()
    assert difference(visit.crop, portraits[0]) > 25


def test_in_frame_output_a_crop_comes_at_once_and_again_when_it_is_much_better(engine, portraits):
    stream, clear = Stream(), scene((portraits[0], 100, 40, 200))
    blurred = cv2.GaussianBlur(clear, (0, 0), 4)
    frames = enumerate([blurred, blurred, clear, clear, blurred], 7)
    reports = play(engine, stream, frames, output="frame")
    assert list(map(len, reports)) == [1, 0, 1, 0, 0]
    visits = [*reports[0], *reports[2], *engine.finish(stream)]
    assert [(v.first_seen_s, v.final) for v in visits] == [(7, False), (7, False), (7, True)]
    likeness = [embedding(engine, visits[1].crop) @ embedding(engine, p) for p in portraits]
    assert visits[0].crop is not None and np.argmax(likeness) == 0


def test_a_still_has_no_visits(engine):
    error = protect(engine, EMPTY, visits=True)
    assert isinstance(error, InputError) and "stream" in str(error)
