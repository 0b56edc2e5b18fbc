"""Requests that may be large are taken from gRPC one by one, with a rest after each.

Forty 4K frames that arrive together would hold up every other call for seconds, and a camera's
frame needs the event loop about ten times. Arrivals cannot be timed, so the copying waits.
"""

import asyncio
import time
from collections import deque
from contextlib import suppress
from functools import partial
from typing import Any

from sfumato.server.copying import Step, stepwise
from sfumato.server.memory import Read
from sfumato.server.wire import Buffer

_BRIEF_S = 0.002  # A shorter copy needs no rest.


class Turnstile:
    """Copies get half of the loop's time at most."""

    def __init__(self) -> None:
        self._waiting: deque[asyncio.Future[None]] = deque()
        self._shut = False
        self._rest: asyncio.TimerHandle | None = None

    def is_shut(self) -> bool:
        return self._shut

    async def read(self, read: Read, first: bool) -> Buffer | None:
        """A stream's `first` request may well be small, so it goes before those that wait."""
        return await stepwise(read, partial(self._in_turn, first))

    async def _in_turn(self, first: bool, step: Step) -> Any:
        if self._shut:
            turn = asyncio.get_running_loop().create_future()
            self._waiting.insert(0 if first else len(self._waiting), turn)
            try:
                await turn
            except asyncio.CancelledError:
                with suppress(Exception):
                    self._timed(step)  # Until it has copied a request, gRPC never frees it.
                raise
        return self._timed(step)

    def _timed(self, step: Step) -> Any:
        started_at = time.monotonic()
        try:
            return step()
        finally:
            if (took_s := time.monotonic() - started_at) > _BRIEF_S:
                self._shut_for(took_s)
            elif self._rest is None:
                self._open()

    def _shut_for(self, seconds: float) -> None:
        if self._rest is not None:
            self._rest.cancel()
        self._shut, self._rest = True, asyncio.get_running_loop().call_later(seconds, self._open)

    def _open(self) -> None:
        """To the next in line alone, or else to whoever comes."""
        while self._waiting and self._waiting[0].cancelled():
            self._waiting.popleft()
        self._shut, self._rest = bool(self._waiting), None
        if self._waiting:
            self._waiting.popleft().set_result(None)
