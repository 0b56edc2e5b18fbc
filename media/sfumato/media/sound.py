"""Carrying a video file's sound over to its protected copy."""

import math
from collections.abc import Iterator
from fractions import Fraction
from pathlib import Path
from typing import cast

import av
from av.audio.stream import AudioStream
from av.container import OutputContainer
from av.video.stream import VideoStream

from sfumato.media.clock import LONGEST_PAUSE_S, Clock
from sfumato.media.containers import open_file


class Sound:
    """Every sound track of a file, with no tags. Create it before `target` has any packet.

    A track is copied, or becomes AAC if the target cannot hold its codec.
    """

    def __init__(self, source: Path, target: OutputContainer) -> None:
        self._source, self._target = open_file(source), target
        self._copies, self._recoded = {}, {}
        for track in self._source.streams.audio:
            if not (track.codec_context and track.channels):
                continue
            if track.codec_context.codec.canonical_name in target.supported_codecs:
                self._copies[track.index] = target.add_stream_from_template(track)
            else:
                layout = "mono" if track.channels == 1 else "stereo"
                self._recoded[track.index] = target.add_stream("aac", 48_000, layout=layout)
        self._packets, self._reached_s = self._read(source), 0.0

    def copy_until(self, time_s: float) -> None:
        while self._reached_s <= time_s and (packet := next(self._packets, None)) is not None:
            self._reached_s = float((packet.pts or 0) * (packet.time_base or 0))
            self._target.mux(packet)

    def close(self) -> None:
        with self._source:
            self.copy_until(float("inf"))

    def _read(self, source: Path) -> Iterator[av.Packet]:
        shifts_s, end_s = _picture_clock(source)
        places: dict[int, _Placer] = {}
        for packet in self._source.demux():
            track = packet.stream
            index, tick_s = track.index, track.time_base
            if not (packet.size and tick_s and index in self._copies | self._recoded):
                continue
            if index not in places:
                places[index] = _Placer(shifts_s, end_s, tick_s)
            if (start := places[index].start_of(packet)) is None:
                continue
            packet.pts = packet.dts = start
            if index in self._copies:
                packet.stream = self._copies[index]
                yield packet
            else:
                for frame in cast(AudioStream, track).decode(packet):
                    yield from self._recoded[index].encode(frame)
        for stream in self._recoded.values():
            yield from stream.encode(None)


def _picture_clock(source: Path) -> tuple[list[Fraction], float]:
    """The shifts that the pictures' times get, and the longest silence that is believed."""
    with open_file(source) as container:
        clock = Clock(container, cast(VideoStream, container.streams.best("video")))
        if not clock.may_jump:
            return clock.shifts_s, math.inf
        for _ in clock.packets():
            pass
    return clock.shifts_s, float(clock.end_s) + LONGEST_PAUSE_S


class _Placer:
    """Gives the packets of one track rising times, shifted as the pictures beside them were."""

    def __init__(self, shifts_s: list[Fraction], end_s: float, tick_s: Fraction) -> None:
        self._shifts = [round(shift_s / tick_s) for shift_s in shifts_s]
        self._shift, self._end = self._shifts[0], end_s / tick_s
        self._last, self._after = -math.inf, 0

    def start_of(self, packet: av.Packet) -> int | None:
        """`None` for sound that lies before its part's first picture, where there is no room."""
        after, start = self._after, self._after
        if packet.pts is not None:
            late = packet.pts - after
            if abs(late + self._shift) > (packet.duration or 0):
                self._shift = min([self._shift, *self._shifts], key=lambda s: abs(late + s))
            start = packet.pts + self._shift
        if (start < 0 and self._shift) or (start <= self._last and len(self._shifts) > 1):
            return None
        if start <= self._last or start > after + self._end:
            self._shift, start = self._shift + after - start, after  # it jumped by itself
        self._last, self._after = start, start + max(1, packet.duration or 0)
        return start
