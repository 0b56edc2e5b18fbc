"""A released bundle has no verifier, and still searches as it did."""

import numpy as np
import pytest

from sfumato.pipeline import Engine
from sfumato.pipeline.find import upright
from sfumato.pipeline.find.detections import Detection
from sfumato.pipeline.geometry import FFHQ_XY
from tests.pipeline.scenes import embedding, protect, scene


@pytest.fixture(scope="module")
def released(release):
    with Engine(release / "runtime/sfumato/runtime/default", "cpu") as opened:
        yield opened


def found(x, y, side, score):
    return Detection(np.array([x, y, side, side], float), FFHQ_XY / 256 * side + (x, y), score)


def test_a_sideways_still_is_protected_and_a_smaller_face_rated_lower(released, portraits):
    picture = scene((portraits[0], 10, 40, 220), (portraits[1], 300, 60, 70))
    large, small = protect(released, np.rot90(picture).copy()).faces
    assert large.status == small.status == "protected"
    assert 1 > large.quality > small.quality > 0


def test_it_finds_a_face_in_a_later_tile(released, portraits):
    (face,) = released.detect(scene((portraits[0], 2800, 100, 80), size=(3000, 320)))
    assert np.abs(face.landmarks_xy[2] - (2840, 149)).max() < 8


def test_the_verifier_keeps_its_landmarks_so_enrolled_crops_match(engine, released, portraits):
    for portrait in portraits[:3]:
        new, old = (one.detect(portrait)[0].landmarks_xy for one in (engine, released))
        assert np.hypot(*(new - old).T).mean() < 0.13 * np.hypot(*(old[1] - old[0]))
    new, old = (protect(one, portraits[0], key="k").faces[0].crop for one in (engine, released))
    assert embedding(engine, new) @ embedding(engine, old) > 0.85


@pytest.mark.parametrize(
    ("large", "small", "count"),
    [
        pytest.param((0, 0, 900, 0.95), (400, 250, 350, 0.7), 1, id="a piece"),
        pytest.param((0, 0, 900, 0.95), (0, 780, 120, 0.7), 2, id="beside the chin"),
        pytest.param((0, 0, 900, 0.95), (400, 250, 350, 0.9), 2, id="a clear face in front"),
        pytest.param((0, 0, 900, 0.7), (400, 250, 350, 0.6), 2, id="a doubtful large face"),
        pytest.param((0, 0, 300, 0.95), (100, 100, 100, 0.7), 2, id="a face of usual size"),
    ],
)
def test_only_pieces_of_a_large_face_are_dropped(released, monkeypatch, large, small, count):
    monkeypatch.setattr(upright, "_scan", lambda _, passes: [[found(*large), found(*small)]])
    assert len(released.detect(np.zeros((8, 8, 3), np.uint8))) == count
