"""H.264 that can be played while it is written: to a server, a playlist, a pipe or a file."""

import errno
import os
import shutil
import subprocess
from contextlib import suppress
from pathlib import Path
from typing import ClassVar

import av
import numpy as np
from av.codec.context import Flags
from av.container import OutputContainer
from av.video.frame import PictureType
from av.video.stream import VideoStream

from sfumato.media.frames import Presentation
from sfumato.media.video import VideoWriter

STANDARD_OUTPUT = "-"
URL_FORMATS = {"rtsp": "rtsp", "rtsps": "rtsp", "rtmp": "flv", "rtmps": "flv", "srt": "mpegts"}
TIMEOUT_S = 5
_TIMEOUT_US = str(TIMEOUT_S * 10**6)
_KEYFRAME_EVERY_S = 2.0
_PLAYLIST_SEGMENTS = 30


class LiveWriter(VideoWriter):
    """Encodes each frame at once, on one thread, with a keyframe every two seconds.

    Args:
        target: A URL of a scheme in `URL_FORMATS`, "-" for MPEG-TS on standard output, an .m3u8
            playlist, or an .mkv file, which then plays up to about a second before any crash.
            A URL is reached in the background, so a fault shows at a later `write` or at `close`.
        endless: A playlist carries on from an earlier one, and keeps only its last minute.
    """

    # The fastest preset, with the three cheap tools that do most for size put back.
    _x264: ClassVar[dict[str, str]] = {
        "preset": "ultrafast",
        "x264-params": "cabac=1:deblock=1:8x8dct=1",
        "tune": "zerolatency",
        "crf": "24",
        "forced-idr": "1",
    }

    def __init__(self, target: str, *, endless: bool = True) -> None:
        scheme, is_url, _ = target.partition("://")
        self._is_url = bool(is_url)
        self._relay = _SrtRelay(target) if is_url and scheme == "srt" else None
        if self._relay:
            self._start(_publish(self._relay.pipe, "mpegts"))
        else:
            self._start(_publish(target, URL_FORMATS[scheme]) if is_url else _open(target, endless))
        self._next_keyframe_s = 0.0

    def close(self) -> None:
        try:
            super().close()
        finally:
            if self._relay:
                self._relay.close()

    def _add_stream(self, image_rgb: np.ndarray, shown: Presentation) -> VideoStream:
        stream = super()._add_stream(image_rgb, shown)
        codec = stream.codec_context
        codec.thread_count = 1
        if self._is_url and not self._relay:
            codec.flags |= Flags.global_header
        return stream

    def _encode(self, stream: VideoStream, frame: av.VideoFrame | None) -> None:
        if frame is not None and frame.time >= self._next_keyframe_s:
            frame.pict_type = PictureType.I
            self._next_keyframe_s = (frame.time // _KEYFRAME_EVERY_S + 1) * _KEYFRAME_EVERY_S
        super()._encode(stream, frame)


class _SrtRelay:
    """PyAV's wheels are built without SRT, so the ffmpeg program passes the packets on."""

    def __init__(self, url: str) -> None:
        if not shutil.which("ffmpeg"):
            raise OSError(errno.ENOENT, "SRT needs the ffmpeg program, which is not on the PATH")
        reading = ["-f", "mpegts", "-analyzeduration", "1", "-fpsprobesize", "0", "-i", "pipe:0"]
        writing = [
            "-c",
            "copy",
            "-f",
            "mpegts",
            "-flush_packets",
            "1",
            "-timeout",
            _TIMEOUT_US,
            url,
        ]
        # Its messages would repeat the URL. In a session of its own, Ctrl-C does not cut it short.
        self._process = subprocess.Popen(
            ["ffmpeg", *reading, *writing],
            stdin=subprocess.PIPE,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            start_new_session=True,
        )
        assert self._process.stdin
        self.pipe = f"pipe:{self._process.stdin.fileno()}"

    def close(self) -> None:
        with suppress(subprocess.TimeoutExpired):
            self._process.communicate(timeout=TIMEOUT_S)
        self._process.kill()
        if self._process.wait():
            raise OSError(errno.EIO, "ffmpeg could not send to it")


def _publish(address: str, kind: str) -> OutputContainer:
    """PyAV holds the GIL while it connects, which would stop every other camera. FFmpeg's "fifo"
    connects and sends on a thread of its own."""
    link = {
        "rtsp": f":timeout={_TIMEOUT_US}:rtsp_transport=tcp",
        "flv": f":rw_timeout={_TIMEOUT_US}",
    }
    options = {
        "fifo_format": kind,
        "format_opts": "flush_packets=1:fflags=+bitexact" + link.get(kind, ""),
        "queue_size": "1000",
        "drop_pkts_on_overflow": "1",
        "restart_with_keyframe": "1",
    }
    return av.open(address, "w", "fifo", container_options=options)


def _open(target: str, endless: bool) -> OutputContainer:
    options = {"fflags": "+bitexact", "flush_packets": "1"}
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
