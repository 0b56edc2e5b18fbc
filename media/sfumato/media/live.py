"""H.264 that can be played while it is written: to a server, a playlist, a pipe or a file."""

import errno
import os
from pathlib import Path
from typing import ClassVar

import av
import numpy as np
from av.container import OutputContainer
from av.video.frame import PictureType
from av.video.stream import VideoStream

from sfumato.media.frames import Presentation
from sfumato.media.network import Trust
from sfumato.media.publisher import FORMAT, Publisher
from sfumato.media.video import VideoWriter

STANDARD_OUTPUT = "-"
_KEYFRAME_EVERY_S = 2.0
_PLAYLIST_SEGMENTS = 30
_AT_ONCE = {"fflags": "+bitexact", "flush_packets": "1"}


class LiveWriter(VideoWriter):
    """Encodes each frame at once, on one thread, with a keyframe every two seconds.

    Args:
        target: A URL that `Publisher` takes, "-" for MPEG-TS on standard output, an .m3u8
            playlist, or an .mkv file, which then plays up to about a second before any crash.
            A URL is reached in the background, so a fault shows at a later `write` or at `close`.
        endless: A playlist carries on from an earlier one, and keeps only its last minute.
        trust: The certificates to accept from a server.
    """

    # The fastest preset, with the three cheap tools that do most for size put back.
    _x264: ClassVar[dict[str, str]] = {
        "preset": "ultrafast",
        "x264-params": "cabac=1:deblock=1:8x8dct=1",
        "tune": "zerolatency",
        "crf": "24",
        "forced-idr": "1",
    }

    def __init__(self, target: str, *, endless: bool = True, trust: Trust | None = None) -> None:
        self._publisher = Publisher(target, trust or Trust()) if "://" in target else None
        if self._publisher:
            self._start(av.open(self._publisher, "w", FORMAT, container_options=dict(_AT_ONCE)))
        else:
            self._start(_open(target, endless))
        self._next_keyframe_s = 0.0

    def close(self) -> None:
        try:
            super().close()
        finally:
            if self._publisher:
                self._publisher.close()

    def _add_stream(self, image_rgb: np.ndarray, shown: Presentation) -> VideoStream:
        stream = super()._add_stream(image_rgb, shown)
        stream.codec_context.thread_count = 1
        return stream

    def _encode(self, stream: VideoStream, frame: av.VideoFrame | None) -> None:
        if frame is not None and frame.time >= self._next_keyframe_s:
            frame.pict_type = PictureType.I
            self._next_keyframe_s = (frame.time // _KEYFRAME_EVERY_S + 1) * _KEYFRAME_EVERY_S
        super()._encode(stream, frame)
        if self._publisher and frame is not None:
            self._publisher.check()


def _open(target: str, endless: bool) -> OutputContainer:
    options = dict(_AT_ONCE)
    if target == STANDARD_OUTPUT:
        return av.open("pipe:1", "w", "mpegts", container_options=options)
    path = Path(target).absolute()
    path.parent.mkdir(parents=True, exist_ok=True)
    if not os.access(path.parent, os.W_OK):
        raise PermissionError(errno.EACCES, os.strerror(errno.EACCES), str(path.parent))
    if path.suffix.lower() != ".m3u8":
        return av.open(str(path), "w", container_options=options | {"cluster_time_limit": "500"})
    options |= {
        "hls_time": f"{_KEYFRAME_EVERY_S:g}",
        "hls_segment_filename": f"{path.with_suffix('')}-%d.ts",
        "hls_list_size": str(_PLAYLIST_SEGMENTS if endless else 0),
        "hls_flags": "independent_segments+temp_file" + "+delete_segments+append_list" * endless,
    }
    return av.open(str(path), "w", "hls", container_options=options)
