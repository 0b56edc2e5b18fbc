"""What a track keeps from frame to frame, and what it must not."""

import gc
import weakref

import cv2
import numpy as np
import pytest

from sfumato.pipeline import InputError, Job, Options, Reason, Status, Stream
from sfumato.pipeline.ahead import worked_ahead
from sfumato.pipeline.geometry import FFHQ_XY
from sfumato.runtime.errors import ModelError
from tests.pipeline.scenes import count_runs, intercept, protect, scene


def nose_at(shift_px):
    points = FFHQ_XY.copy()
    points[2, 0] += shift_px
    return points[None]


@pytest.mark.parametrize("mode", ["identity", "gender", "both"])
def test_a_retried_batch_gives_what_it_would_have_given(engine, portraits, monkeypatch, mode):
    def jobs(stream):
        options = Options(mode=mode, output="frame")
        return [
            Job(portraits[0] // dimming, options, stream, nose_at(shift))
            for dimming, shift in ((1, 0), (2, 2), (1, 15))
        ]

    def fail(*_):
        raise ModelError("out of memory")

    wanted = engine.process(jobs(Stream("camera")))
    first, *rest = jobs(Stream("camera"))
    engine.process([first])
    with monkeypatch.context() as patch, pytest.raises(ModelError):
        patch.setattr(engine.backend, "copy", fail)
        engine.process(rest)
    for expected, job in zip(wanted[1:], rest, strict=True):
        assert np.abs(engine.process([job])[0].frame.astype(int) - expected.frame).max() <= 1


def test_searching_ahead_changes_no_answer_and_searches_each_frame_once(
    engine, portraits, monkeypatch
):
    def jobs():
        stream, options = Stream("camera"), Options(output="frame")
        frames = [np.roll(portraits[n // 6], 3 * n, 1) for n in range(12)]
        frames[4] = frames[4][..., 0]
        return [Job(frame, options, stream) for frame in frames]

    def note_tiles(graph, inputs, outputs):
        tiles.extend(map(np.shape, inputs["image"]) if graph == "detector" else ())
        return outputs

    tiles = []
    intercept(monkeypatch, engine, note_tiles)
    wanted = [engine.process([job])[0] for job in jobs()]
    searched = len(tiles)
    found = list(engine.process_all(jobs()))
    assert isinstance(found.pop(4), InputError) and isinstance(wanted.pop(4), InputError)
    assert sorted(tiles[searched:]) == sorted(tiles[:searched]) != []
    for one, other in zip(wanted, found, strict=True):
        assert other.faces[0].status is Status.PROTECTED and len(other.faces) == len(one.faces)
        assert np.abs(one.frame.astype(int) - other.frame).max() <= 1  # A batch rounds otherwise.


def test_a_detector_that_fails_ahead_gives_no_picture(engine, portraits, monkeypatch):
    intercept(monkeypatch, engine, lambda _, __, out: {k: v * np.nan for k, v in out.items()})
    with pytest.raises(ModelError):
        next(engine.process_all([Job(portraits[0], Options(output="frame"))]))


def test_a_face_that_is_too_turned_draws_nothing_and_keeps_its_layout(
    engine, portraits, monkeypatch
):
    yaw, layouts = [0], set()

    def turn(graph, inputs, outputs):
        if graph == "mapper":
            layouts.add(inputs["layout"].tobytes())
        return outputs | {"pose": np.float32([[yaw[0], 0]])} if graph == "parser" else outputs

    intercept(monkeypatch, engine, turn)
    runs, stream = count_runs(monkeypatch, engine), Stream()
    protect(engine, portraits[0], stream, nose_at(0))
    yaw[0] = 70
    for _ in range(4):
        (face,) = protect(engine, portraits[0], stream, nose_at(24)).faces
        assert face.reason is Reason.TOO_TURNED
    assert (runs["parser"], runs["generator"]) == (2, 1)
    yaw[0] = 0
    (face,) = protect(engine, np.roll(portraits[0], 3, 0), stream, nose_at(0)).faces
    assert (face.status, face.track, len(layouts)) == (Status.PROTECTED, 1, 1)


def test_the_erased_area_follows_the_real_head_while_the_pose_stands(
    engine, portraits, monkeypatch
):
    runs, stream = count_runs(monkeypatch, engine), Stream()
    picture = scene((portraits[4], 100, 60, 200))
    picture[:, :125] = picture[:, 275:] = picture[:55] = 170
    swung = cv2.ellipse(picture.copy(), (275, 120), (28, 50), 0, 0, 360, (25, 20, 15), cv2.FILLED)
    hair = np.s_[110:130, 282:298]
    jobs = [
        Job(p, Options(output="frame"), stream, timestamp_s=n / 5)
        for n, p in enumerate((picture, swung))
    ]
    frames = [result.frame for result in engine.process(jobs)]
    assert runs["generator"] == 1
    assert swung[hair].mean() < 30 and frames[1][hair].mean() > 120


def test_other_streams_can_be_served_in_a_pause(engine, portraits):
    crowd = Job(scene((portraits[0], 10, 10, 200), (portraits[1], 250, 60, 180)))
    waiting, served, camera = [portraits[2]] * 3, [], Stream()

    def serve():
        if waiting:
            served.extend(engine.process([Job(waiting.pop(), stream=camera)]))

    (paused,), (alone,) = engine.process([crowd], serve), engine.process([crowd])
    assert [result.faces[0].status for result in served] == [Status.PROTECTED] * 3
    np.testing.assert_array_equal(*([f.crop for f in r.faces] for r in (paused, alone)))


def room(seed, portrait):
    walls = np.random.default_rng(seed).integers(30, 220, (4, 6, 3), np.uint8)
    picture = cv2.resize(walls, (480, 320), interpolation=cv2.INTER_CUBIC)
    picture[80:208, 170:298] = cv2.resize(portrait, (128, 128), interpolation=cv2.INTER_AREA)
    return picture


def test_a_cut_ends_every_track_and_a_pan_or_a_lamp_does_not(engine, portraits):
    stream, first = Stream(), room(0, portraits[0])
    frames = [first // 2, first, np.roll(first, 24, 1), *[first] * 12, room(1, portraits[0])]
    tracks = [[face.track for face in protect(engine, f, stream).faces] for f in frames]
    assert tracks == [[1]] * 15 + [[2]]


@pytest.mark.parametrize("wish", [{}, {"output": "frame"}, {"visits": True}, {"mode": "both"}])
@pytest.mark.parametrize("ending", ["left", "cut"])
def test_nothing_that_was_read_from_a_face_outlives_its_track(
    engine, portraits, monkeypatch, wish, ending
):
    def watch(graph, inputs, outputs):
        held.extend(map(weakref.ref, [*inputs.values(), *outputs.values()]))
        return outputs

    def arrays_in(value):
        seen, waiting = {}, [value]
        while waiting:
            if id(one := waiting.pop()) not in seen and not callable(one):
                seen[id(one)] = one
                waiting += gc.get_referents(one)
        return [one for one in seen.values() if isinstance(one, np.ndarray)]

    held, stream, shown = [], Stream(), room(0, portraits[0])
    empty = room(int(ending == "cut"), np.zeros_like(portraits[0]))
    with monkeypatch.context() as patch:
        intercept(patch, engine, watch)
        engine.process([Job(shown, Options(**wish), stream, timestamp_s=t) for t in (0, 0.1)])
    assert (128,) in map(np.shape, arrays_in(stream))
    step_s = 0.1 if ending == "cut" else 2
    engine.process(
        [Job(empty, Options(**wish), stream, timestamp_s=step_s * n) for n in (2, 3, 4, 5)]
    )
    gc.collect()
    assert not stream.tracks and not any(array() is not None for array in held)
    assert (128,) not in map(np.shape, arrays_in(stream))


def test_a_glitch_uncovers_no_face_and_a_cut_to_an_empty_room_clears_its_masks(engine, portraits):
    stream, first = Stream(), room(0, portraits[0])
    empty = room(1, np.zeros_like(portraits[0]))
    frames = [first, empty, empty, first, *[empty] * 4]
    faces = [
        [(f.track, f.reason) for f in protect(engine, frame, stream).faces] for frame in frames
    ]
    shown, lost = [(1, None)], [(1, Reason.LOST)]
    assert faces == [shown, lost, lost, shown, lost, lost, lost, []]


@pytest.mark.parametrize(("side", "batch"), [(64, 8), (1024, 2), (4096, 1)])
def test_the_larger_the_pictures_the_fewer_are_read_ahead(side, batch):
    job, taken = Job(np.empty((side, side, 3), np.uint8)), []
    answers = worked_ahead(len, (taken.append(n) or job for n in range(101)))
    assert next(answers) == batch and len(taken) == 7 * batch
    assert sum(answers) == 101 - batch
