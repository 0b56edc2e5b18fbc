from fractions import Fraction

import av
import numpy as np
import pytest

from sfumato.media.video import VideoWriter, read_video
from tests.media.clips import timeline

RATE = 48_000


def clapperboard(path, codec):
    """Two seconds, with a flash and a beep after one."""
    with av.open(str(path), "w") as container:
        video = container.add_stream("mpeg2video", 25, width=32, height=32)
        audio = container.add_stream(codec, RATE, layout="mono")
        audio.metadata["title"] = "10 Secret Street"
        for index in range(50):
            image = np.full((32, 32, 3), 255 * (index == 25), np.uint8)
            container.mux(video.encode(av.VideoFrame.from_ndarray(image, "rgb24")))
            tone = 0.8 * np.sin(np.arange(RATE // 25, dtype=np.float32) / 8)[None] * (index == 25)
            sound = av.AudioFrame.from_ndarray(tone, "fltp", "mono")
            sound.sample_rate, sound.time_base = RATE, Fraction(1, RATE)
            sound.pts = index * RATE // 25
            container.mux(audio.encode(sound))
        container.mux(video.encode(None) + audio.encode(None))
    return path


def with_clock(source, target, moved):
    """A copy in which each packet's time in seconds is `moved`, or left out for `None`."""
    with av.open(str(source)) as old, av.open(str(target), "w") as new:
        streams = [new.add_stream_from_template(stream) for stream in old.streams]
        for packet in old.demux():
            if packet.size and (time_s := moved(packet.stream.type, packet.dts / 90_000)):
                shift = round(90_000 * time_s) - packet.dts
                packet.pts, packet.dts = packet.pts + shift, packet.dts + shift
                packet.stream = streams[packet.stream.index]
                new.mux(packet)
    return target.read_bytes()


def copy(source, target):
    """Gives the warnings."""
    said = []
    with VideoWriter(target, sound_from=source) as writer:
        for frame in read_video(source, said.append):
            writer.write(frame.image, frame.shown)
    return said


def beep_after_flash_s(path, after_s=0):
    with av.open(str(path)) as container:
        frames = (frame for frame in container.decode(video=0) if frame.time > after_s)
        flash_s = next(frame.time for frame in frames if frame.to_ndarray().max() > 200)
    with av.open(str(path)) as container:
        for sound in container.decode(audio=0):
            samples = np.abs(sound.to_ndarray()[0] / (32768 if "s16" in sound.format.name else 1))
            if samples.max() > 0.3 and sound.time > after_s:
                return sound.time + np.argmax(samples > 0.3) / RATE - flash_s


@pytest.mark.parametrize(
    ("name", "codec", "suffix", "written"),
    [
        ("a.mp4", "aac", ".mp4", "aac"),
        ("a.mkv", "libopus", ".mkv", "opus"),
        ("a.ts", "ac3", ".mp4", "ac3"),
        ("a.mpg", "ac3", ".mp4", "ac3"),
        ("a.avi", "pcm_mulaw", ".mp4", "aac"),
    ],
)
def test_sound_is_kept_in_step_and_without_tags(tmp_path, name, codec, suffix, written):
    source, target = clapperboard(tmp_path / name, codec), tmp_path / f"out{suffix}"
    assert copy(source, target) == []
    assert beep_after_flash_s(target) == pytest.approx(beep_after_flash_s(source), abs=0.01)
    assert b"Secret" not in target.read_bytes()
    with av.open(str(target)) as container:
        assert container.streams.audio[0].codec_context.codec.canonical_name == written


@pytest.mark.parametrize(
    ("starts_s", "jump"),
    [
        ((7200, 10_802), "ahead by 3600.0 s at 2.00 s;"),
        ((7200, 3602), "back by 3600.0 s at 2.00 s;"),
        ((100, 100), "back by 2.0 s at 2.00 s;"),
        ((100, 132, 20), "ahead by 30.0 s at 2.00 s, and 2 times in all;"),
    ],
)
def test_a_clock_that_jumps_is_mended_with_the_sound_in_step(tmp_path, starts_s, jump):
    clip, target = clapperboard(tmp_path / "a.ts", "aac"), tmp_path / "out.mp4"
    parts = (with_clock(clip, tmp_path / "b.ts", lambda _, t, at=at: at + t) for at in starts_s)
    (tmp_path / "joined.ts").write_bytes(b"".join(parts))
    (warning,) = copy(tmp_path / "joined.ts", target)
    assert jump in warning
    times, length_s = timeline(target)
    assert times == pytest.approx(np.arange(50 * len(starts_s)) / 25)
    assert length_s == pytest.approx(2 * len(starts_s), abs=0.05)
    for part in range(len(starts_s)):
        lag_s = beep_after_flash_s(target, after_s=2 * part)
        assert lag_s == pytest.approx(beep_after_flash_s(clip), abs=0.01)


def test_a_picture_that_pauses_while_the_sound_goes_on_is_no_jump(tmp_path, monkeypatch):
    monkeypatch.setattr("sfumato.media.clock.LONGEST_PAUSE_S", 0.5)
    clip, paused = clapperboard(tmp_path / "a.ts", "aac"), tmp_path / "paused.ts"
    with_clock(clip, paused, lambda kind, t: None if kind == "video" and 0.1 < t < 1.45 else 9 + t)
    *_, last = read_video(paused)
    assert last.shown.time_s == pytest.approx(1.96)
