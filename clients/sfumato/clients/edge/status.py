"""A camera's status line."""

import time

from sfumato.clients.edge.session import Session

# A live camera drops a frame now and then, and any buffer wavers a little.
_TOLERATED_SHARE = 0.1
_TOLERATED_GROWTH_S = 1.0


class Status:
    """Each line tells of the time since the one before."""

    def __init__(self, session: Session) -> None:
        self._session = session
        self._mark()

    def line(self, running: bool) -> str:
        session = self._session
        state = (", ".join(self._troubles()) or "ok") if running else "ended"
        self._mark()
        return f"{state}; {session.meter.recent()}; {session.backlog.span_s:.1f} s held"

    def _mark(self) -> None:
        session = self._session
        self._at, self._held_s = time.monotonic(), session.backlog.span_s
        self._kept, self._dropped = session.meter.counts["frames"], session.meter.dropped

    def _troubles(self) -> list[str]:
        session, troubles = self._session, []
        if not session.source.up:
            troubles.append("camera down")
        if not session.recorder.up:
            troubles.append("output down")
        if trouble := session.server_trouble:
            troubles.append(trouble)
        elif self._loses_ground():
            # What an outage cost is no sign of overload, but it is not "ok" either.
            troubles.append("recovering" if session.back_at > self._at else "overloaded")
        return troubles

    def _loses_ground(self) -> bool:
        session = self._session
        kept = session.meter.counts["frames"] - self._kept
        dropped = session.meter.dropped - self._dropped
        if dropped > (_TOLERATED_SHARE * (kept + dropped) if session.plan.live else 0):
            return True
        growth_s = session.backlog.span_s - self._held_s
        return growth_s > max(_TOLERATED_GROWTH_S, _TOLERATED_SHARE * (time.monotonic() - self._at))
