"""Frames from a webcam or a network camera, ready for `Client.stream`. Nothing touches the disk."""

import math
import re
import sys
import threading
import time
from collections.abc import Callable, Generator, Iterator
from contextlib import AbstractContextManager
from dataclasses import dataclass
from fractions import Fraction

import av
import numpy as np
from av.container import InputContainer
from av.video.stream import VideoStream

from sfumato.clients.requests import Frame
from sfumato.media.codec import encode_image
from sfumato.media.errors import InputError
from sfumato.media.frames import Converter, Presentation, progressive
from sfumato.media.network import CertificateError, Trust
from sfumato.media.urls import TIMEOUT_S, check_url, opened_url

TICK_S = Fraction(1, 1000)
_FIRST_DELAY_S, _MAX_DELAY_S = 0.2, 5.0
_MAX_LEAP_S = 10.0
_MAX_KEYFRAME_WAIT = 600  # packets; some sources mark none
# Bare sequences of pictures. FFmpeg makes up their times, at 25 frames/s.
_UNTIMED = ("mpjpeg", "mjpeg", "h264", "hevc", "image2")
_TRUST_HINT = (
    "name its authority with --source-ca, or accept any with --source-insecure "
    "(source_ca and source_insecure in the agent's file)"
)


class CameraError(OSError):
    """A camera cannot be read. The message holds no password."""


@dataclass(frozen=True, eq=False)
class CameraFrame:
    """
    Attributes:
        recorded: The source is a finished recording, which can be made to wait.
        refreshed: This is a keyframe, or one was left out since the frame before.
    """

    image: np.ndarray
    shown: Presentation
    recorded: bool
    refreshed: bool = True


class Thinner:
    """Picks at most `fps` frames a second, evenly."""

    def __init__(self, fps: float | None) -> None:
        self._step_s, self._due_s = 1 / fps if fps else 0.0, -math.inf

    def keeps(self, time_s: float) -> bool:
        slack_s = self._step_s / 10
        if time_s < self._due_s - slack_s:
            return False
        on_time = time_s < self._due_s + self._step_s
        self._due_s = (self._due_s if on_time else time_s) + self._step_s
        return True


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
    trust: Trust | None = None,
) -> Iterator[Frame]:
    """Yields upright JPEG frames whose timestamps rise from 0, until `stop` is set.

    A camera that gives no first frame raises CameraError. One that is lost later is reported to
    `on_lost` and opened again, with back-off. A URL of a finished recording ends.
    Over TLS, the camera's certificate must be one that `trust` accepts, or else the system.
    """
    trust = trust or Trust()
    check_camera(source, trust)
    for frame in read_camera(source, trust, stop or threading.Event(), on_lost):
        jpeg = encode_image(frame.image, "jpeg", quality, wraps=frame.shown.wraps)
        yield Frame(jpeg, timestamp_s=frame.shown.time_s)


def check_camera(source: str, trust: Trust) -> None:
    """Raises CameraError if trying the camera again and again would be of no use."""
    try:
        if not _is_webcam(source):
            check_url(source, trust)
    except OSError as error:
        raise CameraError(f"cannot read {public_name(source)}: {error.strerror}") from None


def read_camera(
    source: str,
    trust: Trust,
    stop: threading.Event,
    on_lost: Callable[[CameraError], None],
    *,
    fps: float | None = None,
    patient: bool = False,
) -> Iterator[CameraFrame]:
    """Gives pixels from a camera that `check_camera` has passed, and is otherwise as `capture`.

    A `patient` reader also waits for the first frame.
    """
    clock, thinner, delay_s = _Clock(), Thinner(fps), _FIRST_DELAY_S
    while not stop.is_set():
        try:
            for frame in _read_once(source, trust, clock, thinner, stop):
                delay_s = _FIRST_DELAY_S
                yield frame
            return
        except CameraError as error:
            if not (patient or clock.started):
                raise
            on_lost(error)
        stop.wait(delay_s)
        delay_s = min(2 * delay_s, _MAX_DELAY_S)


class _Clock:
    """One rising timeline out of a camera's connections, each of which has a clock of its own."""

    def __init__(self) -> None:
        self._last_s, self._last_at, self._shift_s = -math.inf, 0.0, math.nan

    @property
    def started(self) -> bool:
        return self._last_s >= 0

    def reconnect(self) -> None:
        self._shift_s = math.nan

    def place(self, camera_s: float, may_pause: bool) -> int:
        """A frame's time on the timeline, in ticks."""
        now = time.monotonic()
        passed_s, step_s = now - self._last_at, camera_s + self._shift_s - self._last_s
        if not 0 < step_s < (math.inf if may_pause else passed_s + _MAX_LEAP_S):
            # A new connection, or a clock that was set: go by the time that really passed.
            self._shift_s = max(0.0, self._last_s + passed_s) - camera_s
        self._last_s = max(camera_s + self._shift_s, self._last_s + 1.01 * TICK_S)
        self._last_at = now
        return round(self._last_s / TICK_S)


def _is_webcam(source: str) -> bool:
    return source.isdecimal() or source.startswith(("/dev/video", "/dev/v4l/"))


def _webcam(source: str) -> tuple[str, str, dict[str, str]]:
    """FFmpeg's name for the device, its format and its options."""
    if sys.platform == "darwin":
        return source, "avfoundation", {"framerate": "30"}
    if sys.platform == "win32":
        names = [d.name for d in av.enumerate_input_devices("dshow") if "video" in d.media_types]
        return "video=" + "".join(names[int(source) :][:1]), "dshow", {}
    return f"/dev/video{source}" if source.isdecimal() else source, "v4l2", {}


def _opened(source: str, trust: Trust) -> AbstractContextManager[InputContainer]:
    if not _is_webcam(source):
        return opened_url(source, trust)
    address, kind, options = _webcam(source)
    return av.open(address, "r", kind, options, timeout=TIMEOUT_S, metadata_errors="replace")


def _read_once(
    source: str, trust: Trust, clock: _Clock, thinner: Thinner, stop: threading.Event
) -> Iterator[CameraFrame]:
    """Reads one connection. Raises, unless a recording ends or `stop` is set."""
    cause = "the stream ended"
    clock.reconnect()
    try:
        with _opened(source, trust) as container:
            frames = progressive(_decoded(container, stop))
            finished = yield from _frames(container, frames, clock, thinner)
        if finished or stop.is_set():
            return
    except av.error.ExitError:
        cause = "it does not answer"
    except CertificateError as error:
        cause = f"{error.strerror}; {_TRUST_HINT}"
    except (av.FFmpegError, OSError) as error:
        # FFmpeg's own error repeats the whole URL, so only its cause is kept.
        cause = str(error.strerror)
    except InputError as error:
        cause = str(error)
    what = f"open webcam {source}" if _is_webcam(source) else f"read {public_name(source)}"
    raise CameraError(f"cannot {what}: {cause}")


def _frames(
    container: InputContainer, frames: Iterator[av.VideoFrame], clock: _Clock, thinner: Thinner
) -> Generator[CameraFrame, None, bool]:
    """Returns whether they were a finished recording."""
    stream, kind, recorded = _video(container), container.format.name, False
    converter, recorded_frames = Converter(stream), _recorded_frames(container, stream)
    timed = not (kind in _UNTIMED or kind.endswith("_pipe"))
    tick_s, rate = stream.time_base or TICK_S, stream.guessed_rate or Fraction(30)
    refreshed = False
    for index, frame in enumerate(frames):
        recorded, refreshed = index < recorded_frames, refreshed or frame.key_frame
        camera_s = (
            float(frame.pts * tick_s) if timed and frame.pts is not None else time.monotonic()
        )
        start = clock.place(camera_s, recorded and not kind.startswith("mpeg"))
        if thinner.keeps(float(start * TICK_S)):
            duration = max(1, round(1 / (rate * TICK_S)))
            image, shown = converter.convert(frame, start, duration, TICK_S, rate)
            yield CameraFrame(image, shown, recorded, refreshed)
            refreshed = False
    return recorded


def _recorded_frames(container: InputContainer, stream: VideoStream) -> float:
    """How many frames are known to exist already. A live source states no length."""
    if container.format.name.startswith("mov") and (container.size or 0) <= 0:
        # A live MP4 states the length of its first fragment, and lists no more frames than those.
        return stream.frames
    return math.inf if container.duration else 0


def _video(container: InputContainer) -> VideoStream:
    stream = container.streams.best("video")
    if not isinstance(stream, VideoStream) or stream.codec_context is None:
        raise InputError("it sends no video that can be decoded")
    return stream


def _decoded(container: InputContainer, stop: threading.Event) -> Iterator[av.VideoFrame]:
    """Waits for a keyframe at the start and after damage, since pictures are smeared until then."""
    stream, wait = _video(container), _MAX_KEYFRAME_WAIT
    for packet in container.demux(stream):
        if stop.is_set():
            return
        wait = _MAX_KEYFRAME_WAIT if packet.is_corrupt else 0 if packet.is_keyframe else wait - 1
        if wait <= 0 or not packet.size:
            try:
                yield from stream.decode(packet)
            except av.InvalidDataError:
                wait = _MAX_KEYFRAME_WAIT
