"""The routes. They read the sessions' state, and never make a camera wait."""

import asyncio
import hmac
import threading
from collections.abc import Iterator, Sequence
from contextlib import AsyncExitStack, contextmanager
from pathlib import Path

from aiohttp import web
from aiohttp.typedefs import Handler
from prometheus_client import CollectorRegistry
from prometheus_client.exposition import choose_encoder

from sfumato.clients.edge.plan import Wall
from sfumato.clients.edge.status import Status
from sfumato.clients.edge.wall import views
from sfumato.web.guard import guard
from sfumato.web.site import add_page, serving


@contextmanager
def serve_wall(
    wall: Wall, statuses: Sequence[Status], registry: CollectorRegistry
) -> Iterator[int]:
    """Serves on a thread of its own, and gives the port that was bound."""
    app, stack = _Routes(wall, statuses, registry).app(), AsyncExitStack()
    loop = asyncio.new_event_loop()
    (thread := threading.Thread(target=loop.run_forever, daemon=True)).start()
    try:
        start = stack.enter_async_context(serving(app, wall.host, wall.port, wall.tls))
        yield asyncio.run_coroutine_threadsafe(start, loop).result()
    finally:
        asyncio.run_coroutine_threadsafe(stack.aclose(), loop).result()
        loop.call_soon_threadsafe(loop.stop)
        thread.join()
        loop.close()


class _Routes:
    def __init__(self, wall: Wall, statuses: Sequence[Status], registry: CollectorRegistry) -> None:
        self._wall, self._statuses, self._registry = wall, statuses, registry

    def app(self) -> web.Application:
        app = web.Application()
        guard(app, self._wall.host, self._wall.names, "http_hosts in the file's [agent] table")
        add_page(app, Path(__file__).with_name("page"))
        app.router.add_get("/healthz", self._health)
        for path, handler in {
            "/metrics": self._metrics,
            "/status": self._status,
            r"/frames/{camera:[0-9]{1,6}}": self._frame,
            "/crops/{visit}": self._crop,
        }.items():
            app.router.add_get(path, self._behind_token(handler))
        return app

    def _admits(self, request: web.Request) -> bool:
        scheme, _, given = request.headers.get("Authorization", "").partition(" ")
        return self._wall.token is None or (
            scheme.lower() == "bearer"
            and given.isascii()
            and hmac.compare_digest(given.strip(), self._wall.token)
        )

    def _behind_token(self, handler: Handler) -> Handler:
        async def checked(request: web.Request) -> web.StreamResponse:
            if not self._admits(request):
                challenge = {"WWW-Authenticate": "Bearer"}
                raise web.HTTPUnauthorized(text="this needs the wall's token", headers=challenge)
            return await handler(request)

        return checked

    async def _health(self, request: web.Request) -> web.Response:
        """A supervisor needs no token to learn that something is wrong, but does to learn what."""
        reasons = views.reasons(self._statuses)
        body = {"healthy": not reasons, **({"reasons": reasons} if self._admits(request) else {})}
        return web.json_response(body, status=503 if reasons else 200)

    async def _metrics(self, request: web.Request) -> web.Response:
        encode, kind = choose_encoder(request.headers.get("Accept", ""))
        return web.Response(body=encode(self._registry), headers={"Content-Type": kind})

    async def _status(self, _: web.Request) -> web.Response:
        return web.json_response(views.overview(self._statuses))

    async def _frame(self, request: web.Request) -> web.Response:
        for status in self._statuses[int(request.match_info["camera"]) :][:1]:
            if frame := views.current_frame(status):
                return web.Response(body=frame[1], content_type="image/jpeg")
        raise web.HTTPNotFound

    async def _crop(self, request: web.Request) -> web.Response:
        for status in self._statuses:
            timed = status.session.preview.visits.get(request.match_info["visit"])
            if timed and timed.visit.crop:
                return web.Response(body=timed.visit.crop.data, content_type="image/jpeg")
        raise web.HTTPNotFound
