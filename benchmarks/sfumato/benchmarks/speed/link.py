"""Load through the Python client, as a camera or a backend would send it."""

import asyncio
from collections import deque
from collections.abc import AsyncIterator, Mapping
from contextlib import aclosing, asynccontextmanager
from dataclasses import replace
from itertools import count
from typing import Any

from sfumato import clients
from sfumato.benchmarks.speed.load import Answer, Link

# The load decides how many frames are in flight, so the client must never hold one back.
_NO_WINDOW = 2**30


class ClientLink:
    """A stream. Its frames are stamped `interval_s` apart, if that is given."""

    def __init__(
        self,
        client: clients.AsyncClient,
        options: clients.Options,
        live: bool,
        name: str,
        interval_s: float | None = None,
        visits: bool = False,
    ) -> None:
        self._frames: asyncio.Queue[bytes] = asyncio.Queue()
        self._ended = 0
        delivery = clients.StreamOptions(live=live, stream_id=name, window=_NO_WINDOW)
        on_visit = self._count_visit if visits else None
        self.answers = client.stream(self._source(interval_s), options, delivery, on_visit=on_visit)

    async def _source(self, interval_s: float | None) -> AsyncIterator[clients.Frame]:
        for number in count():
            timestamp_s = interval_s and number * interval_s
            yield clients.Frame(await self._frames.get(), timestamp_s=timestamp_s)
            # Lets the client write this frame before a live one behind it takes its place.
            await asyncio.sleep(0)

    def _count_visit(self, visit: clients.Visit) -> None:
        self._ended += visit.final

    async def send(self, jpeg: bytes) -> None:
        self._frames.put_nowait(jpeg)

    async def receive(self) -> Answer:
        answer = self.count(await anext(self.answers))
        ended, self._ended = self._ended, 0
        return replace(answer, visits=ended)

    def count(self, answer: clients.Answer) -> Answer:
        if answer.status in ("dropped", "expired"):
            return Answer(outcome="dropped")
        return _failed(answer.error) if answer.result is None else _answered(answer.result)


class _StillsLink:
    """A call of Protect for each frame."""

    def __init__(self, client: clients.AsyncClient, options: clients.Options) -> None:
        self._client, self._options = client, options
        self._calls: deque[asyncio.Task[clients.Result]] = deque()

    async def send(self, jpeg: bytes) -> None:
        self._calls.append(asyncio.create_task(self._client.protect(jpeg, self._options)))

    async def receive(self) -> Answer:
        try:
            return _answered(await self._calls.popleft())
        except clients.ServiceError as error:
            return _failed(error)

    async def aclose(self) -> None:
        for call in self._calls:
            call.cancel()
        await asyncio.gather(*self._calls, return_exceptions=True)


def _answered(result: clients.Result) -> Answer:
    protected = sum(face.status == "protected" for face in result.faces)
    return Answer(
        protected=protected,
        masked=len(result.faces) - protected,
        stages_ms=result.timings_ms,
        server_ms=result.server_ms,
        batch_size=result.batch_size,
    )


def _failed(error: clients.ServiceError | None) -> Answer:
    """An error that every frame would meet ends the run."""
    if error and error.reason not in ("internal", "busy"):
        raise error
    return Answer(outcome="failed")


def _client(connection: Mapping[str, Any]) -> clients.AsyncClient:
    """It never reconnects, which would pass for slowness."""
    return clients.AsyncClient(**connection, retry=clients.Retry(give_up_s=0))


@asynccontextmanager
async def open_link(
    connection: Mapping[str, Any],
    options: clients.Options,
    live: bool,
    name: str,
    interval_s: float | None = None,
    visits: bool = False,
) -> AsyncIterator[ClientLink]:
    """One stream on its own connection."""
    async with _client(connection) as client:
        link = ClientLink(client, options, live, name, interval_s, visits)
        async with aclosing(link.answers):
            yield link


@asynccontextmanager
async def open_stills_link(
    connection: Mapping[str, Any], options: clients.Options
) -> AsyncIterator[Link]:
    async with _client(connection) as client, aclosing(_StillsLink(client, options)) as link:
        yield link
