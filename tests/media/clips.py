"""Small video files, written and read with PyAV alone."""

from fractions import Fraction

import av
import numpy as np


def write_clip(path, images, times_ms=None, *, turn=0, mirror=False, extras=False):
    """With `extras`, the clip also has sound and a location tag."""
    times_ms = times_ms or range(0, 80 * len(images), 80)
    with av.open(str(path), "w") as container:
        video = container.add_stream("libx264", Fraction(25, 2), {"preset": "veryfast"})
        video.height, video.width = images[0].shape[:2]
        video.time_base = video.codec_context.time_base = Fraction(1, 1000)
        if turn or mirror:
            video.set_display_rotation(turn, hflip=mirror)
        if extras:
            container.metadata["title"] = "10 Secret Street"
            audio = container.add_stream("aac", 8000, layout="mono")
            sound = av.AudioFrame.from_ndarray(np.zeros((1, 16000), np.float32), "fltp", "mono")
            sound.sample_rate, sound.pts = 8000, 0
            container.mux(audio.encode(sound) + audio.encode(None))
        for image, time_ms in zip(images, times_ms, strict=True):
            frame = av.VideoFrame.from_ndarray(np.ascontiguousarray(image), "rgb24")
            frame.pts, frame.time_base = time_ms, Fraction(1, 1000)
            container.mux(video.encode(frame))
        container.mux(video.encode(None))
    return path


def encode(
    path, codec, images, *, layout="yuv420p", source="rgb24", options=None, settings=None, **context
):
    """A clip at 25 frames/s in any codec. `context` sets fields of the encoder."""
    with av.open(str(path), "w", container_options=options or {}) as container:
        video = container.add_stream(codec, 25, settings)
        first = av.VideoFrame.from_ndarray(images[0], source)
        video.height, video.width, video.pix_fmt = first.height, first.width, layout
        for name, value in context.items():
            setattr(video.codec_context, name, value)
        for image in images:
            container.mux(video.encode(av.VideoFrame.from_ndarray(image, source)))
        container.mux(video.encode(None))
    return path


def places(path):
    """Where each packet starts in the file."""
    with av.open(str(path)) as container:
        return [packet.pos for packet in container.demux() if packet.size]


def timeline(path):
    """Each frame's time and the file's length, in seconds."""
    with av.open(str(path)) as container:
        times = [frame.pts * frame.time_base for frame in container.decode(video=0)]
        return times, container.duration / av.time_base
