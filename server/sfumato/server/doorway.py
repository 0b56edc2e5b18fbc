"""Streams that open together begin to read their first frames one by one.

A first frame's size is unknown until gRPC holds all of it, so no budget can make it wait. One by
one, they share gRPC's buffers, and receiving them leaves processor time for others.
"""

import asyncio
from collections.abc import Callable

from sfumato.server.memory import Read
from sfumato.server.wire import Buffer

# A turn ends when its frame has come, or after the first of these. Nobody waits past the second.
_TURN_S, _LONGEST_WAIT_S = 0.1, 10.0


class Doorway:
    """The newest stream goes first, so that a crowd of silent ones does not keep it waiting.

    No turn lapses while `is_crowded` says that frames have come and wait to be taken.
    """

    def __init__(self, is_crowded: Callable[[], bool]) -> None:
        self._is_crowded = is_crowded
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
                asyncio.get_running_loop().call_later(_TURN_S, self._lapse, self._current)

    def _lapse(self, turn: asyncio.Future[None]) -> None:
        if self._current is turn and self._is_crowded():
            asyncio.get_running_loop().call_later(_TURN_S, self._lapse, turn)
        else:
            self._end(turn)
