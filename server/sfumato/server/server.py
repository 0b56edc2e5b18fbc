"""A running server: its ports, its signals, and stopping well."""

import asyncio
import contextlib
import logging
import signal
import time
from collections.abc import Callable, Sequence
from dataclasses import asdict
from typing import TYPE_CHECKING, Self

import prometheus_client

from sfumato.media.core_dumps import forbid_core_dumps
from sfumato.pipeline.engine import Engine
from sfumato.pipeline.errors import InputError
from sfumato.server.service import Service
from sfumato.server.settings import Settings, split_address
from sfumato.server.telemetry.traces import export_traces
from sfumato.server.transport.grpc import GrpcTransport
from sfumato.server.transport.tls import Certificates

if TYPE_CHECKING:
    from aiohttp.web import RouteDef

_log = logging.getLogger(__name__)


class Server:
    """`async with Server(settings) as server` is ready and warm on entry, and drains on exit.

    Args:
        engine: Served in place of one opened from the settings, and left open. Do not use it
            meanwhile.
        demo: Further HTTP routes, which give the page its samples.

    Attributes:
        address: HOST:PORT, with the port that was really bound.
        http_address: The same for HTTP, if the settings ask for it.
        metrics_address: The same for metrics.
        metrics: Their Prometheus registry, once it has been entered.
    """

    def __init__(
        self,
        settings: Settings | None = None,
        engine: Engine | None = None,
        *,
        demo: "Sequence[RouteDef]" = (),
    ) -> None:
        self.address = ""
        self.http_address: str | None = None
        self.metrics_address: str | None = None
        self._settings = settings or Settings()
        self._engine = engine
        self._demo = demo
        self._cleanup = contextlib.AsyncExitStack()

    async def __aenter__(self) -> Self:
        started_at = time.monotonic()
        self._certificates = Certificates(self._settings) if self._settings.tls_cert else None
        async with contextlib.AsyncExitStack() as stack:
            self._service = Service(self._settings, self._engine)
            self.metrics = self._service.metrics.registry
            stack.push_async_callback(self._service.close)
            self._serve_metrics(stack)
            await self._serve_http(stack)
            grpc = GrpcTransport(self._service, self._settings, self._certificates)
            self.address = _with_port(self._settings.listen, await grpc.start())
            stack.push_async_callback(grpc.stop)
            stack.push_async_callback(self._drain)
            self._service.on_ready = lambda ready: asyncio.create_task(grpc.set_ready(ready))
            await self._service.start()
            await grpc.set_ready(True)
            self._cleanup = stack.pop_all()
        facts = {"listen": self.address, "http": self.http_address, "metrics": self.metrics_address}
        facts |= asdict(self._service.engine_info)
        seconds = round(time.monotonic() - started_at, 3)
        _log.info("ready", extra={"facts": {**facts, "seconds": seconds}})
        return self

    async def __aexit__(self, *_: object) -> None:
        await self._cleanup.aclose()

    async def wait(self) -> None:
        """Returns never: it raises BackendError once the back end has failed for good."""
        await self._service.failed.wait()
        assert self._service.fault is not None
        raise self._service.fault

    def reload(self, settings: Settings) -> None:
        """Takes the tokens and the TLS files of `settings`, or raises and changes nothing."""
        for name in ("tokens", "tls_cert", "tls_client_ca"):
            if bool(getattr(settings, name)) != bool(getattr(self._settings, name)):
                raise InputError(f"turning {name} on or off needs a restart")
        if self._certificates is not None:
            self._certificates.load(settings)
        self._service.tokens.load(settings)

    async def _serve_http(self, stack: contextlib.AsyncExitStack) -> None:
        if (address := self._settings.http_listen) is None:
            return
        # Not at the top: aiohttp would slow the start of every other server, and of each worker.
        from sfumato.server.transport.http.routes import application
        from sfumato.web.site import serving

        host, port = split_address(address)
        app = application(self._service, self._settings, host, self._demo)
        tls = self._certificates.context if self._certificates else None
        port = await stack.enter_async_context(serving(app, host, port, tls))
        self.http_address = _with_port(address, port)

    def _serve_metrics(self, stack: contextlib.AsyncExitStack) -> None:
        if (address := self._settings.metrics_listen) is None:
            return
        host, port = split_address(address)
        try:
            http, _ = prometheus_client.start_http_server(port, host, self.metrics)
        except OSError as error:
            raise OSError(f"cannot serve metrics on {address}: {error.strerror}") from None
        stack.callback(http.server_close)
        stack.push_async_callback(asyncio.to_thread, http.shutdown)
        self.metrics_address = _with_port(address, http.server_port)

    async def _drain(self) -> None:
        _log.info("draining")
        self._service.drain()
        try:
            await asyncio.wait_for(self._service.idle(), self._settings.drain_timeout_s)
        except TimeoutError:
            _log.warning("drain_timed_out")


async def serve(settings: Settings, load: Callable[[], Settings]) -> None:
    """Serves until SIGTERM or SIGINT. Raises BackendError after a fatal fault.

    `load` reads the settings again, on SIGHUP.
    """
    forbid_core_dumps()
    export_traces()
    if not settings.secret:
        hint = "looks will change at each restart; set --secret-file or SFUMATO_SECRET"
        _log.warning("random_secret", extra={"facts": {"message": hint}})
    loop, task = asyncio.get_running_loop(), asyncio.current_task()
    assert task is not None

    def stop() -> None:
        task.cancel()
        for number in (signal.SIGTERM, signal.SIGINT):
            loop.remove_signal_handler(number)
            signal.signal(number, signal.SIG_DFL)  # a second signal ends the process at once

    def reload() -> None:
        try:
            server.reload(load())
        except (InputError, OSError) as error:
            _log.error("reload_failed", extra={"facts": {"message": str(error)}})
        else:
            _log.info("reloaded")

    server = Server(settings)
    loop.add_signal_handler(signal.SIGHUP, reload)
    for number in (signal.SIGTERM, signal.SIGINT):
        loop.add_signal_handler(number, stop)
    with contextlib.suppress(asyncio.CancelledError):
        async with server:
            await server.wait()
    _log.info("stopped")


def _with_port(address: str, port: int) -> str:
    return f"{address.rpartition(':')[0]}:{port}"
