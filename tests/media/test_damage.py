import av
import numpy as np
import pytest

from sfumato.media.errors import InputError
from sfumato.media.video import read_video
from tests.media.clips import encode, places, write_clip

NOISE = list(np.random.default_rng(0).integers(0, 256, (30, 48, 64, 3), np.uint8))
KINDS = {
    "mjpeg.avi": {"codec": "mjpeg", "layout": "yuvj420p"},
    "mpeg4.avi": {"codec": "mpeg4"},
    "h264.mkv": {"codec": "libx264", "options": {"cluster_size_limit": "4000"}},
    "vp8.webm": {"codec": "libvpx", "options": {"cluster_size_limit": "4000"}},
    "h264.mp4": {"codec": "libx264", "options": {"movflags": "faststart"}},
    "h264.ts": {"codec": "libx264"},
    "h264.flv": {"codec": "libx264"},
}


def outcome(path):
    """The frames that were read, and all that was said."""
    frames, said = 0, []
    try:
        for _ in read_video(path, said.append):
            frames += 1
    except InputError as error:
        said.append(f"refused: {error}")
    return frames, said


@pytest.fixture(params=KINDS)
def clip(request, tmp_path):
    return encode(tmp_path / request.param, images=NOISE, gop_size=5, **KINDS[request.param])


def test_a_whole_video_is_read_without_a_word(clip):
    assert outcome(clip) == (30, [])


@pytest.mark.parametrize("packets", [15, 28])
def test_a_cut_is_named(clip, packets):
    clip.write_bytes(clip.read_bytes()[: places(clip)[packets] + 400])
    frames, said = outcome(clip)
    assert frames < 30
    assert any("cut short" in text or "damaged" in text for text in said)


def test_a_hole_is_refused(clip):
    data, (start, end) = bytearray(clip.read_bytes()), places(clip)[12:17:4]
    data[start:end] = bytes(end - start)
    clip.write_bytes(data)
    assert outcome(clip)[1][-1].startswith("refused: the video is")


def test_a_pause_in_a_sound_file_is_a_warning(tmp_path):
    times_ms = [80 * step for step in range(20) if step not in (7, 8)]
    clip = write_clip(tmp_path / "a.mkv", NOISE[:18], times_ms)
    assert outcome(clip) == (18, ["the video skips frames: 2 between 0.48 and 0.72 s"])


def test_a_start_between_keyframes_is_a_warning(tmp_path):
    clip = encode(tmp_path / "a.ts", "libx264", NOISE[:1] * 30, gop_size=10, max_b_frames=0)
    clip.write_bytes(clip.read_bytes()[places(clip)[4] :])
    frames, (warning,) = outcome(clip)
    assert (frames, "first 6 frames are left out" in warning) == (20, True)


def test_a_further_video_stream_is_named(tmp_path):
    with av.open(str(tmp_path / "two.mkv"), "w") as container:
        streams = [container.add_stream("libx264", 25, width=64, height=48) for _ in range(2)]
        for stream in streams:
            frame = av.VideoFrame.from_ndarray(NOISE[0], "rgb24")
            container.mux(stream.encode(frame) + stream.encode(None))
    assert outcome(tmp_path / "two.mkv") == (
        1,
        ["only video stream 0 was read; left out: stream 1"],
    )


def test_a_damaged_frame_is_named_at_every_reading(tmp_path):
    """FFmpeg's frame threads lose the mark of damage in about one reading of ten."""
    clip = encode(tmp_path / "a.h264", "libx264", NOISE, gop_size=5)
    clip.write_bytes(clip.read_bytes()[: places(clip)[15] + 400])
    said = ["1 frames are damaged, and a face in them may have been missed"]
    assert all(outcome(clip) == (16, said) for _ in range(150))


@pytest.mark.parametrize("name", ["a.ts", "a.m2ts"])
@pytest.mark.parametrize("codec", ["libx264", "libx265", "mpeg2video"])
def test_a_transport_stream_cut_between_frames_is_named(tmp_path, name, codec):
    clip = encode(tmp_path / name, codec, NOISE, gop_size=5, max_b_frames=0)
    assert outcome(clip) == (30, [])
    clip.write_bytes(clip.read_bytes()[: places(clip)[15] + 100])
    assert outcome(clip) == (15, ["the video may be cut short: its last packet is incomplete"])


def test_a_long_hole_in_a_transport_stream_is_not_taken_for_a_jump_of_its_clock(tmp_path):
    clip = write_clip(tmp_path / "a.ts", NOISE, range(0, 30_000, 1000))
    data, (start, end) = bytearray(clip.read_bytes()), places(clip)[8:24:15]
    data[start:end] = bytes(end - start)
    clip.write_bytes(data)
    assert outcome(clip)[1][-1].endswith("15 between 7.00 and 23.00 s")


@pytest.mark.parametrize("name", ["a.ts", "a.mpg"])
def test_frames_stored_out_of_order_are_no_jump(tmp_path, name):
    images = [np.roll(NOISE[0] // 8, step, 1) for step in range(40)]
    assert outcome(encode(tmp_path / name, "mpeg2video", images, max_b_frames=2)) == (40, [])
