"""Faults seen in the field, with the real engine behind a real server, on generated faces."""

import io
from concurrent.futures import ThreadPoolExecutor

import cv2
import numpy as np
import onnxruntime
import PIL.Image
import pytest

from sfumato.clients import Client, Frame, Options, RequestError, StreamOptions
from sfumato.pipeline.geometry import FFHQ_XY
from sfumato.server import local_server
from tests.server.toys import file_of

CROPS = Options(encoding="raw", key="k")
FRAMES = Options(encoding="raw", key="k", output="frame")
SUBJECT = Options(encoding="raw", key="k", subject_id="s")
SIDE = 160


@pytest.fixture(scope="module")
def server(engine):
    with local_server(engine, batch_target_ms=60_000, batch_wait_ms=200) as running:
        yield running


@pytest.fixture(scope="module")
def client(server):
    with Client(server.address) as connected:
        yield connected


def scene(*placed, size=(480, 240), side=SIDE):
    """Each of `placed` is (portrait, x, y)."""
    canvas = np.full((size[1], size[0], 3), 120, np.uint8)
    for portrait, x, y in placed:
        canvas[y : y + side, x : x + side] = cv2.resize(portrait, (side, side), interpolation=3)
    return canvas


def protected(result):
    return [face for face in result.faces if face.status == "protected"]


def crop(result):
    (face,) = protected(result)
    return face.crop.to_array()


def distance(a, b):
    return np.abs(a.astype(int) - b).mean()


def untouched(before, after, x, y):
    """The share of the eyes, nose and mouth of the face at (x, y) that came back unchanged."""
    core = np.s_[y + SIDE * 7 // 16 : y + SIDE * 3 // 4, x + SIDE // 3 : x + SIDE * 2 // 3]
    return (before[core] == after[core]).all(-1).mean()


@pytest.mark.parametrize("hidden", [np.s_[:, :240], np.s_[:, :]], ids=["half", "whole"])
def test_a_face_that_is_hard_to_see_for_two_frames_never_shows(client, portraits, hidden):
    frames = [scene((portraits[0], 160, 40)) for _ in range(6)]
    for frame in frames[2:4]:
        frame[hidden] = np.random.default_rng(0).integers(0, 256, frame[hidden].shape)
    for frame, answer in zip(frames, client.stream(frames, FRAMES), strict=True):
        assert untouched(frame, answer.result.frame.to_array(), 160, 40) < 0.02
    assert [face.track for face in protected(answer.result)] == [1]


def test_a_face_whose_model_gives_nan_is_masked_alone(client, engine, portraits, monkeypatch):
    run = engine.backend.run

    def faulty(graph, inputs):
        outputs = run(graph, inputs)
        if graph == "encoder":
            outputs["embedding"][0] = np.nan
        return outputs

    monkeypatch.setattr(engine.backend, "run", faulty)
    photo = scene((portraits[0], 40, 40), (portraits[1], 280, 40))
    result = client.protect(photo, FRAMES)
    assert sorted(face.reason or "" for face in result.faces) == ["", "model_fault"]
    assert all(untouched(photo, result.frame.to_array(), x, 40) < 0.02 for x in (40, 280))


def test_landmarks_that_give_no_crop_mask_that_face_alone(client, portraits):
    points = np.stack([FFHQ_XY, np.full((5, 2), 10.0)])
    good, bad = client.protect(portraits[0], CROPS, landmarks_xy=points).faces
    assert (good.status, bad.status, bad.crop) == ("protected", "masked", None)
    assert bad.reason


def test_unusable_hints_are_refused(client, portraits):
    with pytest.raises(RequestError, match="finite"):
        client.protect(portraits[0], landmarks_xy=np.full((1, 5, 2), np.nan))
    with pytest.raises(RequestError, match="not both"):
        client.protect(portraits[0], landmarks_xy=FFHQ_XY[None], aligned=True)


def test_all_eight_exif_orientations_give_one_face_and_no_metadata(client, portraits):
    upright = PIL.Image.fromarray(scene((portraits[0], 20, 40), size=(320, 240)))
    turn = PIL.Image.Transpose
    stored = (turn.FLIP_LEFT_RIGHT, turn.ROTATE_180, turn.FLIP_TOP_BOTTOM, turn.TRANSPOSE)
    stored += (turn.ROTATE_90, turn.TRANSVERSE, turn.ROTATE_270)
    boxes = []
    for orientation, image in enumerate([upright, *map(upright.transpose, stored)], 1):
        exif = PIL.Image.Exif()
        exif.update({0x0112: orientation, 0x010F: "Acme", 0x8825: {1: "N"}})
        photo = file_of(np.asarray(image), "JPEG", exif=exif, quality=95)
        result = client.protect(photo, Options(output="frame"))
        boxes += [face.box for face in protected(result)]
        returned = PIL.Image.open(io.BytesIO(result.frame.data))
        assert returned.size == upright.size
        assert [marker for marker, _ in returned.applist] == ["APP0"]
    assert len(boxes) == 8 and np.ptp(boxes, axis=0).max() <= 3


def test_a_sideways_camera_is_fixed_by_rotation_and_a_sideways_still_by_itself(client, portraits):
    upright = scene((portraits[0], 20, 40), size=(320, 240))
    expected, sideways = crop(client.protect(upright, SUBJECT)), np.rot90(upright)
    turned = Options(encoding="raw", key="k", subject_id="s", rotation=90)
    (answer,) = client.stream([sideways], turned)
    assert distance(crop(answer.result), expected) < 12
    assert distance(crop(client.protect(sideways, SUBJECT)), expected) < 12


@pytest.mark.parametrize("side", [112, 256, 1024])
def test_a_tight_crop_is_found(client, portraits, side):
    assert (
        len(protected(client.protect(cv2.resize(portraits[0][32:224, 32:224], (side, side))))) == 1
    )


def test_a_caller_can_bring_its_own_detector(client, portraits):
    photo = scene((portraits[0], 100, 10), size=(400, 300), side=256)
    aligned = crop(client.protect(portraits[0], SUBJECT, aligned=True))
    points = (FFHQ_XY + np.array([100, 10]))[None]
    assert distance(crop(client.protect(photo, SUBJECT, landmarks_xy=points)), aligned) < 10
    (answer,) = client.stream([Frame(photo, landmarks_xy=points)], SUBJECT)
    assert distance(crop(answer.result), aligned) < 10
    assert distance(aligned, portraits[0]) > 15


@pytest.mark.parametrize("y", [130, 60], ids=["chin", "whole face"])
def test_two_people_who_cross_keep_their_looks(client, portraits, y):
    places = [((portraits[0], x, 20), (portraits[1], 320 - x, y)) for x in range(0, 321, 20)]
    frames = [scene(*placed, size=(480, 300)) for placed in places]
    answers = list(client.stream(frames, CROPS))
    first, last = (
        sorted(protected(a.result), key=lambda f: f.box) for a in (answers[0], answers[-1])
    )
    assert [face.track for face in first] == [face.track for face in reversed(last)]
    assert {face.track for answer in answers for face in protected(answer.result)} == {1, 2}
    left_before, right_after, left_after = (f.crop.to_array() for f in (first[0], last[1], last[0]))
    assert distance(left_before, right_after) < distance(left_before, left_after) / 2


def test_looks_follow_the_stream_id(client, portraits):
    def look(stream_id):
        (answer,) = client.stream([portraits[0]], CROPS, StreamOptions(stream_id=stream_id))
        return crop(answer.result)

    assert distance(look("door"), look("door")) == 0
    assert min(distance(look("door"), look("yard")), distance(look(""), look(""))) > 5


@pytest.mark.slow
def test_new_face_counts_and_sizes_build_nothing_after_ready(client, portraits, monkeypatch):
    monkeypatch.delattr(onnxruntime, "InferenceSession")
    for count, width in ((1, 400), (7, 400), (2, 400), (16, 400), (1, 531)):
        placed = [(portraits[n % 2], n % 4 * 100, n // 4 * 100) for n in range(count)]
        assert len(protected(client.protect(scene(*placed, size=(width, 400), side=96)))) == count


@pytest.mark.parametrize("level", [0, 255])
def test_black_and_white_crops_give_a_finite_result(client, level):
    (face,) = client.protect(np.full((256, 256, 3), level, np.uint8), aligned=True).faces
    assert face.reason != "model_fault"


def test_batches_of_four_two_and_four_equal_their_solo_runs(server, portraits):
    photos = [*portraits[:2]] * 2

    def protect(photo):
        with Client(server.address) as own:
            (answer,) = own.stream([photo], SUBJECT)
        return answer.result

    alone = [crop(protect(photo)) for photo in photos[:2]] * 2
    with ThreadPoolExecutor(4) as pool:
        results = [result for count in (4, 2, 4) for result in pool.map(protect, photos[:count])]
    assert max(result.batch_size for result in results) > 1
    for result, expected in zip(results, alone + alone[:2] + alone, strict=True):
        assert np.abs(crop(result).astype(int) - expected).max() <= 1
