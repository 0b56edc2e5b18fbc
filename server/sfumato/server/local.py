"""A server inside this process, for demos, benchmarks and tests."""

import asyncio
import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any

from sfumato.pipeline.engine import Engine
from sfumato.server.server import Server
from sfumato.server.settings import check_settings

if TYPE_CHECKING:
    from aiohttp.web import RouteDef


@contextmanager
def local_server(
    engine: Engine | None = None, *, demo: "Sequence[RouteDef]" = (), **settings: Any
) -> Iterator[Server]:
    """Runs a warm server on a free loopback port, on a thread of its own.

        with local_server(backend="cpu") as server, Client(server.address) as client: ...

    `settings` are fields of `Settings`; the environment is not read. From asyncio code, use
    `async with Server(...)`, since grpc.aio works best with one event loop at a time.
    """
    server = Server(check_settings({"listen": "127.0.0.1:0", **settings}), engine, demo=demo)
    loop = asyncio.new_event_loop()
    thread = threading.Thread(target=loop.run_forever, name="sfumato-server", daemon=True)
    thread.start()
    try:
        asyncio.run_coroutine_threadsafe(server.__aenter__(), loop).result()
        try:
            yield server
        finally:
            asyncio.run_coroutine_threadsafe(server.__aexit__(), loop).result()
    finally:
        loop.call_soon_threadsafe(loop.stop)
        thread.join()
        loop.close()
