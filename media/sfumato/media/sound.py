"""Carrying a video file's sound over to its protected copy."""

from collections.abc import Iterator
from pathlib import Path
from typing import cast

import av
from av.audio.stream import AudioStream
from av.container import OutputContainer

from sfumato.media.containers import clock_start_s, open_file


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
        self._packets, self._reached_s = self._read(), 0.0

    def copy_until(self, time_s: float) -> None:
        while self._reached_s <= time_s and (packet := next(self._packets, None)) is not None:
            self._reached_s = float((packet.pts or 0) * (packet.time_base or 0))
            self._target.mux(packet)

    def close(self) -> None:
        with self._source:
            self.copy_until(float("inf"))

    def _read(self) -> Iterator[av.Packet]:
        start_s = clock_start_s(self._source)
        shifts: dict[int, int] = {}
        follows: dict[int, tuple[int, int]] = {}  # the last packet's start and end
        for packet in self._source.demux():
            track = packet.stream
            index, tick_s = track.index, track.time_base
            if not (packet.size and tick_s and index in self._copies | self._recoded):
                continue
            shift = shifts.setdefault(index, -round(start_s / tick_s))
            last, after = follows.get(index, (None, 0))
            start = after if packet.pts is None else packet.pts + shift
            if last is not None and start <= last:
                # As for the pictures: the clock began again where recordings were joined.
                shifts[index], start = shift + after - start, after
            if start < 0 < start_s:
                continue  # a broadcast's sound from before its first picture
            follows[index] = start, start + max(1, packet.duration or 0)
            packet.pts = packet.dts = start
            if index in self._copies:
                packet.stream = self._copies[index]
                yield packet
            else:
                for frame in cast(AudioStream, track).decode(packet):
                    yield from self._recoded[index].encode(frame)
        for stream in self._recoded.values():
            yield from stream.encode(None)
