"""Logging the stretches of time for which a camera has no protected frames."""

from dataclasses import dataclass

from sfumato.clients.edge.backlog import Shot
from sfumato.clients.edge.plan import Note
from sfumato.clients.text import counted, timestamp

_BRIEF_S = 1.0
_LONGEST_JOINED_S = 10.0


@dataclass
class _Gap:
    start: float
    end: float
    frames: int
    cause: str


class Gaps:
    """Is shown every answered frame, in order. A gap runs between two frames that were kept.

    Losses in quick succession share a line. For a `live` camera, brief ones are routine.
    """

    def __init__(self, note: Note, live: bool) -> None:
        self._note, self._live = note, live
        self.first: Shot | None = None  # that was captured
        self._kept: Shot | None = None
        self._cause: str | None = None
        self._pending: _Gap | None = None
        self.count, self.total_s = 0, 0.0

    def lose(self, cause: str) -> None:
        self._cause = self._cause or cause

    def keep(self, shot: Shot, recorded: bool) -> None:
        before = self._kept or self.first or shot
        apart_s = shot.shown.time_s - before.shown.time_s
        if lost := shot.number - before.number - bool(self._kept):
            if apart_s >= _BRIEF_S or not self._live:
                self._add(before, shot, lost, self._cause or "the buffer was full")
        elif not recorded and apart_s > max(_BRIEF_S, 2.5 / shot.shown.rate):
            self._add(before, shot, 0, "the camera sent nothing")
        self._kept, self._cause = shot, None
        if (gap := self._pending) and (
            shot.captured_at - gap.end >= _BRIEF_S or gap.end - gap.start >= _LONGEST_JOINED_S
        ):
            self._flush()

    def close(self, last: Shot | None) -> None:
        """`last` is the last frame that was captured."""
        if last is None:
            return
        before = self._kept or self.first or last
        lost = last.number - before.number + (not self._kept)
        if lost > 0 and (last.shown.time_s - before.shown.time_s >= _BRIEF_S or not self._live):
            self._add(before, last, lost, self._cause or "stopped before the server took them")
        self._flush()

    def _add(self, before: Shot, after: Shot, frames: int, cause: str) -> None:
        self.total_s += after.shown.time_s - before.shown.time_s
        if self._pending and self._pending.cause == cause:
            self._pending.end = after.captured_at
            self._pending.frames += frames
            return
        self._flush()
        self._pending = _Gap(before.captured_at, after.captured_at, frames, cause)
        self.count += 1

    def _flush(self) -> None:
        if gap := self._pending:
            lost = f", {counted(gap.frames, 'frame')} lost" if gap.frames else ""
            times = f"from {timestamp(gap.start)} to {timestamp(gap.end)}"
            self._note(f"gap {times} ({gap.end - gap.start:.1f} s{lost}): {gap.cause}")
        self._pending = None
