import traceback
from itertools import islice, pairwise

import av
import numpy as np
import pytest

from sfumato.clients.camera import CameraError, Thinner, capture, is_camera, public_name
from sfumato.media.codec import decode_image
from tests.clients.toy_camera import network_camera
from tests.media.clips import encode, places, write_clip
from tests.media.test_codec import QUARTERS, difference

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


@pytest.mark.parametrize("flags", ["frag_keyframe+empty_moov", "frag_keyframe"])
def test_a_live_fragmented_mp4_is_opened_again_and_a_finished_one_ends(tmp_path, flags):
    options = {"movflags": flags}
    data = encode(
        tmp_path / "a.mp4", "libx264", [RED] * 6, options=options, gop_size=2
    ).read_bytes()
    losses = []
    with network_camera(data, chunked=True) as url:
        assert len(list(islice(capture(url, on_lost=losses.append), 8))) == 8
    assert [str(loss).rpartition(": ")[2] for loss in losses] == ["the stream ended"]
    with network_camera(data) as url:
        assert len(list(islice(capture(url), 8))) == 6


def test_a_finished_mp4_of_unstated_size_ends(tmp_path):
    clip = encode(tmp_path / "a.mp4", "libx264", [RED] * 3, options={"movflags": "faststart"})
    with network_camera(clip.read_bytes(), chunked=True) as url:
        assert len(list(islice(capture(url), 8))) == 3


def test_a_refusal_names_the_cause_and_not_the_password():
    with network_camera(b"", status=401) as url, pytest.raises(CameraError, match="401") as caught:
        next(capture(url))
    assert "hunter2" not in "".join(traceback.format_exception(caught.value))


def test_a_webcam_is_read_as_rgb(monkeypatch):
    real, asked = av.open, []

    def device(address, mode, kind, *_, **__):
        asked.append((address, kind))
        return real("color=0xC81414:size=48x32,format=yuyv422", mode, "lavfi")

    monkeypatch.setattr("sys.platform", "linux")
    monkeypatch.setattr(av, "open", device)
    assert np.allclose(decode_image(next(capture("2")).image), RED, atol=8)
    assert asked == [("/dev/video2", "v4l2")]


def test_an_absent_webcam_is_an_error():
    with pytest.raises(CameraError, match="cannot open webcam 987"):
        next(capture("987"))


@pytest.mark.parametrize("codec", ["libx264", "libx265", "mpeg2video"])
def test_a_camera_joined_between_keyframes_is_read_from_the_next(tmp_path, codec):
    images = [np.full((64, 64, 3), 100 + index, np.uint8) for index in range(60)]
    steady = {"sc_threshold": "1000000000", "x264-params": "scenecut=0"}
    steady["x265-params"] = "log-level=none:open-gop=0:scenecut=0"
    clip = encode(tmp_path / "a.ts", codec, images, gop_size=50, max_b_frames=0, settings=steady)
    with network_camera(clip.read_bytes()[places(clip)[3] :]) as url:
        levels = [decode_image(frame.image).mean() for frame in islice(capture(url), 10)]
    assert levels == pytest.approx(range(150, 160), abs=4)


def test_a_phone_recording_at_a_url_is_upright(tmp_path):
    clip = write_clip(tmp_path / "a.mp4", [np.rot90(QUARTERS, -1)] * 3, turn=90)
    with network_camera(clip.read_bytes()) as url:
        assert [difference(decode_image(f.image), QUARTERS) < 8 for f in capture(url)] == [True] * 3


@pytest.mark.parametrize(("fps", "kept"), [(5, 20), (10, 40), (25, 100), (60, 100), (None, 100)])
def test_thinning_keeps_the_rate_that_was_asked_for(fps, kept):
    jitter_s = np.random.default_rng(0).uniform(-0.001, 0.001, 100)
    assert sum(map(Thinner(fps).keeps, np.arange(100) / 25 + jitter_s)) == kept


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
