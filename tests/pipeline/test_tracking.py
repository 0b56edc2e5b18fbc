"""The tracker alone, on made-up detections and embeddings."""

from dataclasses import replace

import cv2
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from sfumato.pipeline import Options, Reason, Stream
from sfumato.pipeline.find.detections import Detection
from sfumato.pipeline.find.found import Found, Reading
from sfumato.pipeline.geometry import FFHQ_XY
from sfumato.pipeline.picture import Picture
from sfumato.pipeline.track import track

PEOPLE = np.eye(24)
RATES = [1, 5, 12.5, 30, 60]
seeded = settings(derandomize=True, deadline=None, max_examples=40)


def texture(seed, size, cell_px, levels=(0, 255)):
    cells = np.random.default_rng(seed).integers(
        *levels, (size[1] // cell_px, size[0] // cell_px, 3)
    )
    return cv2.resize(cells.astype(np.uint8), size, interpolation=cv2.INTER_CUBIC)


WALL = texture(99, (640, 240), 20, (90, 130))


def view(person, x, y=50.0, score=0.9, quality=0.9, like=None):
    """`person` is a number, or a reason. With `like`, that is the cosine with person 0."""
    box = np.array([x, y, 60.0, 76.0])
    face = Detection(box, FFHQ_XY * 0.4 + (x - 21, y - 19), score, quality)
    if isinstance(person, Reason):
        return Found(face, person, False)
    own = (
        PEOPLE[person] if like is None else like * PEOPLE[0] + (1 - like**2) ** 0.5 * PEOPLE[person]
    )
    return Found(face, Reading(own, np.zeros(0), view=object(), quality=quality), False)


def painted(*heads):
    """Each (person, x) in front of the last."""
    image = np.pad(WALL, ((0, 0), (400, 400), (0, 0)))
    for person, x in heads:
        image[42:134, round(x) + 395 : round(x) + 465] = texture(person, (70, 92), 12)
    return image[:, 400:-400].copy()


def advance(stream, views, time_s=None, image=WALL):
    picture = Picture(image, None, Options(), False, False, True, False)
    return track(stream, picture, views, time_s, b"").faces


def numbers(*arguments):
    return [face.number for face in advance(*arguments) if face.reading is not Reason.LOST]


def masks(*arguments):
    return [face.detection.box for face in advance(*arguments) if face.reading is Reason.LOST]


@seeded
@given(
    st.floats(2, 40), st.floats(0, 30), st.sampled_from(RATES), st.randoms(use_true_random=False)
)
def test_people_who_cross_keep_their_tracks(speed, offset, rate, random):
    stream, seen = Stream(), {0: set(), 1: set()}
    for step in range(-6, 6):
        views, order = (
            [view(0, 300 + step * speed), view(1, 300 - step * speed, 50 + offset)],
            [0, 1],
        )
        random.shuffle(order)
        found = numbers(stream, [views[person] for person in order], step / rate)
        for person, number in zip(order, found, strict=True):
            seen[person].add(number)
    assert sorted(map(sorted, seen.values())) == [[1], [2]]


@pytest.mark.parametrize("rate", RATES)
def test_a_walker_who_cannot_be_read_is_followed_by_motion(rate):
    stream, times = Stream(), np.arange(0, 4, 1 / rate)
    places = 100 * times + 15 * np.sin(6 * times)
    views = [view(Reason.TOO_TURNED, x, quality=0) for x in places]
    assert {numbers(stream, [one], t)[0] for one, t in zip(views, times, strict=True)} == {1}


@pytest.mark.parametrize("rate", RATES)
@pytest.mark.parametrize(("quality", "like"), [(0.95, 0.5), (0.6, 0.2)])
def test_a_clear_view_of_another_person_never_continues_a_track(rate, quality, like):
    stream, people = Stream(), np.repeat(range(1, 21), 3)
    views = [view(person, 200, quality=quality, like=like**0.5) for person in people]
    found = [numbers(stream, [one], step / rate)[0] for step, one in enumerate(views)]
    assert found == people.tolist()


@pytest.mark.parametrize("speed", [1, 3, 8])
def test_a_face_that_passes_behind_another_gets_no_third_track(speed):
    stream, found = Stream(), set()
    for x in range(-120, 120, speed):
        views = [view(0, 200)]
        if abs(x) > 25:
            views.append(view(1 if abs(x) > 35 else Reason.POOR_VIEW, 200 + x))
        found.add(tuple(numbers(stream, views, None, painted((1, 200 + x), (0, 200)))))
    assert found == {(1,), (1, 2)}


def test_someone_who_comes_out_elsewhere_takes_back_their_track_once_they_are_known():
    stream = Stream()
    advance(stream, [view(0, 50)])
    scrap = view(Reason.POOR_VIEW, 500, quality=0)
    assert [numbers(stream, [one]) for one in (scrap, scrap, view(0, 500))] == [[2], [2], [1]]


@seeded
@given(
    st.lists(
        st.tuples(
            st.lists(
                st.tuples(st.floats(0, 300), st.floats(0.3, 1), st.integers(0, 4)), max_size=5
            ),
            st.none() | st.floats(-1e6, 1e6),
        ),
        max_size=15,
    )
)
def test_any_clear_face_gets_a_track_of_its_own(frames):
    stream = Stream()
    for faces, time_s in frames:
        views = [view(person or Reason.UNCERTAIN, x, score=score) for x, score, person in faces]
        shown = advance(stream, views, time_s)
        assert {face.detection.score for face in shown} >= {s for _, s, _ in faces if s >= 0.35}
        assert len(shown) == len({face.number for face in shown})
        assert all(np.isfinite(face.detection.box).all() for face in shown)


@pytest.mark.parametrize("rate", RATES)
@pytest.mark.parametrize("then", [1, 0, -1])
def test_a_dropped_face_is_masked_tightly_whether_it_goes_on_stops_or_turns_back(rate, then):
    stream, count = Stream(), max(2, round(rate / 2))
    for step in range(-count, count + 1):
        x = 300 + 90 * step / rate * (then if step > 0 else 1)
        lost = masks(stream, [view(0, x)] * (step <= 0), step / rate, painted((0, x)))
        np.testing.assert_allclose(lost, [(x, 50, 60, 76)] * (step > 0), atol=7)


def test_a_person_stays_masked_for_as_long_as_their_pixels_do():
    stream = Stream()
    advance(stream, [view(0, 300)], 0, painted((0, 300)))
    assert all(masks(stream, [], step / 5, painted((0, 300))) for step in range(1, 15))
    assert not masks(stream, [], 3, WALL)


@pytest.mark.parametrize("rate", [5, 30])
@pytest.mark.parametrize("behind", [False, True])
def test_a_mask_ends_once_its_face_has_left_the_picture_or_is_behind_someone(rate, behind):
    stream, end = Stream(), 300 if behind else 640
    for step in range(-rate, rate // 2):
        x = end + 150 * min(step, 0) / rate if behind else end + 150 * step / rate
        views = [view(0, x)] * (x < end - 50) + [view(1, end)] * behind
        lost = masks(stream, views, step / rate, painted((0, x), *[(1, end)] * behind))
        assert not lost or step < 0
        assert lost or not end - 50 <= x < end - 40


def test_the_mask_of_someone_who_came_nearer_does_not_go_on_growing():
    stream = Stream()
    for step, zoom in enumerate([1, 1.25, 1.56, 1.95]):
        near = view(0, 200)
        box = np.array([230 - 30 * zoom, 120 - 38 * zoom, 60 * zoom, 76 * zoom])
        near = replace(near, detection=replace(near.detection, box=box))
        advance(stream, [near], step / 5, np.full_like(WALL, 99))
    heights = [masks(stream, [], step / 5, np.full_like(WALL, 99))[0][3] for step in (4, 5, 6)]
    assert box[3] < heights[0] == heights[2] < 1.3 * box[3]


def test_a_doubtful_shape_is_not_masked_for_longer_than_it_was_seen():
    stream, image = Stream(), painted((0, 300))
    advance(stream, [view(Reason.UNCERTAIN, 300, score=0.4)], None, image)
    assert [len(masks(stream, [], None, image)) for _ in range(3)] == [1, 0, 0]


def test_a_hand_beside_a_dropped_face_does_not_take_its_mask():
    stream, image = Stream(), painted((0, 300))
    advance(stream, [view(0, 300)], 0, image)
    (box,) = masks(stream, [view(Reason.UNCERTAIN, 350, 70, score=0.4)], 0.2, image)
    assert abs(box[0] - 300) < 5


def test_a_returning_person_keeps_the_track_for_five_seconds():
    stream = Stream()
    advance(stream, [view(0, 50)], 0, painted((0, 50)))
    assert [bool(masks(stream, [], time_s)) for time_s in (0.5, 1, 2)] == [True, True, False]
    assert numbers(stream, [view(0, 400), view(1, 50)], 4) == [1, 2]
    advance(stream, [], 5), advance(stream, [], 9.5)
    assert numbers(stream, [view(0, 400)], 10) == [3]


def test_a_faint_face_continues_a_track_but_starts_none():
    stream, faint = Stream(), view(Reason.UNCERTAIN, 2, score=0.3)
    assert [numbers(stream, [one]) for one in (faint, view(0, 0), faint)] == [[], [1], [1]]


def test_jitter_is_smoothed_and_a_jump_is_followed():
    stream, noise = Stream(), np.random.default_rng(0).normal(0, 0.6, 200)
    smoothed = [advance(stream, [view(0, 100 + x)])[0].detection.landmarks_xy[0, 0] for x in noise]
    assert np.diff(smoothed).std() < 0.4 * np.diff(noise).std()
    (face,) = advance(stream, [jump := view(0, 120)])
    np.testing.assert_allclose(face.detection.landmarks_xy, jump.detection.landmarks_xy)


def reasons(views):
    stream = Stream()
    readings = [advance(stream, [one])[0].reading for one in views]
    return [one if isinstance(one, Reason) else None for one in readings]


@pytest.mark.parametrize(
    ("poor", "reason"), [({"score": 0.6}, Reason.UNCERTAIN), ({"quality": 0.08}, Reason.POOR_VIEW)]
)
def test_a_face_near_a_limit_keeps_its_status(poor, reason):
    near = view(0, 0, **poor)
    assert reasons([near, near, view(0, 0), near, near]) == [reason, reason, None, None, None]


def test_a_head_stays_through_poor_views_and_does_not_blink_at_the_edge_of_a_turn():
    poor, turned = view(Reason.POOR_VIEW, 0, quality=0), view(Reason.TOO_TURNED, 0, quality=0)
    assert reasons([poor, view(0, 0), *[poor] * 60]) == [Reason.POOR_VIEW] + [None] * 61
    found = reasons([view(0, 0), *[turned, poor, poor] * 5, *[poor] * 10])
    assert all(found[1:16]) and found[-1] is None


def test_the_best_views_decide_what_is_drawn():
    stream, best = Stream(), view(0, 0)
    for one in (best, *[view(1, 0, quality=0.3)] * 5):
        (face,) = advance(stream, [one])
    embedding = face.reading.embedding
    assert embedding[0] > 5 * embedding[1] > 0 and face.reading.view is best.reading.view


@pytest.mark.parametrize("rate", RATES)
@pytest.mark.parametrize(
    ("score", "quality", "seconds", "person"),
    [(0.95, 0.9, 0, True), (0.9, 0, 3, True), (0.95, 0.05, 0.8, False), (0.7, 0.3, 8, False)],
)
def test_a_person_is_a_good_view_or_a_sure_face_that_lasts(rate, score, quality, seconds, person):
    stream = Stream()
    for step in range(round(seconds * rate) + 1):
        advance(stream, [view(0, 0, score=score, quality=quality)], step / rate)
    assert [one.is_person for one in stream.tracks] == [person]


def test_a_large_person_who_moves_is_no_cut():
    stream, size = Stream(), np.array([3, 1.5])
    for step, x in enumerate([30, 30, 30, 400, 30]):
        image, near = WALL.copy(), view(0, x)
        body = np.s_[:, max(x - 150, 0) : x + 330]
        image[body] = texture(step, (640, 240), 60)[body]
        large = replace(near.detection, box=near.detection.box * (1, 1, *size))
        assert numbers(stream, [replace(near, detection=large)], step / 5, image) == [1]
