"""Serves an application on a port, and a page's files in it."""

import logging
import ssl
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from pathlib import Path

from aiohttp import web
from aiohttp.http import HttpProcessingError

_TYPES = {".css": "text/css", ".html": "text/html", ".js": "text/javascript"}
_FLUSH_S = 2.0
_IDLE_S = 75.0

_log = logging.getLogger(__name__)
# aiohttp logs a garbled request with the line that it could not read, which may hold a token.
_log.addFilter(lambda r: not (r.exc_info and isinstance(r.exc_info[1], HttpProcessingError)))


def add_page(app: web.Application, folder: Path) -> None:
    """Serves the folder's index.html at /, and its scripts, its styles and base.css beside it."""
    for file in (Path(__file__).with_name("base.css"), *folder.iterdir()):
        if kind := _TYPES.get(file.suffix):
            path = "/" + file.name.removesuffix("index.html")
            add_file(app, path, file.read_bytes(), kind)


def add_file(app: web.Application, path: str, content: bytes, kind: str) -> None:
    async def send(_: web.Request) -> web.Response:
        charset = "utf-8" if kind.startswith("text/") else None
        return web.Response(body=content, content_type=kind, charset=charset)

    app.router.add_get(path, send)


@asynccontextmanager
async def serving(
    app: web.Application, host: str, port: int, tls: ssl.SSLContext | None = None
) -> AsyncIterator[int]:
    """Gives the port that was really bound. A handler is cancelled when its caller leaves."""
    runner = web.AppRunner(
        app,
        access_log=None,
        auto_decompress=False,
        handler_cancellation=True,
        keepalive_timeout=_IDLE_S,
        logger=_log,
        shutdown_timeout=_FLUSH_S,
    )
    await runner.setup()
    try:
        try:
            await web.TCPSite(runner, host, port, ssl_context=tls).start()
        except OSError:
            problem = "the port is in use, or the address is not this machine's"
            raise OSError(f"cannot serve HTTP on {host}:{port}: {problem}") from None
        yield runner.addresses[0][1]
    finally:
        await runner.cleanup()
