import traceback
from itertools import islice, pairwise
from unittest import mock

import cv2
import numpy as np
import pytest

from sfumato.clients.camera import CameraError, capture, is_camera, public_name
from sfumato.media.codec import decode_image
from tests.clients.toy_camera import network_camera
from tests.media.clips import write_clip

RED = np.full((32, 48, 3), (200, 20, 20), np.uint8)


def test_a_lost_camera_is_opened_again_and_its_clock_goes_on(tmp_path):
    losses = []
    with network_camera(write_clip(tmp_path / "a.ts", [RED] * 3).read_bytes()) as url:
        frames = list(islice(capture(url, on_lost=losses.append), 7))
    assert len(losses) == 2
    times = [frame.timestamp_s for frame in frames]
    assert times[:3] == pytest.approx([0, 0.08, 0.16])
    assert all(a < b for a, b in pairwise(times))
    assert np.allclose(decode_image(frames[-1].image), RED, atol=8)


def test_a_finished_recording_ends(tmp_path):
    with network_camera(write_clip(tmp_path / "a.mkv", [RED] * 3).read_bytes()) as url:
        assert len(list(islice(capture(url), 10))) == 3


def test_a_refusal_names_the_cause_and_not_the_password():
    with network_camera(b"", status=401) as url, pytest.raises(CameraError, match="401") as caught:
        next(capture(url))
    assert "hunter2" not in "".join(traceback.format_exception(caught.value))


def test_a_webcam_is_read_as_rgb_and_released():
    with mock.patch.object(cv2, "VideoCapture") as opener:
        opener.return_value.read.return_value = (True, RED[..., ::-1].copy())
        frames = capture("2")
        assert np.allclose(decode_image(next(frames).image), RED, atol=8)
        frames.close()
    opener.assert_called_once_with(2)
    opener.return_value.release.assert_called_once()


def test_an_absent_webcam_is_an_error():
    with mock.patch.object(cv2, "VideoCapture") as opener:
        opener.return_value.isOpened.return_value = False
        with pytest.raises(CameraError, match="cannot open webcam 2"):
            next(capture("2"))


@pytest.mark.parametrize(
    ("source", "camera", "name"),
    [
        ("0", True, "0"),
        ("/dev/video2", True, "/dev/video2"),
        ("rtsp://me:p@ss@camera.example:554/user=me&pass=x", True, "rtsp://camera.example:554"),
        ("rtsp://me:pass/word@camera.example/live", True, "rtsp://..."),
        ("12:30.mp4", False, "12:30.mp4"),
    ],
)
def test_sources_are_told_apart_and_named_without_secrets(source, camera, name):
    assert (is_camera(source), public_name(source)) == (camera, name)
