"""The gRPC server: ports, TLS, health, reflection, and stopping well."""

import asyncio
import contextlib
import logging
import signal
import time
from collections.abc import Callable
from dataclasses import asdict
from typing import Self

import grpc
import prometheus_client
from grpc_health.v1 import health, health_pb2, health_pb2_grpc
from grpc_reflection.v1alpha import reflection

from sfumato.pipeline.engine import Engine
from sfumato.pipeline.errors import InputError
from sfumato.server.handlers import SERVICE_NAME, Handlers
from sfumato.server.service import Service
from sfumato.server.settings import Settings, split_address
from sfumato.server.tls import Certificates

_log = logging.getLogger(__name__)

KEEPALIVE = (
    ("grpc.keepalive_time_ms", 20_000),
    ("grpc.keepalive_timeout_ms", 10_000),
    ("grpc.http2.ping_timeout_ms", 10_000),
    ("grpc.keepalive_permit_without_calls", 1),
    ("grpc.http2.max_pings_without_data", 0),
    # Half of the ten seconds that clients are promised, since their timers drift.
    ("grpc.http2.min_ping_interval_without_data_ms", 5_000),
)
_OPTIONS = (
    # Otherwise a second server shares the port without a word, with another secret.
    ("grpc.so_reuseport", 0),
    # Left to size its own windows, gRPC takes in some 50 MB that we have not asked for from each
    # fast stream. A fixed 2 MiB still carries 160 Mbit/s over a round trip of 100 ms.
    ("grpc.http2.bdp_probe", 0),
    ("grpc.http2.lookahead_bytes", 2 << 20),
    ("grpc.http2.max_frame_size", 1 << 20),
)
# An image up to this much over the limit gets our own refusal, and leaves its stream open.
_OVERSIZE_BYTES = 64 << 20
# For the last replies to leave. A health watch would hold the server for all of it.
_FLUSH_S = 2.0


class Server:
    """`async with Server(settings) as server` is ready and warm on entry, and drains on exit.

    Args:
        engine: Served in place of one opened from the settings, and left open. Do not use it
            meanwhile.

    Attributes:
        address: HOST:PORT, with the port that was really bound.
        metrics_address: The same for metrics, if the settings ask for them.
    """

    def __init__(self, settings: Settings | None = None, engine: Engine | None = None) -> None:
        self.address = ""
        self.metrics_address: str | None = None
        self._settings = settings or Settings()
        self._engine = engine
        self._cleanup = contextlib.AsyncExitStack()

    async def __aenter__(self) -> Self:
        started_at = time.monotonic()
        self._certificates = Certificates(self._settings) if self._settings.tls_cert else None
        async with contextlib.AsyncExitStack() as stack:
            self._service = Service(self._settings, self._engine)
            stack.push_async_callback(self._service.close)
            self._serve_metrics(stack)
            await self._listen()
            stack.push_async_callback(self._drain)
            self._service.on_ready = lambda ready: asyncio.create_task(self._set_health(ready))
            await self._service.start()
            await self._set_health(True)
            self._cleanup = stack.pop_all()
        facts = {"listen": self.address, "metrics": self.metrics_address}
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
        self._service.replace_tokens(settings)

    async def _listen(self) -> None:
        settings = self._settings
        largest = ("grpc.max_receive_message_length", settings.max_image_bytes + _OVERSIZE_BYTES)
        server = self._grpc = grpc.aio.server(options=(*KEEPALIVE, *_OPTIONS, largest))
        handlers = Handlers(self._service, settings.stall_timeout_s)
        handlers.add_to(server)
        self._health = health.aio.HealthServicer()
        await self._set_health(False)
        health_pb2_grpc.add_HealthServicer_to_server(self._health, server)
        names = (SERVICE_NAME, health.SERVICE_NAME, reflection.SERVICE_NAME)
        reflection.enable_server_reflection(names, server)
        try:
            if self._certificates is None:
                port = server.add_insecure_port(settings.listen)
            else:
                port = server.add_secure_port(settings.listen, self._certificates.credentials())
        except RuntimeError:
            problem = "the port is in use, or the address is not this machine's"
            raise OSError(f"cannot listen on {settings.listen}: {problem}") from None
        self.address, handlers.port = _with_port(settings.listen, port), port
        await server.start()

    def _serve_metrics(self, stack: contextlib.AsyncExitStack) -> None:
        if (address := self._settings.metrics_listen) is None:
            return
        host, port = split_address(address)
        try:
            http, _ = prometheus_client.start_http_server(
                port, host, self._service.metrics.registry
            )
        except OSError as error:
            raise OSError(f"cannot serve metrics on {address}: {error.strerror}") from None
        stack.callback(http.server_close)
        stack.push_async_callback(asyncio.to_thread, http.shutdown)
        self.metrics_address = _with_port(address, http.server_port)

    async def _set_health(self, ready: bool) -> None:
        statuses = health_pb2.HealthCheckResponse
        for name in ("", SERVICE_NAME):
            await self._health.set(name, statuses.SERVING if ready else statuses.NOT_SERVING)

    async def _drain(self) -> None:
        _log.info("draining")
        await self._health.enter_graceful_shutdown()
        self._service.drain()
        try:
            await asyncio.wait_for(self._service.idle(), self._settings.drain_timeout_s)
        except TimeoutError:
            _log.warning("drain_timed_out")
        await self._grpc.stop(_FLUSH_S)


async def serve(settings: Settings, load: Callable[[], Settings]) -> None:
    """Serves until SIGTERM or SIGINT. Raises BackendError after a fatal fault.

    `load` reads the settings again, on SIGHUP.
    """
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
