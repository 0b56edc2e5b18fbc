"""Whose turn it is among pictures that take too long to be run in one go."""

from sfumato.server.scheduler import Kind, Lane, Ticket

SLICE_S = 0.05
# How many stills, large frames and small frames take turns. Later ones wait, since a picture's
# working memory grows as it advances. A camera's frame can run out of time on a busy machine, and
# must not then wait for 4K frames to finish.
_IN_TURN = 2


class Slices:
    """While there are others to run, long pictures get half of the engine's time between them."""

    def __init__(self) -> None:
        self._last_turn: dict[Ticket, int] = {}  # in order of arrival
        self._turns = 0
        self._owed_ms = 0.0  # to ordinary batches

    def __bool__(self) -> bool:
        return bool(self._last_turn)

    def __contains__(self, ticket: Ticket) -> bool:
        return ticket in self._last_turn

    @property
    def is_due(self) -> bool:
        return bool(self._last_turn) and self._owed_ms <= 0

    def is_full(self, lane: Lane) -> bool:
        return len(self._like(lane)) >= _IN_TURN

    def add(self, ticket: Ticket) -> None:
        self._last_turn.setdefault(ticket, 0)
        ticket.lane.paused = ticket.lane.kind is not Kind.STILLS

    def remove(self, ticket: Ticket) -> None:
        del self._last_turn[ticket]
        ticket.lane.paused = False

    def next(self) -> Ticket:
        in_turn = [t for t in self._last_turn if t in self._like(t.lane)[:_IN_TURN]]
        ticket = min(in_turn, key=self._last_turn.__getitem__)
        self._turns += 1
        self._last_turn[ticket] = self._turns
        return ticket

    def charge(self, was_slice: bool, took_ms: float) -> None:
        if was_slice:
            self._owed_ms = min(self._owed_ms, 0) + took_ms
        else:
            self._owed_ms = self._owed_ms - took_ms if self._last_turn else SLICE_S * 1000

    def _like(self, lane: Lane) -> list[Ticket]:
        return [ticket for ticket in self._last_turn if _class(ticket.lane) == _class(lane)]


def _class(lane: Lane) -> str:
    return "still" if lane.kind is Kind.STILLS else "large" if lane.large else "small"
