"""Streams that open together read their first frames one by one.

gRPC copies each request on the event loop, and a first one's size is unknown until then. Forty 4K
frames at once would hold up every other call for seconds.
"""

import asyncio

from sfumato.server.memory import Read
from sfumato.server.wire import Buffer

# A turn ends when its frame has come, or after the first of these. Nobody waits past the second.
_TURN_S, _LONGEST_WAIT_S = 0.1, 10.0


class Turnstile:
    """The newest stream goes first, so that a crowd of silent ones does not keep it waiting."""

    def __init__(self) -> None:
        self._waiting: list[asyncio.Future[None]] = []
        self._current: asyncio.Future[None] | None = None

    async def read(self, read: Read) -> Buffer | None:
        turn = asyncio.get_running_loop().create_future()
        self._waiting.append(turn)
        try:
            self._end(None)
            if not turn.done():
                await asyncio.wait([turn], timeout=_LONGEST_WAIT_S)
            return await read()
        finally:
            if not turn.done():
                self._waiting.remove(turn)
            self._end(turn)

    def _end(self, turn: asyncio.Future[None] | None) -> None:
        if self._current is turn:
            self._current = self._waiting.pop() if self._waiting else None
            if self._current is not None:
                self._current.set_result(None)
                asyncio.get_running_loop().call_later(_TURN_S, self._end, self._current)
