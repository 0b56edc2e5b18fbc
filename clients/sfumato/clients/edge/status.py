"""A camera's state and its causes, for the log, the wall, /healthz and the metrics."""

import time
from collections import deque
from collections.abc import Iterator
from typing import NamedTuple

from sfumato.clients.edge.session import Session, Trouble

# A live camera drops a frame now and then, and any buffer wavers a little.
_TOLERATED_SHARE = 0.1
_TOLERATED_GROWTH_S = 1.0
_TOLERATED_HELD_S = 10.0
_TOLERATED_WEBHOOK_S = 60.0
_WINDOW_S = 10.0
_PICTURE_CAUSES = {
    "black": "the lens is covered, or there is no light or no signal",
    "frozen": "the camera repeats one picture",
}
# No earlier line of the log is sure to have their cause.
_LOGGED_WITH_CAUSE = ("refused", "frames fail")


class _Mark(NamedTuple):
    at: float
    held_s: float
    kept: int
    dropped: int


class Status:
    """One thread calls `sample`, several times a second, and `line`. Any may ask for `troubles`.

    Attributes:
        ended: Set once the session has, with the cause if that was an error.
    """

    def __init__(self, session: Session) -> None:
        self.session = session
        self.ended: Trouble | None = None
        self._logged = self._mark()
        self._window = deque([self._logged])

    @property
    def healthy(self) -> bool:
        return not any(trouble.is_fault for trouble in self.troubles())

    def sample(self) -> None:
        self._window.append(now := self._mark())
        while self._window[0].at < now.at - _WINDOW_S:
            self._window.popleft()

    def troubles(self) -> list[Trouble]:
        """As of the last few seconds."""
        return list(self._troubles(self._window[0]))

    def line(self) -> str:
        """Tells of the time since the line before."""
        states = [
            f"{state} ({cause})" if state in _LOGGED_WITH_CAUSE else state
            for state, cause, _ in self._troubles(self._logged)
        ]
        self._logged = self._mark()
        figures = f"{self.session.meter.recent()}; {self._logged.held_s:.1f} s held"
        return f"{', '.join(states) or 'ok'}; {figures}"

    def _mark(self) -> _Mark:
        meter, held_s = self.session.meter, self.session.backlog.span_s
        return _Mark(time.monotonic(), held_s, meter.counts["frames"], meter.dropped)

    def _troubles(self, since: _Mark) -> Iterator[Trouble]:
        if self.ended:
            yield self.ended
        else:
            yield from self._stream_troubles(since)
        if delivery := self.session.delivery:
            if fault := delivery.fault:
                yield Trouble("webhook down", fault)
            elif (behind_s := delivery.behind_s) > _TOLERATED_WEBHOOK_S:
                yield Trouble("webhook behind", f"a visit has waited for {behind_s:.0f} s")

    def _stream_troubles(self, since: _Mark) -> Iterator[Trouble]:
        session, source = self.session, self.session.source
        if not source.up:
            yield Trouble("camera down", source.fault or "it has sent no frame yet")
        elif fault := source.picture.fault:
            yield Trouble(f"{fault} picture", _PICTURE_CAUSES[fault])
        if faults := session.recorder.faults:
            yield Trouble("output down", "; ".join(faults))
        if trouble := session.server_trouble or self._lag(since):
            yield trouble

    def _lag(self, since: _Mark) -> Trouble | None:
        now = self._mark()
        kept, dropped = now.kept - since.kept, now.dropped - since.dropped
        growth_s, span_s = now.held_s - since.held_s, now.at - since.at
        tolerated_s = max(_TOLERATED_GROWTH_S, _TOLERATED_SHARE * span_s)
        if dropped > (_TOLERATED_SHARE * (kept + dropped) if self.session.plan.live else 0):
            cause, gaining = (
                f"{dropped:,} of the last {kept + dropped:,} frames were dropped",
                False,
            )
        elif growth_s > tolerated_s or now.held_s > _TOLERATED_HELD_S:
            cause, gaining = f"{now.held_s:.0f} s of frames are held", growth_s < -tolerated_s
        else:
            return None
        # What an outage cost is no sign of overload, but it is not "ok" either.
        if gaining or self.session.back_at > since.at:
            return Trouble("recovering", cause, is_fault=False)
        return Trouble("overloaded", f"the server is too slow: {cause}")
