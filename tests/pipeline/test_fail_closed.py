import cv2
import numpy as np
import pytest

from sfumato.pipeline import Engine, Reason, Status, Stream
from sfumato.pipeline.geometry import FFHQ_XY
from sfumato.runtime.errors import ModelError
from tests.pipeline.scenes import difference, inside, intercept, is_masked, protect, scene


@pytest.fixture
def pair(portraits):
    return scene((portraits[0], 0, 40, 220), (portraits[3], 440, 60, 190), size=(640, 320))


def assert_masked(result, face, reason):
    assert (face.status, face.reason, face.crop) == (Status.MASKED, reason, None)
    assert is_masked(result.frame, face.box)


@pytest.mark.parametrize(
    "graph",
    [
        "encoder",
        "parser",
        "mapper",
        "generator",
        "attributes",
        "disennet",
        "matte",
        "mesh",
        "outline",
        "erase",
        "compose",
    ],
)
def test_nan_in_one_face_masks_that_face_alone(engine, pair, monkeypatch, graph):
    unspoilt = {graph}

    def spoil(name, inputs, outputs):
        for values in outputs.values() if name in unspoilt else ():
            values[0] = np.nan
        unspoilt.discard(name)
        return outputs

    intercept(monkeypatch, engine, spoil)
    result = protect(engine, pair, output="frame")
    assert_masked(result, result.faces[0], Reason.MODEL_FAULT)
    assert result.faces[1].status is Status.PROTECTED


def test_a_failing_batch_is_retried_face_by_face(engine, pair, monkeypatch):
    poisoned = []

    def fail(name, inputs, outputs):
        if name == "disennet":
            poisoned.append(inputs["embedding"][0].tobytes())
            if poisoned[-1] == poisoned[0]:
                raise ModelError("broken")
        return outputs

    intercept(monkeypatch, engine, fail)
    result = protect(engine, pair, output="frame")
    assert_masked(result, result.faces[0], Reason.MODEL_FAULT)
    assert result.faces[1].status is Status.PROTECTED


def test_a_bare_virtual_face_is_not_passed_off_as_protected(engine, portraits, monkeypatch):
    def idle(name, inputs, outputs):
        return (
            {"protected": inputs["crop"], "change": np.zeros(1)} if name == "disennet" else outputs
        )

    intercept(monkeypatch, engine, idle)
    (face,) = protect(engine, portraits[0]).faces
    assert (face.reason, face.crop) == (Reason.MODEL_FAULT, None)


def test_a_broken_detector_returns_no_picture(engine, pair, monkeypatch):
    intercept(
        monkeypatch, engine, lambda _, __, outputs: {k: v * np.nan for k, v in outputs.items()}
    )
    with pytest.raises(ModelError, match="detector"):
        protect(engine, pair, output="frame")


def test_a_track_recovers_after_a_fault(engine, portraits, monkeypatch):
    stream = Stream()
    with monkeypatch.context() as patch:
        intercept(
            patch,
            engine,
            lambda name, _, out: {
                k: v * np.nan if name == "generator" else v for k, v in out.items()
            },
        )
        assert protect(engine, portraits[0], stream).faces[0].status is Status.MASKED
    assert protect(engine, portraits[0], stream).faces[0].status is Status.PROTECTED


def test_a_face_that_the_detector_loses_stays_masked(engine, portraits, monkeypatch):
    stream = Stream()
    frames = [scene((portraits[0], x, 40, 200)) for x in range(60, 120, 12)]
    for frame in frames[:2]:
        protect(engine, frame, stream)
    with monkeypatch.context() as patch:
        intercept(patch, engine, lambda _, __, outputs: {k: v * 0 - 9 for k, v in outputs.items()})
        blind = [protect(engine, frame, stream, output="frame") for frame in frames[2:4]]
    for frame, result in zip(frames[2:4], blind, strict=True):
        assert_masked(result, result.faces[0], Reason.LOST)
        assert is_masked(result.frame, engine.detect(frame)[0].box.astype(int))
    (face,) = protect(engine, frames[4], stream).faces
    assert (face.status, face.track) == (Status.PROTECTED, 1)


def test_a_small_face_is_masked(engine, portraits):
    result = protect(engine, scene((portraits[0], 100, 100, 27)), output="frame")
    assert_masked(result, result.faces[0], Reason.TOO_SMALL)


def test_faces_over_the_cap_are_masked(pair):
    with Engine(backend="cpu", max_faces=1, lazy=True) as engine:
        result = protect(engine, pair, output="frame")
    assert result.faces[0].status is Status.PROTECTED
    assert_masked(result, result.faces[1], Reason.OVER_CAP)


@pytest.mark.parametrize(
    ("points", "reason"),
    [
        ((FFHQ_XY - 128) * (0.1, 1) + 128, Reason.TOO_TURNED),
        (FFHQ_XY[[1, 0, 2, 4, 3]], Reason.ALIGNMENT_FAILED),
        (np.full((5, 2), 128.0), Reason.TOO_SMALL),
    ],
)
def test_unusable_landmarks_mask_the_face(engine, portraits, points, reason):
    (face,) = protect(engine, portraits[0], landmarks_xy=points[None]).faces
    assert (face.reason, face.crop) == (reason, None)


@pytest.mark.slow
def test_every_face_of_a_group_photo_is_covered(engine, shared):
    from sfumato.media.codec import decode_image

    photo = decode_image((shared / "data/scenes/solvay-1927.jpg").read_bytes())
    faces = protect(engine, photo).faces
    assert sum(face.status is Status.PROTECTED and face.score > 0.8 for face in faces) == 29


@pytest.mark.parametrize("wish", [{"output": "frame"}, {"background": "keep"}, {"mode": "gender"}])
def test_an_aligned_crop_is_searched_for_neighbours_when_its_scene_is_shown(
    engine, portraits, wish
):
    crop = portraits[0].copy()
    crop[:72, 184:] = cv2.resize(portraits[3], (72, 72), interpolation=cv2.INTER_AREA)
    assert len(protect(engine, crop, aligned=True).faces) == 1
    result = protect(engine, crop, aligned=True, **wish)
    subject, neighbour = result.faces
    assert subject.box[2] > 100 and neighbour.box[0] > 184
    if "mode" not in wish:
        shown = subject.crop if result.frame is None else result.frame
        assert difference(inside(shown, neighbour.box), inside(crop, neighbour.box)) > 12
