"""A new head is moved and not redrawn, and what does change comes in gently."""

from dataclasses import replace

import cv2
import numpy as np
import pytest

from sfumato.pipeline import Job, Options, Reason, Stream
from sfumato.pipeline.compose import fits, front
from sfumato.pipeline.compose.placing import Placing
from sfumato.pipeline.compose.textures import FADE_S
from sfumato.pipeline.geometry import FFHQ_XY
from tests.pipeline.scenes import KEY, count_runs, difference, intercept, is_masked, protect, scene

PLACE = Placing.of


def framed(engine, picture, stream, **options):
    return protect(engine, picture, stream, **{"output": "frame", "key": KEY} | options)


def turning(portrait, degrees):
    """The nose moves within the face, 0.6 px for each degree, as when a head turns."""
    nose, stream, options = np.eye(5)[2, :, None] * (1, 0), Stream("one"), Options(output="frame")
    return [Job(portrait, options, stream, (FFHQ_XY + nose * 0.6 * turn)[None]) for turn in degrees]


def test_a_virtual_face_serves_for_about_twenty_degrees(engine, portraits, monkeypatch):
    runs = count_runs(monkeypatch, engine)
    engine.process(turning(portraits[0], [-15, -8, 0, 3]))
    assert runs["generator"] == 1
    engine.process(turning(portraits[0], [-15, *[10] * 6]))
    assert runs["generator"] == 3


def test_a_new_crop_fades_in_and_never_lets_the_real_face_through(engine, portraits, monkeypatch):
    made = []

    def darken_the_second(graph, _, outputs):
        made.extend([graph] * (graph == "disennet"))
        if graph == "disennet" and len(made) > 1:
            outputs["protected"][:, :, 100:135] = -1
        return outputs

    intercept(monkeypatch, engine, darken_the_second)
    frames = round(30 * FADE_S)
    jobs = turning(portraits[0], [-22] * (frames + 1) + [22] * (frames + 3))
    eyes = [engine.process([job])[0].frame[112:124, 90:166].mean() for job in jobs]
    assert eyes[-1] < 0.6 * eyes[0]
    assert np.abs(np.diff(eyes)).max() < 0.25 * (eyes[0] - eyes[-1])


@pytest.mark.parametrize("before", [{"key": KEY * 2}, {"strength": 0.3}])
def test_nothing_fades_from_another_key_or_from_a_blend(engine, portraits, before):
    changed, steady = Stream("one"), Stream("one")
    framed(engine, portraits[0], changed, **before), framed(engine, portraits[0], steady)
    assert difference(*(framed(engine, portraits[0], one).frame for one in (changed, steady))) < 1


@pytest.mark.parametrize("side", [120, 256])
def test_a_head_that_only_shifts_changes_little_more_than_the_real_one(engine, portraits, side):
    still, stream = scene((portraits[1], 100, 30, side)), Stream("one")
    real = [
        cv2.warpAffine(still, np.array([[1, 0, 0.7 * n], [0, 1, 0]]), (480, 320)) for n in range(9)
    ]
    head = np.s_[30 : 30 + side, 110 : 100 + side]
    new = [framed(engine, picture, stream).frame for picture in real]
    for n in range(1, len(real)):
        assert difference(new[n][head], new[n - 1][head]) < 1.8 * difference(
            real[n][head], real[n - 1][head]
        )


def test_a_still_crowd_is_read_and_composed_once(engine, portraits, monkeypatch):
    count = engine.backend.max_batch + 1
    crowd, stream = np.hstack([portraits[0]] * count), Stream()
    first = framed(engine, crowd, stream)
    assert [face.status for face in first.faces] == ["protected"] * count
    runs = count_runs(monkeypatch, engine)
    assert difference(framed(engine, crowd, stream).frame, first.frame) < 0.1
    assert runs["mesh"] == runs["outline"] == runs["compose"] == 0


def test_a_large_face_is_read_again_as_soon_as_its_mouth_opens(engine, portraits, monkeypatch):
    stream, talking = Stream(), portraits[0].copy()
    talking[184:194, 110:146] //= 4
    framed(engine, portraits[0], stream)
    runs = count_runs(monkeypatch, engine)
    framed(engine, talking, stream)
    assert runs["mesh"] == runs["compose"] == 1 and runs["outline"] == 0


@pytest.mark.parametrize(("rate", "readings"), [(30, 2), (5, 6)])
def test_a_small_face_is_read_about_ten_times_a_second(
    engine, portraits, monkeypatch, rate, readings
):
    runs, stream = count_runs(monkeypatch, engine), Stream()
    for n in range(6):
        picture = scene((portraits[0], 100 + 2 * n, 30, 120))
        picture[112 : 114 + 3 * n, 150 + 2 * n : 172 + 2 * n] = 0  # A mouth that opens.
        engine.process([Job(picture, Options(output="frame"), stream, timestamp_s=n / rate)])
    assert runs["mesh"] - runs["matte"] == readings


@pytest.mark.parametrize("kept", [True, False])
def test_a_face_is_parsed_in_every_frame_while_a_thing_stays_in_front(
    engine, portraits, monkeypatch, kept
):
    monkeypatch.setattr(front, "may_show", lambda *_: True)
    monkeypatch.setattr(front, "in_front", lambda *_: np.zeros((128, 128), "f") if kept else None)
    stream = Stream()
    framed(engine, portraits[0], stream)
    runs = count_runs(monkeypatch, engine)
    framed(engine, portraits[0], stream)
    assert runs["parser"] == runs["compose"] == kept and runs["outline"] == 0


def test_a_head_that_turns_too_far_is_veiled_until_it_is_well_back(engine, portraits, monkeypatch):
    yaws = iter([0, 45, 52, 45, 38])  # The first is the crop's.

    def turn(graph, _, outputs):
        if graph == "mesh":
            outputs["facing"][:, :2] = np.sin(np.radians(next(yaws))), 0
        return outputs

    intercept(monkeypatch, engine, turn)
    picture, stream, options = (
        scene((portraits[0], 100, 30, 120)),
        Stream(),
        Options(output="frame"),
    )
    monkeypatch.setattr(fits, "READING", replace(fits.READING, most_uses=1))
    results = [engine.process([Job(picture, options, stream, timestamp_s=n)])[0] for n in range(4)]
    assert [r.faces[0].reason for r in results] == [
        None,
        Reason.TOO_TURNED,
        Reason.TOO_TURNED,
        None,
    ]
    assert is_masked(results[1].frame, results[1].faces[0].box)


def test_a_crowd_pauses_for_each_head(engine, portraits, monkeypatch):
    job = Job(np.hstack([portraits[0]] * 3), Options(output="frame"), Stream())
    engine.process([job])
    runs, pauses = count_runs(monkeypatch, engine), []
    engine.process([job], lambda: pauses.append(1))
    assert len(pauses) >= sum(runs.values()) + 3


@pytest.mark.parametrize(("quality", "reason"), [(0.0, Reason.ALIGNMENT_FAILED), (0.8, None)])
def test_a_sudden_roll_is_believed_only_in_a_fair_view(
    engine, portraits, monkeypatch, quality, reason
):
    def rolled(head, moment):
        placing = PLACE(head, moment)
        object.__setattr__(head.face.detection, "quality", quality)
        return placing._replace(
            crop=placing.crop._replace(across=placing.crop.across * (0.8 + 0.6j))
        )

    stream = Stream()
    framed(engine, portraits[0], stream)
    monkeypatch.setattr(Placing, "of", rolled)
    assert framed(engine, portraits[0], stream).faces[0].reason is reason


def test_unchanged_pixels_hold_a_head_still_only_while_its_face_is_there(
    engine, portraits, monkeypatch
):
    places, follow = [], fits._followed
    monkeypatch.setattr(fits, "_followed", lambda *a: places.append(follow(*a)) or places[-1])
    stream = Stream()
    framed(engine, portraits[0], stream)
    for leap_px in (6, 60):

        def leapt(head, moment, leap_px=leap_px):
            placing = PLACE(head, moment)
            return placing._replace(crop=placing.crop.view(1, leap_px / 256))

        monkeypatch.setattr(Placing, "of", leapt)
        framed(engine, portraits[0], stream)
    first, near, far = (fit.square.centre for fit in places)
    assert near == first and abs(far - first) > 50
