from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from sfumato.pipeline.find.detections import Detection
from sfumato.pipeline.find.found import Found, Reading
from sfumato.pipeline.find.triage import FAIR_QUALITY
from sfumato.pipeline.geometry import FFHQ_XY
from sfumato.pipeline.results import Reason
from sfumato.pipeline.track.stream import Stream
from sfumato.pipeline.track.tracks import HOLD_FRAMES

PEOPLE = np.eye(4)
seeded = settings(derandomize=True, deadline=None)


def face(x, y=50.0, score=0.9):
    return Detection(np.array([x, y, 60.0, 76.0]), FFHQ_XY * 0.4 + (x - 21, y - 19), score)


def advance(stream, faces, embeddings, timestamp_s=None):
    readings = (Reason.UNCERTAIN if e is None else Reading(e, np.zeros(0)) for e in embeddings)
    return stream.advance(list(map(Found, faces, readings, [False] * len(faces))), timestamp_s)


def numbers(stream, faces, embeddings, timestamp_s=None):
    return [track and track.number for track in advance(stream, faces, embeddings, timestamp_s)[0]]


@seeded
@given(st.floats(2, 40), st.floats(0, 30), st.randoms(use_true_random=False))
def test_people_who_cross_keep_their_tracks(speed, offset, random):
    stream, seen = Stream(), {0: set(), 1: set()}
    for step in range(20):
        order = random.sample([0, 1], 2)
        places = [face(500 + (step - 10) * speed), face(500 - (step - 10) * speed, 50 + offset)]
        found = numbers(stream, [places[i] for i in order], [PEOPLE[i] for i in order])
        for person, number in zip(order, found, strict=True):
            seen[person].add(number)
    assert sorted(map(sorted, seen.values())) == [[1], [2]]


@seeded
@given(
    st.floats(-8, 8), st.integers(1, HOLD_FRAMES), st.sampled_from([5, 12.5, 30, 60]), st.booleans()
)
def test_a_gap_is_masked_whether_the_face_stops_or_moves_on(speed, gap, rate, stops):
    stream = Stream()
    for step in range(10):
        advance(stream, [face(200 + speed * step)], [PEOPLE[0]], step / rate)
    for step in range(10, 10 + gap):
        ((number, box),) = advance(stream, [], [], step / rate)[1]
        left = 200 + speed * (9 if stops else step)
        assert number == 1 and box[0] - 1 <= left and left + 60 <= box[0] + box[2] + 1


@seeded
@given(
    st.lists(
        st.tuples(
            st.lists(
                st.tuples(st.floats(0, 300), st.floats(0.3, 1), st.integers(0, 4)), max_size=5
            ),
            st.none() | st.floats(-1e6, 1e6),
        ),
        max_size=25,
    )
)
def test_any_clear_face_gets_a_track_of_its_own(frames):
    stream = Stream()
    for faces, timestamp_s in frames:
        embeddings = [[*PEOPLE, None][person] for _, _, person in faces]
        tracks, lost = advance(
            stream, [face(x, score=score) for x, score, _ in faces], embeddings, timestamp_s
        )
        assert all(
            track for track, (_, score, _) in zip(tracks, faces, strict=True) if score >= 0.5
        )
        shown = [track.number for track in tracks if track] + [number for number, _ in lost]
        assert len(shown) == len(set(shown))
        assert all(np.isfinite(box).all() for _, box in lost)


def test_a_mask_is_released_and_a_returning_person_keeps_the_track():
    stream = Stream()
    advance(stream, [face(0)], [PEOPLE[0]])
    assert [bool(advance(stream, [], [])[1]) for _ in range(30)][::29] == [True, False]
    assert numbers(stream, [face(400), face(0)], [PEOPLE[0], PEOPLE[1]]) == [1, 2]


def test_a_faint_face_continues_a_track_but_starts_none():
    stream = Stream()
    assert numbers(stream, [face(0, score=0.3)], [None]) == [None]
    assert numbers(stream, [face(0)], [PEOPLE[0]]) == [1]
    assert numbers(stream, [face(2, score=0.3)], [None]) == [1]


def test_jitter_is_smoothed_and_a_jump_is_followed():
    stream, noise = Stream(), np.random.default_rng(0).normal(0, 0.6, 200)
    smoothed = [
        advance(stream, [face(100 + x)], [PEOPLE[0]])[0][0].face.landmarks_xy[0, 0] for x in noise
    ]
    assert np.diff(smoothed).std() < 0.4 * np.diff(noise).std()
    (track,), _ = advance(stream, [face(120)], [PEOPLE[0]])
    np.testing.assert_allclose(track.face.landmarks_xy, face(120).landmarks_xy)


def read(detection, person=0):
    return Found(detection, Reading(PEOPLE[person], np.zeros(0)), False)


@pytest.mark.parametrize(
    ("field", "poor", "fair", "reason"),
    [
        ("score", 0.6, 0.7, Reason.UNCERTAIN),
        ("quality", FAIR_QUALITY - 0.01, 0.9, Reason.POOR_VIEW),
    ],
)
def test_a_face_near_a_limit_keeps_its_status(field, poor, fair, reason):
    stream = Stream()
    views = [read(replace(face(0), **{field: value})) for value in (poor, poor, fair, poor, poor)]
    views += [Found(face(0), reason, False), views[0]]
    masks = [stream.advance([view], None)[0][0].masked for view in views]
    assert masks == [reason, reason, None, None, None, reason, reason]


@pytest.mark.parametrize("speed", [1, 3, 8])
def test_a_face_that_passes_behind_another_gets_no_third_track(speed):
    stream, numbers = Stream(), set()
    for x in range(-120, 120, speed):
        faces = [read(face(200))]
        if abs(x) > 25:  # Half hidden, it reads like a stranger.
            faces.append(read(face(200 + x), 1 if abs(x) > 35 else 2))
        tracks, _ = stream.advance(faces, None)
        numbers.add(tuple(track.number for track in tracks))
        assert tracks[0].masked is None and all(t.masked is None for t in tracks if abs(x) > 35)
    assert numbers == {(1,), (1, 2)}


def test_a_stranger_who_stays_where_a_face_was_hidden_gets_a_track():
    stream = Stream()
    stream.advance([read(face(200)), read(face(240), 1)], None)
    later = [stream.advance([read(face(200)), read(face(240), 2)], None)[0][1] for _ in range(40)]
    assert later[0].masked and (later[-1].number, later[-1].masked) == (3, None)
