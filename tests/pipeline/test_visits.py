import gc
import weakref

import numpy as np
import pytest

from sfumato.pipeline import Engine, InputError, Job, Options, Stream
from sfumato.pipeline.track.visits import OpenVisit
from tests.pipeline.scenes import embedding, protect, scene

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
    assert not any(early) and engine.finish(stream) == ()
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
    with Engine(backend="cpu", max_faces=0) as capped:
        stream = Stream()
        play(capped, stream, [(None, portraits[0])] * 2)
        (visit,) = capped.finish(stream)
    assert (visit.crop, visit.first_seen_s, visit.last_seen_s) == (None, 0, pytest.approx(1 / 30))


def test_the_best_views_decide_the_embedding():
    good, poor = np.eye(2)
    own = OpenVisit(0, 0, 0).viewed(good, good, 0.9)
    for _ in range(5):
        own = own.viewed(poor, poor, 0.3)
    assert own.likeness @ good > 5 * own.likeness @ poor > 0
    assert (own.second == own.likeness).all()


def test_an_open_visit_holds_no_frame(engine, portraits):
    stream, frame = Stream(), portraits[0].copy()
    play(engine, stream, [(0, frame)])
    held = weakref.ref(frame)
    del frame
    gc.collect()
    assert held() is None and engine.finish(stream)[0].crop is not None


def test_a_still_has_no_visits(engine):
    error = protect(engine, EMPTY, visits=True)
    assert isinstance(error, InputError) and "stream" in str(error)
