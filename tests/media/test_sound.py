from fractions import Fraction

import av
import numpy as np
import pytest

from sfumato.media.video import VideoWriter, read_video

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


def beep_after_flash_s(path):
    with av.open(str(path)) as container:
        flash_s = next(f.time for f in container.decode(video=0) if f.to_ndarray().max() > 200)
    with av.open(str(path)) as container:
        for sound in container.decode(audio=0):
            samples = np.abs(sound.to_ndarray()[0] / (32768 if "s16" in sound.format.name else 1))
            if samples.max() > 0.3:
                return sound.time + np.argmax(samples > 0.3) / RATE - flash_s


@pytest.mark.parametrize(
    ("name", "codec", "suffix", "written"),
    [
        ("a.mp4", "aac", ".mp4", "aac"),
        ("a.mkv", "libopus", ".mkv", "opus"),
        ("a.ts", "ac3", ".mp4", "ac3"),
        ("a.avi", "pcm_mulaw", ".mp4", "aac"),
    ],
)
def test_sound_is_kept_in_step_and_without_tags(tmp_path, name, codec, suffix, written):
    source, target = clapperboard(tmp_path / name, codec), tmp_path / f"out{suffix}"
    with VideoWriter(target, sound_from=source) as writer:
        for frame in read_video(source):
            writer.write(frame.image, frame.shown)
    assert beep_after_flash_s(target) == pytest.approx(beep_after_flash_s(source), abs=0.01)
    assert b"Secret" not in target.read_bytes()
    with av.open(str(target)) as container:
        assert container.streams.audio[0].codec_context.codec.canonical_name == written
