"""The clock of an MPEG stream, which starts anywhere and may jump."""

from collections import defaultdict
from collections.abc import Iterator
from fractions import Fraction

import av
from av.container import InputContainer
from av.video.stream import VideoStream

LONGEST_PAUSE_S = 10
_WRAP_S = 2**33 / 90_000  # FFmpeg takes a long jump back for the counter's overflow


class Clock:
    """Moves the packets of a file's video onto one timeline from 0, with its jumps taken out.

    Other containers state true times, which are left alone.

    Attributes:
        shifts_s: What has been added to the times, at the start and after each jump so far.
        end_s: The time of the latest packet.
    """

    def __init__(self, container: InputContainer, video: VideoStream) -> None:
        self._container, self._video = container, video
        self._tick_s = video.time_base or Fraction(1)
        self.may_jump = container.format.name.startswith("mpeg")
        self.shifts_s = [-(video.start_time or 0) * self._tick_s * self.may_jump]
        self.end_s = self._step_s = Fraction(0)
        self._place: int | None = None
        self._sound_s = defaultdict[int, Fraction](Fraction)  # how much each track has held so far
        self._first_jump = ""

    @property
    def warning(self) -> str | None:
        if not self._first_jump:
            return None
        more = f", and {len(self.shifts_s) - 1} times in all" if len(self.shifts_s) > 2 else ""
        return f"the video's clock jumps {self._first_jump}{more}; the parts were joined"

    def packets(self) -> Iterator[av.Packet]:
        """Every packet of the file. Only the video's are moved."""
        for packet in self._container.demux():
            if packet.stream.type == "audio" and packet.time_base:
                self._sound_s[packet.stream.index] += (packet.duration or 0) * packet.time_base
            elif packet.stream is self._video and self.may_jump:
                self._move(packet)
            yield packet

    def _move(self, packet: av.Packet) -> None:
        if packet.dts is not None:  # which rises, even where frames are stored out of order
            step_s = packet.dts * self._tick_s + self.shifts_s[-1] - self.end_s
            if self._place is None:
                self.end_s += step_s
            elif self._is_jump(step_s, packet):
                usual_s = self._step_s or (packet.duration or 1) * self._tick_s
                self.end_s += usual_s
                self._note_jump(step_s - usual_s, (packet.pts or packet.dts) * self._tick_s)
            else:
                self.end_s, self._step_s = self.end_s + step_s, step_s
            self._place = packet.pos or self._place or 0
        shift = round(self.shifts_s[-1] / self._tick_s)
        packet.pts, packet.dts = (t if t is None else t + shift for t in (packet.pts, packet.dts))

    def _is_jump(self, step_s: Fraction, packet: av.Packet) -> bool:
        """Time that the file accounts for, in sound or in bytes, is a pause or damage instead."""
        if step_s < 0:
            return True
        frame_s = (packet.duration or 0) * self._tick_s
        sound_ahead_s = max(self._sound_s.values(), default=self.end_s) - self.end_s
        if step_s <= LONGEST_PAUSE_S + max(frame_s, sound_ahead_s):
            return False
        if not (packet.pos and self._place and self.end_s > 0):
            return True
        return (packet.pos - self._place) / step_s < self._place / self.end_s / 2

    def _note_jump(self, jump_s: Fraction, stated_s: Fraction) -> None:
        self.shifts_s.append(self.shifts_s[-1] - jump_s)
        by_s = (jump_s + _WRAP_S / 2) % _WRAP_S - _WRAP_S / 2
        way, at_s = "ahead" if by_s > 0 else "back", float(stated_s + self.shifts_s[-1])
        self._first_jump = self._first_jump or f"{way} by {abs(by_s):.1f} s at {at_s:.2f} s"
