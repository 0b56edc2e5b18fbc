"""Finding the frames that a video file has lost, which FFmpeg skips without an error."""

import math
from array import array
from collections.abc import Callable, Iterator

import av
import numpy as np
from av.container import InputContainer
from av.video.stream import VideoStream

from sfumato.media.clock import Clock
from sfumato.media.errors import InputError

# Matroska and FLV put a few dozen bytes between packets. Any more were skipped as unreadable.
_OVERHEAD_BYTES = 128
_NEAR_S = 1.0  # packets are stored out of order, so damage shows a little away from its hole
_AVI_UNKNOWN_LENGTH = 2**30  # in a file that was written to a pipe
_TRANSPORT_PACKET_BYTES = (188, 192, 204)  # plain, with a time code, with error correction
_LISTED = 5


def checked_frames(
    container: InputContainer, stream: VideoStream, warn: Callable[[str], None]
) -> Iterator[av.VideoFrame]:
    """Decodes the stream. At its end, raises InputError if frames were lost to damage.

    A pause with no sign of damage may be meant, so it only gets a warning.
    """
    stream.thread_type = "AUTO"
    if stream.codec_context.name == "h264":
        # With threads, this decoder can hand a frame over before it has marked it as damaged.
        stream.codec_context.thread_count = 1
    audit, clock = _Audit(container, stream), Clock(container, stream)
    for packet in clock.packets():
        if packet.size:
            audit.note_packet(packet)
        if packet.stream is stream:
            for frame in stream.decode(packet):
                audit.note_frame(frame)
                yield frame
    if clock.warning:
        warn(clock.warning)
    audit.check_length(warn)
    audit.check_timeline(warn)


class _Audit:
    def __init__(self, container: InputContainer, stream: VideoStream) -> None:
        self._container, self._stream = container, stream
        self._kind = container.format.name.partition(",")[0]
        self._tick_s = float(stream.time_base or 0)
        self._packets = self._flawed = 0
        self._read_to: int | None = None
        self._last_place = self._spacing = 0
        self._end_s = self._now_s = 0.0
        self._undecoded: set[int] = set()
        self._times_s = array("d")
        self._damage_s: list[float] = []

    def note_packet(self, packet: av.Packet) -> None:
        if packet.pts is not None and packet.time_base:
            end_s = float((packet.pts + (packet.duration or 0)) * packet.time_base)
            self._end_s = max(self._end_s, end_s)
            if packet.stream is self._stream:
                self._now_s = packet.pts * self._tick_s
        if place := packet.pos:
            self._spacing = math.gcd(self._spacing, place - (self._last_place or place))
            self._last_place = place
        skipped = 0
        if self._kind in ("matroska", "flv") and packet.pos is not None:
            skipped = packet.pos - (self._read_to or packet.pos)
            self._read_to = max(packet.pos, self._read_to or 0) + packet.size
        if packet.is_corrupt or skipped > _OVERHEAD_BYTES:
            self._damage_s.append(self._now_s)
        if packet.stream is self._stream:
            self._packets += 1
            if packet.pts is not None and not packet.is_discard:
                self._undecoded.add(packet.pts)

    def note_frame(self, frame: av.VideoFrame) -> None:
        self._flawed += frame.is_corrupt
        if frame.pts is not None:
            self._undecoded.discard(frame.pts)
            self._times_s.append(frame.pts * self._tick_s)

    def check_length(self, warn: Callable[[str], None]) -> None:
        """Compares what was read with what the header promised."""
        stream, stated = self._stream, 0
        if self._kind in ("avi", "mov"):
            stated = len(stream.index_entries)
        # An AVI's index is at its end. FFmpeg scales down the duration of one that is too short.
        if self._kind == "avi" and (stream.duration or 0) < stream.frames < _AVI_UNKNOWN_LENGTH:
            stated = stream.frames
        if self._packets < stated:
            raise InputError(
                f"the video is cut short or damaged: it has {self._packets} of its {stated} frames"
            )
        steps_s = np.diff(np.sort(self._times_s)) if len(self._times_s) > 1 else np.ones(1)
        step_s = float(np.median(steps_s))
        length_s = (self._container.duration or 0) / av.time_base
        short_s = length_s - self._end_s
        ends = f"it ends at {self._end_s:.2f} s of {length_s:.2f} s"
        if self._kind in ("matroska", "mov") and short_s > max(0.5, steps_s.max()):
            raise InputError(f"the video is cut short: {ends}")
        if self._kind in ("matroska", "flv", "asf", "mxf") and short_s > 0.75 * step_s:
            warn(f"the video may be cut short: {ends}")
        tail_bytes = (self._container.size or self._last_place) - self._last_place
        sizes = [size for size in _TRANSPORT_PACKET_BYTES if self._spacing % size == 0]
        if self._kind == "mpegts" and sizes and all(tail_bytes % size for size in sizes):
            warn("the video may be cut short: its last packet is incomplete")

    def check_timeline(self, warn: Callable[[str], None]) -> None:
        if self._flawed:
            warn(f"{self._flawed} frames are damaged, and a face in them may have been missed")
        if len(times_s := np.unique(self._times_s)) < 2:
            return
        steps_s = np.diff(times_s)
        step_s, first_s = np.median(steps_s), times_s[0]
        undecoded_s = np.array(list(self._undecoded)) * self._tick_s
        if early := np.count_nonzero(undecoded_s < first_s):
            warn(f"the video starts between keyframes, so its first {early} frames are left out")
        if late := np.count_nonzero(undecoded_s > times_s[-1] + 0.75 * step_s):
            raise InputError(f"the video is damaged: its last {late} frames cannot be decoded")
        damage_s = np.append(self._damage_s, undecoded_s[undecoded_s > first_s])
        holes = [(times_s[i], times_s[i + 1]) for i in np.flatnonzero(steps_s > 1.75 * step_s)]
        lost = [
            (a, b) for a, b in holes if any((damage_s > a - _NEAR_S) & (damage_s < b + _NEAR_S))
        ]
        spans = [
            f"{round((b - a) / step_s) - 1} between {a - first_s:.2f} and {b - first_s:.2f} s"
            for a, b in lost or holes
        ]
        listed = ", ".join(spans[:_LISTED])
        if len(spans) > _LISTED:
            listed += f", and others in {len(spans) - _LISTED} more places"
        if lost:
            raise InputError(f"the video is damaged, and frames are missing: {listed}")
        if holes and np.mean(np.abs(steps_s / step_s - 1) < 0.1) > 0.75:  # an otherwise steady rate
            warn(f"the video skips frames: {listed}")
