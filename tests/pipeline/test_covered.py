"""A face that could match nobody is not passed off as protected."""

import cv2
import numpy as np
import pytest

from sfumato.pipeline import Reason, Stream
from tests.pipeline.scenes import count_runs, protect, scene


def wearing(engine, portrait, mask_rgb=None, sunglasses=False):
    points = engine.detect(portrait)[0].landmarks_xy @ (1, 1j)
    eyes, across, dressed = points[:2].mean(), points[1] - points[0], portrait.copy()
    down = points[3:].mean() - eyes
    if mask_rgb:
        outline = [
            (-0.9, 0.4),
            (0, 0.3),
            (0.9, 0.4),
            (0.85, 1.25),
            (0.4, 1.7),
            (-0.4, 1.7),
            (-0.85, 1.25),
        ]
        corners = np.array([eyes + x * across + y * down for x, y in outline])
        cv2.fillPoly(dressed, [np.int32(np.c_[corners.real, corners.imag])], mask_rgb)
    for eye in points[:2] if sunglasses else ():
        cv2.ellipse(
            dressed, (round(eye.real), round(eye.imag)), (29, 19), 0, 0, 360, (20, 18, 22), -1
        )
    return dressed


@pytest.mark.parametrize("mode", ["identity", "gender"])
def test_a_mask_and_sunglasses_together_are_a_poor_view(engine, portraits, mode):
    colours = [(150, 195, 230), (235, 235, 235), (205, 175, 150)] * 2
    covered = [
        wearing(engine, *pair, sunglasses=True) for pair in zip(portraits, colours, strict=True)
    ]
    picture = scene(*((face, 150 * (n % 3), 150 * (n // 3), 140) for n, face in enumerate(covered)))
    faces = protect(engine, picture, mode=mode).faces
    assert [face.reason for face in faces] == [Reason.POOR_VIEW] * 6
    assert sum(face.quality > 0.1 for face in faces) > 1


def test_either_alone_leaves_enough_to_match(engine, portraits):
    masked, shaded = (
        wearing(engine, portraits[0], (150, 195, 230)),
        wearing(engine, portraits[1], None, True),
    )
    faces = protect(engine, scene((masked, 10, 60, 200), (shaded, 250, 60, 200))).faces
    assert [face.reason for face in faces] == [None, None]


def test_a_track_is_looked_at_again_only_when_its_cover_changes(engine, portraits, monkeypatch):
    both, one = (wearing(engine, portraits[0], (150, 195, 230), on) for on in (True, False))
    stream, runs = Stream(), count_runs(monkeypatch, engine)
    reasons = [protect(engine, both, stream).faces[0].reason for _ in range(3)]
    assert reasons == [Reason.POOR_VIEW] * 3 and runs["parser"] == 1
    assert protect(engine, one, stream).faces[0].reason is None


def test_a_track_that_was_seen_bare_keeps_its_head(engine, portraits):
    stream, both = Stream(), wearing(engine, portraits[0], (150, 195, 230), True)
    faces = [protect(engine, picture, stream).faces[0] for picture in (portraits[0], both)]
    assert [(face.track, face.reason) for face in faces] == [(1, None)] * 2
