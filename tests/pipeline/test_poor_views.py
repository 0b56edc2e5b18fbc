"""Blur and darkness take no head from someone who can be matched."""

import cv2
import numpy as np
import pytest

from sfumato.pipeline import Engine, Reason, Stream
from tests.pipeline.scenes import embedding, protect, scene


@pytest.fixture(scope="module")
def views(portraits):
    clear = scene((portraits[0], 30, 10, 140), size=(192, 160))
    return clear, cv2.GaussianBlur(clear, (0, 0), 4.5)


def test_a_blurred_view_is_drawn_from_the_tracks_clear_one(engine, views):
    assert protect(engine, views[1]).faces[0].reason is Reason.POOR_VIEW
    stream = Stream()
    (clear,), (blurred,) = (protect(engine, one, stream).faces for one in views)
    assert (blurred.track, blurred.reason) == (clear.track, None)
    real = embedding(engine, views[0])
    assert embedding(engine, blurred.crop) @ real > embedding(engine, clear.crop) @ real - 0.05


@pytest.mark.parametrize("wish", [{"mode": "gender"}, {"strength": 0.5}])
def test_what_would_show_the_blurred_view_itself_is_masked(engine, views, wish):
    stream = Stream()
    reasons = [protect(engine, one, stream, **wish).faces[0].reason for one in views]
    assert reasons == [None, Reason.POOR_VIEW]


def test_a_head_that_stays_counts_towards_the_cap(portraits, views):
    frames = [np.hstack([views[0], scene(size=(256, 160))])]
    frames.append(np.hstack([views[1], scene((portraits[1], 60, 0, 160), size=(256, 160))]))
    with Engine(backend="cpu", max_faces=1, lazy=True) as capped:
        stream = Stream()
        reasons = [[face.reason for face in protect(capped, one, stream).faces] for one in frames]
    assert reasons[0] == [None] and reasons[1].count(None) == 1 and Reason.OVER_CAP in reasons[1]


def test_darkness_alone_is_no_poor_view(engine, portraits):
    dark = [(cv2.GaussianBlur(p, (0, 0), 3) * 0.2).astype(np.uint8) for p in portraits]
    picture = scene(*((face, 80 * n, 0, 80) for n, face in enumerate(dark)), size=(480, 80))
    assert [face.reason for face in protect(engine, picture).faces] == [None] * 6
