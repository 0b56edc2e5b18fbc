"""Frames from a webcam or a network camera, ready for `Client.stream`. Nothing touches the disk."""

import math
import re
import threading
import time
from collections.abc import Callable, Iterator

import av
import cv2
import numpy as np

from sfumato.clients.requests import Frame
from sfumato.media.jpeg import encode_jpeg

_TIMEOUT_S = 10.0
_FIRST_DELAY_S, _MAX_DELAY_S = 0.2, 5.0
# Over UDP a lost packet smears the picture, and the detector can miss a smeared face.
_FFMPEG_OPTIONS = {"rtsp_transport": "tcp", "analyzeduration": "500000"}


class CameraError(OSError):
    """A camera cannot be read. The message holds no password."""


def is_camera(source: str) -> bool:
    """Whether `source` is a webcam's number, a video device or a URL."""
    return _is_webcam(source) or bool(re.match(r"\w+://", source))


def public_name(source: str) -> str:
    """A URL's scheme and host only: cameras take passwords before the host, and in the path."""
    scheme, separator, rest = source.partition("://")
    if not separator:
        return source
    authority, *after = re.split("[/?#]", rest)
    # A later "@" may end a password that holds a "/", and then the host is not known.
    return f"{scheme}://{'...' if '@' in ''.join(after) else authority.rpartition('@')[2]}"


def capture(
    source: str,
    *,
    quality: int = 90,
    stop: threading.Event | None = None,
    on_lost: Callable[[CameraError], None] = lambda error: None,
) -> Iterator[Frame]:
    """Yields JPEG frames whose timestamps rise from 0, until `stop` is set.

    A camera that gives no first frame raises CameraError. One that is lost later is reported to
    `on_lost` and opened again, with back-off. A URL of a finished recording ends.
    """
    stop = stop or threading.Event()
    read = _webcam_frames if _is_webcam(source) else _url_frames
    origin, last_s, delay_s = None, -math.inf, _FIRST_DELAY_S
    while not stop.is_set():
        shift_s = math.nan
        try:
            for time_s, image_rgb in read(source):
                origin = origin or time.monotonic()
                if not time_s + shift_s > last_s:
                    # A new connection, or a clock that went back: carry on from the real time.
                    elapsed_s = time.monotonic() - origin if last_s >= 0 else 0.0
                    shift_s = max(elapsed_s, last_s + 0.001) - time_s
                last_s, delay_s = time_s + shift_s, _FIRST_DELAY_S
                yield Frame(encode_jpeg(image_rgb, quality), timestamp_s=last_s)
                if stop.is_set():
                    break
            return
        except CameraError as error:
            if origin is None:
                raise
            on_lost(error)
        stop.wait(delay_s)
        delay_s = min(2 * delay_s, _MAX_DELAY_S)


def _is_webcam(source: str) -> bool:
    return source.isdecimal() or source.startswith(("/dev/video", "/dev/v4l/"))


def _webcam_frames(source: str) -> Iterator[tuple[float, np.ndarray]]:
    device = cv2.VideoCapture(int(source)) if source.isdecimal() else cv2.VideoCapture(source)
    try:
        if not device.isOpened():
            raise CameraError(f"cannot open webcam {source}: it is absent, in use or not allowed")
        while (read := device.read())[0]:
            yield time.monotonic(), cv2.cvtColor(read[1], cv2.COLOR_BGR2RGB)
        raise CameraError(f"webcam {source} gives no frames")
    finally:
        device.release()


def _url_frames(url: str) -> Iterator[tuple[float, np.ndarray]]:
    cause = "the stream ended"
    try:
        with av.open(
            url, "r", options=_FFMPEG_OPTIONS, timeout=_TIMEOUT_S, metadata_errors="replace"
        ) as container:
            if not container.streams.video:
                raise CameraError(f"{public_name(url)} sends no video")
            reformatter = av.video.reformatter.VideoReformatter()
            for frame in container.decode(video=0):
                time_s = time.monotonic() if frame.pts is None else frame.time
                yield time_s, reformatter.reformat(frame, format="rgb24", threads=1).to_ndarray()
            if container.duration:
                return
    except av.FFmpegError as error:
        # FFmpeg's own error repeats the whole URL, so only its cause is kept.
        cause = (
            "it does not answer" if isinstance(error, av.error.ExitError) else str(error.strerror)
        )
    raise CameraError(f"cannot read {public_name(url)}: {cause}")
