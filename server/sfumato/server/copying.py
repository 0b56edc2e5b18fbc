"""Takes charge of the step in which gRPC copies a request: the one that follows its arrival.

Left alone, that step holds the event loop, and so every other call, for as long as it takes.
"""

import asyncio
import time
import types
from collections.abc import Awaitable, Callable, Generator
from functools import partial
from typing import Any, NamedTuple

from sfumato.server.memory import Read
from sfumato.server.wire import Buffer

# A request that arrives sooner is small, and not worth a thread.
_SLOW_ARRIVAL_S = 0.05

Step = Callable[[], Any]
"""Gives what the read waits for next, or its `_Result`."""


class _Result(NamedTuple):
    data: Buffer | None


@types.coroutine
def stepwise(
    read: Read, take: Callable[[Step], Awaitable[Any]]
) -> Generator[Any, None, Buffer | None]:
    """`read`, with each step after a wait left to `take`, which must always run it."""
    steps = read().__await__()
    awaited = _step(steps.send, None)
    while not isinstance(awaited, _Result):
        try:
            yield awaited
        except BaseException as error:
            awaited = _step(steps.throw, error)
        else:
            awaited = yield from take(partial(_step, steps.send, None)).__await__()
    return awaited.data


async def read_aside(read: Read) -> Buffer | None:
    """Copies a large request on a thread, where the second half of that frees the GIL.

    Once its request has arrived, `read` must not touch the event loop.
    """
    began_at = time.monotonic()

    async def take(step: Step) -> Any:
        if time.monotonic() - began_at < _SLOW_ARRIVAL_S:
            return step()
        return await asyncio.shield(asyncio.to_thread(step))

    return await stepwise(read, take)


def _step(resume: Callable[[Any], Any], given: BaseException | None) -> Any:
    try:
        return resume(given)
    except StopIteration as end:
        return _Result(end.value)
