"""FFmpeg's decoded frames to the RGB that a player would show, for files and cameras alike."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from fractions import Fraction

import av
import av.filter
import numpy as np
from av.video.reformatter import Colorspace, VideoReformatter
from av.video.stream import VideoStream

from sfumato.media import hdr
from sfumato.media.codec import check_size

_UNSPECIFIED = 2  # FFmpeg's colour tag
_EQUIRECTANGULAR = bytes(4)  # how FFmpeg's spherical tag begins
HD_LINES = 720
"""From this height up, players take video with no colour tags for BT.709."""


@dataclass(frozen=True)
class Presentation:
    """When and how a frame is shown: all that passes from an input video to its output.

    Attributes:
        start, duration: In ticks of `tick_s` seconds.
        rate: The frames per second that the file states; real times may differ.
        primaries, transfer: FFmpeg's colour tags, without which HDR footage looks washed out.
        peak_nits: In HDR footage, the light that 255 stands for. Otherwise 0.
        wraps: The video is tagged as equirectangular, so its left and right edges meet.
    """

    start: int
    duration: int
    tick_s: Fraction
    rate: Fraction
    primaries: int = _UNSPECIFIED
    transfer: int = _UNSPECIFIED
    peak_nits: float = 0.0
    wraps: bool = False

    @property
    def time_s(self) -> float:
        return float(self.start * self.tick_s)


class Converter:
    """Converts the frames of one stream."""

    def __init__(self, stream: VideoStream) -> None:
        self._codec, aspect = stream.codec_context, stream.sample_aspect_ratio
        # The container's word overrides the codec's, which may change from frame to frame.
        self._aspect = aspect if aspect != self._codec.sample_aspect_ratio else None
        # A webcam sends BT.601 at any size.
        self._may_be_hd = "v4l2" not in stream.container.format.name
        self._reformatter = VideoReformatter()
        self._matrix: list[int] | None = None
        self._wraps = False
        self._peak_nits = 0.0

    def convert(
        self, frame: av.VideoFrame, start: int, duration: int, tick_s: Fraction, rate: Fraction
    ) -> tuple[np.ndarray, Presentation]:
        """H x W x 3 uint8 RGB as a player shows it: stretched, turned and mirrored by its tags."""
        aspect = self._aspect or self._codec.sample_aspect_ratio or Fraction(1)
        width, height = _stretched(frame.width, aspect), _stretched(frame.height, 1 / aspect)
        check_size(width, height)
        transfer = frame.color_trc
        is_hdr = transfer in (hdr.PQ, hdr.HLG)
        is_hd = self._may_be_hd and frame.height >= HD_LINES
        pixels: np.ndarray = self._reformatter.reformat(
            frame,
            width,
            height,
            "rgb48le" if is_hdr else "rgb24",
            src_colorspace=Colorspace.ITU709
            if is_hd and frame.colorspace == _UNSPECIFIED
            else None,
            threads=1,
        ).to_ndarray()
        if is_hdr:
            self._peak_nits = max(self._peak_nits, hdr.peak_nits(pixels, transfer))
            pixels = hdr.to_standard(pixels, transfer, self._peak_nits)
        if self._matrix is None:
            # Read once: they tie a frame into a cycle, which only the garbage collector frees.
            tag, sphere = map(frame.side_data.get, ("DISPLAYMATRIX", "SPHERICAL"))
            self._matrix = np.frombuffer(bytes(tag), np.int32).tolist() if tag else [1, 0, 0, 0, 1]
            self._wraps = sphere is not None and bytes(sphere).startswith(_EQUIRECTANGULAR)
        # A pixel at (x, y) is shown at (a x + c y, b x + d y).
        a, b, _, c, d = self._matrix[:5]
        if abs(b) > abs(a):
            pixels, a, d = pixels.swapaxes(0, 1), c, b
        pixels = np.ascontiguousarray(pixels[:: -1 if d < 0 else 1, :: -1 if a < 0 else 1])
        colour = frame.color_primaries, transfer, self._peak_nits if is_hdr else 0.0
        return pixels, Presentation(start, duration, tick_s, rate, *colour, self._wraps)


def _stretched(side: int, factor: Fraction) -> int:
    """A side only grows, so that no detail of a small face is lost."""
    return max(side, 2 * round(side * factor / 2)) if factor > 1 else side


class SizeWatch:
    """Warns once of a picture whose size changes."""

    def __init__(self, warn: Callable[[str], None]) -> None:
        self._warn = warn
        self._first: str | None = None
        self._warned = False

    def see(self, image: np.ndarray, shown: Presentation) -> None:
        size = f"{image.shape[1]} x {image.shape[0]}"
        self._first = self._first or size
        if size != self._first and not self._warned:
            self._warned = True
            self._warn(
                f"the picture changes from {self._first} to {size} at {shown.time_s:.2f} s; one "
                "video keeps one size, with bars where the shape differs"
            )


def progressive(frames: Iterable[av.VideoFrame]) -> Iterator[av.VideoFrame]:
    """One frame for each, with the same times. Those marked as interlaced keep their first field.

    A moving face is in two places in such a frame, and the detector may see it in neither.
    """
    weave: _Deinterlacer | None = None
    for frame in frames:
        if weave and weave.layout != _layout(frame):
            yield from weave.push(None)
            weave = None
        if weave is None and frame.interlaced_frame:
            weave = _Deinterlacer(frame)
        yield from weave.push(frame) if weave else [frame]
    if weave:
        yield from weave.push(None)


def _layout(frame: av.VideoFrame) -> tuple[int, int, str]:
    return frame.width, frame.height, frame.format.name


class _Deinterlacer:
    def __init__(self, first: av.VideoFrame) -> None:
        self.layout = width, height, pixel_format = _layout(first)
        self._times: deque[tuple[int | None, int]] = deque()
        self._graph = graph = av.filter.Graph()
        size = f"video_size={width}x{height}:pix_fmt={pixel_format}:time_base=1/1000"
        graph.link_nodes(
            graph.add("buffer", size),
            graph.add("bwdif", "mode=send_frame:deint=interlaced"),
            graph.add("buffersink"),
        ).configure()

    def push(self, frame: av.VideoFrame | None) -> Iterator[av.VideoFrame]:
        """The filter runs a frame behind, and `None` flushes it."""
        if frame:
            self._times.append((frame.pts, frame.duration))
        self._graph.vpush(frame)
        with suppress(av.BlockingIOError, av.EOFError):
            while True:
                whole = self._graph.vpull()
                whole.pts, whole.duration = self._times.popleft()
                yield whole
