"""Decides what is decoded next, and what runs next. It has no clock, threads or pixels.

A ticket waits in its lane, still encoded; is staged, which means decoded for the next batch; and
runs. Only about one batch is staged at a time, so few decoded pictures exist, and a live frame is
chosen as late as possible: its age does not grow with the number of cameras.

Lanes share the engine by cost, not by frames (self-clocked fair queueing), so a crowd in 4K cannot
starve a doorbell. Each large picture is also followed by its cost in small ones, if any wait, or
the doorbell would wait for a whole round of 4K cameras.
"""

import math
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass, field
from enum import Enum, auto
from typing import Any

# A staged live frame that has been ready for this long gives way to a newer one. Giving way at
# once would decode every frame of an overloaded camera.
STALE_S = 0.05


class Kind(Enum):
    LIVE = auto()
    LOSSLESS = auto()
    STILLS = auto()  # no order between tickets


class Skip(Enum):
    SUPERSEDED = auto()
    EXPIRED = auto()


@dataclass(eq=False)
class Lane:
    """One stream's tickets, or stills.

    Attributes:
        cost: That of its last picture.
        large: Its pictures have many pixels.
        paused: How many of its frames have left and are unfinished. Later ones must wait.
    """

    kind: Kind
    cost: float = 1.0
    turn: float = 0.0
    large: bool = False
    paused: int = 0
    waiting: deque["Ticket"] = field(default_factory=deque)


@dataclass(eq=False)
class Ticket:
    lane: Lane
    work: Any = None
    deadline: float = math.inf
    cost: float = 0.0
    ready_at: float | None = None


class Scheduler:
    """Each ticket leaves once: in a batch, through `on_skip`, or by `remove`.

    `admit` is asked before a ticket is staged, and one that it accepts is staged at once.

    Attributes:
        capacity: The cost that a batch should stay within. One ticket always fits.
        streams: How many streams are open; a batch may wait for them.
    """

    def __init__(
        self,
        max_batch: int,
        wait_s: float,
        decoders: int,
        on_skip: Callable[[Ticket, Skip], None],
        admit: Callable[[Ticket], bool] = lambda _: True,
    ) -> None:
        self.capacity = 0.0
        self.streams = 0
        self._max_batch = max_batch
        self._wait_s = wait_s
        self._decoders = decoders
        self._on_skip = on_skip
        self._admit = admit
        self._backlog: dict[Lane, None] = {}  # an ordered set, so that ties go to the earliest
        self._staged: list[Ticket] = []
        self._turn = 0.0
        self._owed_to_small = 0.0
        self._waiting = 0
        self._next_deadline = math.inf

    def __len__(self) -> int:
        return len(self._staged) + self._waiting

    def add(self, ticket: Ticket) -> None:
        lane = ticket.lane
        if lane.kind is Kind.LIVE and lane.waiting:
            self._on_skip(lane.waiting.pop(), Skip.SUPERSEDED)
        else:
            self._waiting += 1
        lane.waiting.append(ticket)
        self._next_deadline = min(self._next_deadline, ticket.deadline)
        if lane not in self._backlog:
            self._enqueue(lane)

    def remove(self, ticket: Ticket) -> None:
        """Forgets a ticket, unless it has already left."""
        lane = ticket.lane
        if ticket in self._staged:
            self._staged.remove(ticket)
        elif ticket in lane.waiting:
            lane.waiting.remove(ticket)
            self._waiting -= 1
            if not lane.waiting:
                del self._backlog[lane]
                lane.turn = self._turn

    def stage(self, now: float, engine_idle: bool) -> list[Ticket]:
        """The tickets to decode now. Report each with `ready` or `remove`."""
        self._expire(now)
        chosen = self._replace_stale(now)
        while self._has_room(engine_idle):
            taken = {ticket.lane for ticket in self._staged if ticket.lane.kind is Kind.LIVE}
            lanes = [lane for lane in self._backlog if not (lane.paused or lane in taken)]
            lanes.sort(key=lambda lane: (lane.large and self._owed_to_small > 0, lane.turn))
            lane = next((lane for lane in lanes if self._admit(lane.waiting[0])), None)
            if lane is None:
                break
            self._turn = max(self._turn, lane.turn)
            self._owed_to_small = lane.cost if lane.large else self._owed_to_small - lane.cost
            chosen.append(self._take(lane))
            self._staged.append(chosen[-1])
            if lane.waiting:
                self._enqueue(lane)
        return chosen

    def ready(self, ticket: Ticket, now: float, least_cost: float = 0.0) -> None:
        ticket.ready_at = now
        ticket.cost = max(ticket.cost, least_cost)

    def next_batch(self, now: float) -> tuple[list[Ticket], float | None]:
        """A batch for an idle engine; or none, and the time at which waiting for more must end."""
        self._expire(now)
        batch: list[Ticket] = []
        for ticket in self._runnable():
            if batch and not self._fits(batch, ticket.cost):
                break
            batch.append(ticket)
        if not batch:
            return [], None
        due = min(ticket.ready_at or 0.0 for ticket in batch) + self._wait_s
        streams_in = {ticket.lane for ticket in batch if ticket.lane.kind is not Kind.STILLS}
        more_may_come = self._decoding() or self.streams > len(streams_in)
        if now < due and more_may_come and self._fits(batch, batch[-1].cost):
            return [], due
        self._staged = [ticket for ticket in self._staged if ticket not in batch]
        return batch, None

    def _enqueue(self, lane: Lane) -> None:
        lane.turn = max(lane.turn, self._turn) + lane.cost
        self._backlog[lane] = None

    def _take(self, lane: Lane) -> Ticket:
        del self._backlog[lane]
        ticket = lane.waiting.popleft()
        self._waiting -= 1
        ticket.cost = lane.cost
        return ticket

    def _replace_stale(self, now: float) -> list[Ticket]:
        fresh = []
        for index, old in enumerate(self._staged):
            lane = old.lane
            stale = old.ready_at is not None and now - old.ready_at >= STALE_S
            if stale and lane.kind is Kind.LIVE and lane.waiting and self._admit(lane.waiting[0]):
                lane.turn -= lane.cost  # it takes over a turn that is already paid for
                self._staged[index] = self._take(lane)
                fresh.append(self._staged[index])
                self._on_skip(old, Skip.SUPERSEDED)
        return fresh

    def _expire(self, now: float) -> None:
        if now < self._next_deadline:
            return
        self._next_deadline = math.inf
        for ticket in [*self._staged, *(t for lane in self._backlog for t in lane.waiting)]:
            if ticket.deadline > now:
                self._next_deadline = min(self._next_deadline, ticket.deadline)
            else:
                self.remove(ticket)
                self._on_skip(ticket, Skip.EXPIRED)

    def _has_room(self, engine_idle: bool) -> bool:
        if self._decoding() >= self._decoders:
            return False
        staged = [ticket for ticket in self._staged if not ticket.lane.paused]
        if not staged or self._fits(staged, staged[-1].cost):
            return True
        # One slow decode must not leave the engine with nothing to do.
        starved = engine_idle and not self._runnable()
        return starved and len(staged) < self._max_batch + self._decoders

    def _fits(self, tickets: list[Ticket], cost: float) -> bool:
        total = cost + sum(ticket.cost for ticket in tickets)
        return len(tickets) < self._max_batch and total <= self.capacity

    def _decoding(self) -> int:
        return sum(ticket.ready_at is None for ticket in self._staged)

    def _runnable(self) -> list[Ticket]:
        """Decoded tickets that are not behind an undecoded or paused one of their stream."""
        blocked, runnable = set(), []
        for ticket in self._staged:
            if ticket.ready_at is None or ticket.lane.paused:
                blocked.add(ticket.lane)
            elif ticket.lane.kind is Kind.STILLS or ticket.lane not in blocked:
                runnable.append(ticket)
        return runnable
