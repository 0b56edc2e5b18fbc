"""How a picture that takes long, such as a crowd, gives way to others."""

import time
from collections import Counter
from collections.abc import Callable, Sequence

from greenlet import greenlet

from sfumato.pipeline import InputError, Job, Result
from sfumato.server.scheduling.scheduler import Kind, Lane, Ticket

Results = Sequence[Result | InputError]
Process = Callable[[list[Job], Callable[[], None]], Results]

SLICE_S = 0.05
# How many stills, large frames and small frames take turns. Later ones wait, since a picture's
# working memory grows as it advances. A camera's frame can run out of time on a busy machine, and
# must not then wait for stills or 4K frames to finish.
_IN_TURN = 2


class Run:
    """One call of `Engine.process`. It is a greenlet, so it can pause while its thread runs others.

    Attributes:
        turns: How many it has been given.
        engine_ms: Their time in all.
        wanted: Any thread may clear this, and the run then stops at its next pause.
    """

    def __init__(self, tickets: list[Ticket], jobs: list[Job]) -> None:
        self.tickets = tickets
        self.turns = 0
        self.engine_ms = 0.0
        self.wanted = True
        self._jobs = jobs
        self._call: greenlet | None = None
        self._until = 0.0

    @property
    def has_ended(self) -> bool:
        return self._call is not None and self._call.dead

    def split(self) -> list["Run"]:
        return [Run([ticket], [job]) for ticket, job in zip(self.tickets, self._jobs, strict=True)]

    def advance(self, process: Process, seconds: float) -> Results | None:
        """Runs to the end, or to the first pause after `seconds`. For the engine's thread."""
        started_at = time.monotonic()
        self._until = started_at + seconds
        if self._call is None:
            self._call = greenlet(lambda: process(self._jobs, self._pause))
        try:
            return self._call.switch()
        finally:
            self.engine_ms += 1000 * (time.monotonic() - started_at)

    def undo(self) -> None:
        """Ends a paused run, and so leaves its streams as they were. For the engine's thread."""
        if self._call:
            self._call.throw()

    def _pause(self) -> None:
        if not self.wanted or time.monotonic() > self._until:
            assert self._call is not None and self._call.parent is not None
            self._call.parent.switch(None)


class Rotation:
    """Lone pictures that take turns. Beside batches, they share half of the engine's time."""

    def __init__(self) -> None:
        self._last_turn: dict[Run, int] = {}  # in order of arrival
        self._turns = 0
        self._owed_ms = 0.0  # to batches

    def __bool__(self) -> bool:
        return bool(self._last_turn)

    def __contains__(self, run: Run) -> bool:
        return run in self._last_turn

    @property
    def is_due(self) -> bool:
        return bool(self) and self._owed_ms <= 0

    def add(self, run: Run) -> None:
        self._last_turn[run] = 0
        _lane(run).paused += _lane(run).kind is not Kind.STILLS

    def remove(self, run: Run) -> None:
        del self._last_turn[run]
        _lane(run).paused -= _lane(run).kind is not Kind.STILLS

    def next(self) -> Run:
        """Whichever has waited longest. One that has not begun may be short, so it always may."""
        firsts: dict[object, Run] = {}  # a stream's frames go in order
        for run in self._last_turn:
            firsts.setdefault(run if _lane(run).kind is Kind.STILLS else _lane(run), run)
        ahead: Counter[str] = Counter()
        in_turn = []
        for run in firsts.values():
            if ahead[group := _group(_lane(run))] < _IN_TURN or not run.turns:
                in_turn.append(run)
            ahead[group] += 1
        run = min(in_turn, key=self._last_turn.__getitem__)
        self._turns += 1
        self._last_turn[run] = self._turns
        return run

    def charge(self, run: Run, took_ms: float) -> None:
        """Takes note of a turn of any run, its own or a batch."""
        if run in self:
            self._owed_ms = min(self._owed_ms, 0) + took_ms
        else:
            self._owed_ms = self._owed_ms - took_ms if self else SLICE_S * 1000


def _lane(run: Run) -> Lane:
    return run.tickets[0].lane


def _group(lane: Lane) -> str:
    return "still" if lane.kind is Kind.STILLS else "large" if lane.large else "small"
