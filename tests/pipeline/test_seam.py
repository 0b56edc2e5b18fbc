"""A panorama's left edge continues its right one."""

import numpy as np
import pytest

from sfumato.media.codec import encode_image
from sfumato.pipeline import Engine, Job, Options, Protector, Reason, Stream
from sfumato.pipeline.geometry import FFHQ_XY
from tests.pipeline.scenes import difference, embedding, is_masked, scene

WIDTH, SIDE = 800, 128


def panorama(portrait, x):
    """With the middle of the portrait at `x`."""
    return np.roll(scene((portrait, 0, 36, SIDE), size=(WIDTH, 200)), x - SIDE // 2, 1)


def wrapped(engine, picture, stream=None, landmarks_xy=None, **options):
    wish = Options(**{"output": "frame", "subject_id": "s"} | options)
    return engine.process([Job(picture, wish, stream, landmarks_xy, wraps=True)])[0]


@pytest.mark.parametrize("mode", ["identity", "gender"])
@pytest.mark.parametrize("x", [0, -9, 22, -55])
def test_a_face_on_the_seam_comes_out_as_it_does_anywhere_else(engine, portraits, x, mode):
    middle = wrapped(engine, panorama(portraits[0], 400 + x), mode=mode)
    result = wrapped(engine, picture := panorama(portraits[0], x), mode=mode)
    (face,) = result.faces
    assert face.reason is None and 0 <= face.box[0] < face.box[0] + face.box[2] <= WIDTH
    head = np.s_[60:150, 375 + x : 425 + x]
    found, real = (np.roll(one, 400, 1)[head] for one in (result.frame, picture))
    columns = np.abs(found.astype(int) - middle.frame[head]).mean((0, 2))
    assert columns.max() < difference(found, real)
    assert (result.frame[:, 200:600] == picture[:, 200:600]).all()


@pytest.mark.parametrize("mask", ["soft", "box"])
def test_one_mask_covers_both_sides(portraits, mask):
    with Engine(backend="cpu", max_faces=0, lazy=True) as capped:
        result = wrapped(capped, panorama(portraits[0], 20), mask=mask)
    assert [face.reason for face in result.faces] == [Reason.OVER_CAP]
    assert is_masked(np.roll(result.frame, 400, 1), (390, 70, 60, 75))


def test_a_protector_reads_the_tag_of_a_file(portraits):
    tagged = encode_image(panorama(portraits[0], 0), "jpeg", 95, wraps=True)
    with Protector(backend="cpu") as protector:
        assert len(protector.protect(tagged).faces) == 1


def test_its_crop_is_of_the_whole_face_also_from_the_callers_landmarks(engine, portraits):
    points = FFHQ_XY[None] / 2 + (WIDTH - 3 - SIDE // 2, 36)
    for given in (None, points):
        (face,) = wrapped(
            engine, panorama(portraits[0], -3), None, given, output="crops", background="keep"
        ).faces
        assert embedding(engine, face.crop) @ embedding(engine, portraits[0]) > 0.4


@pytest.mark.parametrize("max_faces", [0, 1])
def test_a_person_who_crosses_the_seam_keeps_one_track(portraits, max_faces):
    stream = Stream()
    with Engine(backend="cpu", max_faces=max_faces, lazy=True) as engine:
        results = [wrapped(engine, panorama(portraits[0], x), stream) for x in (-20, -6, 8, -4)]
    assert [[face.track for face in result.faces] for result in results] == [[1]] * 4
