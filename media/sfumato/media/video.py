"""Videos and animations to upright frames with exact times, and frames back to H.264."""

from collections.abc import Iterator
from contextlib import closing
from dataclasses import dataclass
from fractions import Fraction
from pathlib import Path
from typing import Self

import av
import numpy as np
from av.container import InputContainer
from av.video.reformatter import ColorRange, Colorspace, VideoReformatter
from av.video.stream import VideoStream
from PIL import Image, ImageSequence

from sfumato.media.codec import check_size, damage_reported, open_image, upright_pixels
from sfumato.media.errors import InputError

VIDEO_SUFFIXES = frozenset(
    f".{name}"
    for group in ("mp4 m4v mov 3gp mkv webm avi", "mts m2ts ts mpg mpeg wmv flv ogv mxf h264 y4m")
    for name in group.split()
)
WRITTEN_SUFFIXES = (".mp4", ".mkv", ".mov")
# FFmpeg would also open playlists, which name other files, and would draw text files as video.
_CONTAINERS = "mov,matroska,avi,mpegts,mpeg,mpegvideo,asf,flv,ogg,mxf,h264,hevc,yuv4mpegpipe"
_ANIMATIONS = ("GIF", "WEBP", "PNG", "AVIF")
_UNSPECIFIED, _BT601 = 2, 6  # FFmpeg's colour tags


@dataclass(frozen=True)
class Presentation:
    """When and how a frame is shown: all that passes from an input video to its output.

    Attributes:
        start, duration: In ticks of `tick_s` seconds.
        rate: The frames per second that the file states; real times may differ.
        pixel_aspect: A pixel's width over its height.
        primaries, transfer: FFmpeg's colour tags, without which HDR footage looks washed out.
    """

    start: int
    duration: int
    tick_s: Fraction
    rate: Fraction
    pixel_aspect: Fraction = Fraction(1)
    primaries: int = _UNSPECIFIED
    transfer: int = _UNSPECIFIED

    @property
    def time_s(self) -> float:
        return float(self.start * self.tick_s)


@dataclass(frozen=True, eq=False)
class VideoFrame:
    """`image` is H x W x 3 uint8 RGB, upright. `progress` is the share of the file read so far."""

    image: np.ndarray
    shown: Presentation
    progress: float


def is_video(path: Path) -> bool:
    """Whether the file is a video or an animation. Raises InputError if it is no image either."""
    if path.suffix.lower() in VIDEO_SUFFIXES:
        return True
    with open_image(path) as image, damage_reported(image):
        return image.format in _ANIMATIONS and getattr(image, "is_animated", False)


def read_video(path: Path) -> Iterator[VideoFrame]:
    """Yields every frame, with rising times. Raises InputError on reaching a fault."""
    if path.suffix.lower() not in VIDEO_SUFFIXES:
        yield from _read_animation(path)
        return
    count = 0
    try:
        # An absolute path, because FFmpeg reads "12:30.mp4" as a protocol's name.
        with av.open(
            str(path.absolute()),
            "r",
            container_options={"format_whitelist": _CONTAINERS},
            metadata_errors="replace",
        ) as container:
            for frame in _read_frames(container):
                yield frame
                count += 1
    except (FileNotFoundError, PermissionError):
        raise
    except av.FFmpegError as error:
        what = f"the video is damaged after {count} frames" if count else "not a readable video"
        raise InputError(f"{what}: {error.strerror}") from error
    if not count:
        raise InputError("the video has no frames")


def _read_animation(path: Path) -> Iterator[VideoFrame]:
    with open_image(path) as image, damage_reported(image):
        start_ms, count = 0, getattr(image, "n_frames", 1)
        page: Image.Image
        for index, page in enumerate(ImageSequence.Iterator(image), 1):
            pixels = upright_pixels(page.copy())
            # Browsers show a frame with a delay of 10 ms or less for 100 ms, and files rely on it.
            delay_ms = round(page.info.get("duration", 0))
            delay_ms = delay_ms if delay_ms > 10 else 100
            shown = Presentation(start_ms, delay_ms, Fraction(1, 1000), Fraction(1000, delay_ms))
            yield VideoFrame(pixels, shown, index / count)
            start_ms += delay_ms


def _read_frames(container: InputContainer) -> Iterator[VideoFrame]:
    stream = container.streams.best("video")
    if not isinstance(stream, VideoStream):
        raise InputError("the file has no video track")
    if stream.codec_context is None or stream.time_base is None:
        raise InputError("the video's codec is not one that FFmpeg can decode")
    check_size(stream.width, stream.height)
    stream.thread_type = "AUTO"
    tick_s, aspect = stream.time_base, stream.sample_aspect_ratio or Fraction(1)
    rate = stream.guessed_rate or Fraction(25)
    length_s = (container.duration or 0) / av.time_base
    # A broadcast stream's clock starts anywhere; kept, it would be hours of nothing.
    shift = -(stream.start_time or 0) if container.format.name.startswith("mpeg") else 0
    reformatter, last = VideoReformatter(), None
    for frame in _decode(container, stream, length_s):
        follows = last.start + last.duration if last else 0
        start = follows if frame.pts is None else frame.pts + shift
        if start <= (last.start if last else -1):
            # The clock stood still or began again, as where recordings were joined.
            shift, start = shift + follows - start, follows
        pixels = reformatter.reformat(frame, format="rgb24", threads=1).to_ndarray()
        pixels, sideways = _upright(pixels, frame)
        last = Presentation(
            start,
            frame.duration or max(1, round(1 / (rate * tick_s))),
            tick_s,
            rate,
            1 / aspect if sideways else aspect,
            frame.color_primaries,
            frame.color_trc,
        )
        yield VideoFrame(pixels, last, min(1, last.time_s / length_s) if length_s else 0)


def _decode(
    container: InputContainer, stream: VideoStream, length_s: float
) -> Iterator[av.VideoFrame]:
    """FFmpeg takes a file that was cut short for a whole one, so check the stated length."""
    end_s, slack_s = 0.0, 0.5
    for packet in container.demux():
        if packet.pts is not None and packet.time_base:
            reached_s = float((packet.pts + (packet.duration or 0)) * packet.time_base)
            end_s, slack_s = max(end_s, reached_s), max(slack_s, reached_s - end_s)
        if packet.stream is stream:
            yield from stream.decode(packet)
    if container.format.name.startswith(("matroska", "mov")) and end_s + slack_s < length_s:
        raise InputError(f"the video is cut short: it ends at {end_s:.1f} s of {length_s:.1f} s")


def _upright(pixels: np.ndarray, frame: av.VideoFrame) -> tuple[np.ndarray, bool]:
    """Applies the turn and mirroring that a phone recorded. Also says whether axes swapped."""
    sideways = False
    if (matrix := frame.side_data.get("DISPLAYMATRIX")) is not None:
        # A pixel at (x, y) is shown at (a x + c y, b x + d y).
        a, b, _, c, d = np.frombuffer(bytes(matrix), np.int32)[:5].tolist()
        if sideways := abs(b) > abs(a):
            pixels, a, d = pixels.swapaxes(0, 1), c, b
        pixels = pixels[:: -1 if d < 0 else 1, :: -1 if a < 0 else 1]
    return np.ascontiguousarray(pixels), sideways


class VideoWriter:
    """Writes H.264 to the container that the path's suffix names, with no sound and no tags.

    Frames take the size of the first. The file is complete once the `with` block has ended.
    """

    def __init__(self, path: Path) -> None:
        self._container = av.open(
            str(path.absolute()), "w", container_options={"fflags": "+bitexact"}
        )
        self._stream: VideoStream | None = None
        self._reformatter = VideoReformatter()
        self._durations: dict[int | None, int] = {}

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        with closing(self._container):
            if self._stream:
                self._encode(self._stream, None)

    def write(self, image_rgb: np.ndarray, shown: Presentation) -> None:
        stream = self._stream = self._stream or self._add_stream(image_rgb, shown)
        frame = self._reformatter.reformat(
            av.VideoFrame.from_numpy_buffer(np.ascontiguousarray(image_rgb), "rgb24"),
            stream.width,
            stream.height,
            stream.pix_fmt,
            dst_colorspace=Colorspace.ITU601,
            dst_color_range=ColorRange.MPEG,
            threads=1,
        )
        frame.pts, frame.time_base = shown.start, shown.tick_s
        self._durations[shown.start] = shown.duration
        self._encode(stream, frame)

    def _add_stream(self, image_rgb: np.ndarray, shown: Presentation) -> VideoStream:
        # Without B-frames packets leave in the order shown, so each keeps its own duration.
        settings = {"preset": "superfast", "crf": "20", "bf": "0"}
        stream = self._container.add_stream("libx264", shown.rate, settings)
        stream.height, stream.width = image_rgb.shape[:2]
        # Every player knows 4:2:0, but it cannot hold an odd width or height.
        stream.pix_fmt = "yuv444p" if stream.width % 2 or stream.height % 2 else "yuv420p"
        codec = stream.codec_context
        stream.time_base = codec.time_base = shown.tick_s
        codec.sample_aspect_ratio = shown.pixel_aspect
        codec.colorspace, codec.color_range = _BT601, ColorRange.MPEG
        codec.color_primaries, codec.color_trc = shown.primaries, shown.transfer
        codec.thread_type = "FRAME"
        return stream

    def _encode(self, stream: VideoStream, frame: av.VideoFrame | None) -> None:
        for packet in stream.encode(frame):
            packet.duration = self._durations.pop(packet.pts)
            self._container.mux(packet)
