"""Videos and animations to upright frames with exact times, and frames back to H.264."""

from collections.abc import Callable, Iterator
from contextlib import ExitStack
from dataclasses import dataclass
from fractions import Fraction
from pathlib import Path
from typing import ClassVar, Self

import av
import numpy as np
from av.container import InputContainer, OutputContainer
from av.stream import Disposition
from av.video.reformatter import ColorRange, Colorspace, VideoReformatter
from av.video.stream import VideoStream
from PIL import Image, ImageSequence

from sfumato.media import hdr, projection
from sfumato.media.codec import check_size, damage_reported, open_image, upright_pixels
from sfumato.media.containers import open_file
from sfumato.media.damage import checked_frames
from sfumato.media.errors import InputError
from sfumato.media.frames import HD_LINES, Converter, Presentation, SizeWatch, progressive
from sfumato.media.sound import Sound

VIDEO_SUFFIXES = frozenset(
    f".{name}"
    for group in (
        "mp4 m4v mov 3gp mkv webm avi mts m2ts ts mpg mpeg wmv flv ogv mxf",
        "h264 264 h265 265 hevc y4m",
    )
    for name in group.split()
)
WRITTEN_SUFFIXES = (".mp4", ".mkv", ".mov")
_ANIMATIONS = ("GIF", "WEBP", "PNG", "AVIF")
_BT709, _BT601, _BT2020 = 1, 6, 9  # FFmpeg's colour tags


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


def read_video(path: Path, warn: Callable[[str], None] = lambda text: None) -> Iterator[VideoFrame]:
    """Yields every frame, with rising times. Raises InputError at a fault, or after the last frame.

    `warn` is told about anything that was left out, or that may be missing from the file.
    """
    if path.suffix.lower() not in VIDEO_SUFFIXES:
        yield from _read_animation(path)
        return
    count = 0
    try:
        with open_file(path) as container:
            for frame in _read_frames(container, warn):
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


def _read_frames(container: InputContainer, warn: Callable[[str], None]) -> Iterator[VideoFrame]:
    stream = container.streams.best("video")
    if not isinstance(stream, VideoStream):
        raise InputError("the file has no video track")
    if stream.codec_context is None or stream.time_base is None:
        raise InputError("the video's codec is not one that FFmpeg can decode")
    check_size(stream.width, stream.height)
    if others := [
        str(other.index)
        for other in container.streams.video
        if other is not stream and not other.disposition & Disposition.attached_pic
    ]:
        warn(f"only video stream {stream.index} was read; left out: stream {', '.join(others)}")
    tick_s, rate = stream.time_base, stream.guessed_rate or Fraction(25)
    length_s = (container.duration or 0) / av.time_base
    converter, sizes, shift, last = Converter(stream), SizeWatch(warn), 0, None
    for frame in progressive(checked_frames(container, stream, warn)):
        follows = last.start + last.duration if last else 0
        start = follows if frame.pts is None else frame.pts + shift
        if start <= (last.start if last else -1):
            # The clock stood still or began again, as where recordings were joined.
            shift, start = shift + follows - start, follows
        duration = frame.duration or max(1, round(1 / (rate * tick_s)))
        pixels, last = converter.convert(frame, start, duration, tick_s, rate)
        sizes.see(pixels, last)
        yield VideoFrame(pixels, last, min(1, last.time_s / length_s) if length_s else 0)


class VideoWriter:
    """Writes 4:2:0 H.264 to the container that the path's suffix names.

    The size is the first frame's, padded to be even. Others are fitted into it, with black bars.
    No tag is written, but for the projection of a 360° MP4. The file is complete once it is closed.

    Args:
        sound_from: The video file that the frames came from, if its sound is to be kept.
    """

    # With a fixed quantiser and these two off, x264 does not analyse each frame a second time.
    _x264: ClassVar[dict[str, str]] = {
        "preset": "superfast",
        "qp": "22",
        "x264-params": "scenecut=0:weightp=0",
    }

    def __init__(self, path: Path, sound_from: Path | None = None) -> None:
        options = {"fflags": "+bitexact"}
        self._start(av.open(str(path.absolute()), "w", container_options=options), sound_from)

    def _start(self, container: OutputContainer, sound_from: Path | None = None) -> None:
        self._container, self._sound_from = container, sound_from
        self._stream: VideoStream | None = None
        self._sound: Sound | None = None
        self._reformatter = VideoReformatter()
        self._durations: dict[int | None, int] = {}
        self._shape: tuple[int, ...] = ()
        self._tag_as_360 = False

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        with ExitStack() as stack:
            stack.callback(self._container.close)
            if self._sound:
                stack.callback(self._sound.close)
            if self._stream:
                self._encode(self._stream, None)
        if self._tag_as_360:
            self._tag_as_360 = False
            projection.tag_mp4(Path(self._container.name))

    def write(self, image_rgb: np.ndarray, shown: Presentation) -> None:
        if (stream := self._stream) is None:
            self._shape = image_rgb.shape
            self._tag_as_360 = shown.wraps and self._container.format.name in ("mp4", "mov")
            stream = self._stream = self._add_stream(image_rgb, shown)
            self._sound = Sound(self._sound_from, self._container) if self._sound_from else None
        image_rgb = _fitted(image_rgb, *self._shape[:2])
        layout = "rgb48le" if shown.peak_nits else "rgb24"
        if shown.peak_nits:
            image_rgb = hdr.from_standard(image_rgb, shown.transfer, shown.peak_nits)
        matrix = stream.codec_context.colorspace
        frame = self._reformatter.reformat(
            av.VideoFrame.from_numpy_buffer(np.ascontiguousarray(image_rgb), layout),
            format=stream.pix_fmt,
            dst_colorspace=Colorspace.ITU601 if matrix == _BT601 else matrix,
            dst_color_range=ColorRange.MPEG,
            threads=1,
        )
        frame.pts, frame.time_base = shown.start, shown.tick_s
        self._durations[shown.start] = shown.duration
        self._encode(stream, frame)

    def _add_stream(self, image_rgb: np.ndarray, shown: Presentation) -> VideoStream:
        # Without B-frames packets leave in the order shown, so each keeps its own duration.
        settings = {"bf": "0", **self._x264}
        stream = self._container.add_stream("libx264", shown.rate, settings)
        # Every player knows 4:2:0, but it cannot hold an odd width or height.
        stream.height, stream.width = (side + side % 2 for side in image_rgb.shape[:2])
        stream.pix_fmt = "yuv420p10le" if shown.peak_nits else "yuv420p"
        codec = stream.codec_context
        stream.time_base = codec.time_base = shown.tick_s
        codec.sample_aspect_ratio = Fraction(1)
        # The matrix that a player would assume, in case it ignores the tag.
        matrix = _BT709 if stream.height >= HD_LINES else _BT601
        codec.colorspace, codec.color_range = (
            _BT2020 if shown.peak_nits else matrix,
            ColorRange.MPEG,
        )
        codec.color_primaries, codec.color_trc = shown.primaries, shown.transfer
        codec.thread_type = "FRAME"
        return stream

    def _encode(self, stream: VideoStream, frame: av.VideoFrame | None) -> None:
        for packet in stream.encode(frame):
            packet.duration = self._durations.pop(packet.pts)
            if self._sound:
                self._sound.copy_until(float((packet.pts or 0) * (packet.time_base or 0)))
            self._container.mux(packet)


def _fitted(image: np.ndarray, height: int, width: int) -> np.ndarray:
    """The image in its own shape within this size. An odd side gets its last line twice."""
    if image.shape[:2] != (height, width):
        scale = min(height / image.shape[0], width / image.shape[1])
        rows, columns = (max(1, round(side * scale)) for side in image.shape[:2])
        boxed = Image.new("RGB", (width, height))
        corner = (width - columns) // 2, (height - rows) // 2
        boxed.paste(Image.fromarray(image).resize((columns, rows)), corner)
        image = np.asarray(boxed)
    if height % 2 or width % 2:
        image = np.pad(image, [(0, height % 2), (0, width % 2), (0, 0)], "edge")
    return image
