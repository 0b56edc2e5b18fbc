"""A face too large for the finest search is one face, and hides no other from it."""

import cv2
import numpy as np
import pytest

from sfumato.pipeline.find import search as finding
from sfumato.pipeline.find.detections import Detection
from sfumato.pipeline.geometry import FFHQ_XY
from tests.pipeline.scenes import protect


def found(x, y, side, score):
    return Detection(np.array([x, y, side, side], float), FFHQ_XY / 256 * side + (x, y), score)


def test_each_close_up_gives_one_protected_face(engine, portraits):
    for portrait in portraits:
        result = protect(engine, cv2.resize(portrait[32:224, 32:224], (1024, 1024)))
        assert [face.status for face in result.faces].count("protected") == 1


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
def test_only_pieces_of_a_large_face_are_dropped(engine, monkeypatch, large, small, count):
    monkeypatch.setattr(finding, "_scan", lambda _, passes: [[found(*large), found(*small)]])
    assert len(engine.detect(np.zeros((8, 8, 3), np.uint8))) == count
