"""Load through the Python client, as a camera would send it."""

import asyncio
from collections.abc import AsyncIterator, Mapping
from contextlib import aclosing, asynccontextmanager
from typing import Any

from sfumato import clients
from sfumato.benchmarks.speed.load import Answer

# The load decides how many frames are in flight, so the client must never hold one back.
_NO_WINDOW = 2**30


class ClientLink:
    def __init__(
        self,
        client: clients.AsyncClient,
        options: clients.Options,
        live: bool,
        name: str,
        window: int | None = None,
    ) -> None:
        self._frames: asyncio.Queue[bytes] = asyncio.Queue()
        delivery = clients.StreamOptions(live=live, stream_id=name, window=window or _NO_WINDOW)
        self.answers = client.stream(self._source(), options, delivery)

    async def _source(self) -> AsyncIterator[bytes]:
        while True:
            yield await self._frames.get()
            # Lets the client write this frame before a live one behind it takes its place.
            await asyncio.sleep(0)

    async def send(self, jpeg: bytes) -> None:
        self._frames.put_nowait(jpeg)

    async def receive(self) -> Answer:
        return self.count(await anext(self.answers))

    def count(self, answer: clients.Answer) -> Answer:
        if (result := answer.result) is None:
            if answer.status in ("dropped", "expired"):
                return Answer(outcome="dropped")
            if answer.error and answer.error.reason not in ("internal", "busy"):
                raise answer.error
            return Answer(outcome="failed")
        protected = sum(face.status == "protected" for face in result.faces)
        return Answer(
            protected=protected,
            masked=len(result.faces) - protected,
            stages_ms=result.timings_ms,
            server_ms=result.server_ms,
            batch_size=result.batch_size,
        )


@asynccontextmanager
async def open_link(
    connection: Mapping[str, Any],
    options: clients.Options,
    live: bool,
    name: str,
    window: int | None = None,
) -> AsyncIterator[ClientLink]:
    """One stream on its own connection. It never reconnects, which would pass for slowness."""
    async with clients.AsyncClient(**connection, retry=clients.Retry(give_up_s=0)) as client:
        link = ClientLink(client, options, live, name, window)
        async with aclosing(link.answers):
            yield link
