"""How to reach a server, and when to try again."""

import math
import random
import time
from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from types import ModuleType

import grpc

from sfumato.clients.errors import RequestError, ServiceError, UnavailableError, from_rpc
from sfumato.clients.route import route_options

DEFAULT_TARGET = "127.0.0.1:50051"

_CHANNEL_OPTIONS = (
    ("grpc.max_receive_message_length", -1),
    # Without the ping timeout, a silent link goes unnoticed for a further minute.
    ("grpc.keepalive_time_ms", 20_000),
    ("grpc.keepalive_timeout_ms", 10_000),
    ("grpc.http2.ping_timeout_ms", 10_000),
    ("grpc.http2.max_pings_without_data", 0),
    # gRPC's own back-off grows to two minutes, and calls fail at once meanwhile.
    ("grpc.initial_reconnect_backoff_ms", 100),
    ("grpc.max_reconnect_backoff_ms", 1_000),
    ("grpc.use_local_subchannel_pool", 1),
)


@dataclass(frozen=True, kw_only=True)
class Tls:
    """PEM files. Without `ca`, public roots are trusted. `cert` and `key` are for mutual TLS."""

    ca: str | Path | None = None
    cert: str | Path | None = None
    key: str | Path | None = None

    def __post_init__(self) -> None:
        if (self.cert is None) != (self.key is None):
            raise RequestError("a client certificate and its key must be given together")


@dataclass(frozen=True, kw_only=True)
class Retry:
    """Back-off while a server is out of reach or busy. Delays double, with jitter.

    Attributes:
        give_up_s: How long to go on without progress. 0 never retries; `math.inf` never stops.
        at_start: Also wait for a server that has never answered. Otherwise a wrong address fails
            at once.
        on_retry: Is told of each failure that will be tried again. It must not block.
    """

    first_delay_s: float = 0.1
    max_delay_s: float = 5.0
    give_up_s: float = 60.0
    at_start: bool = False
    on_retry: Callable[[ServiceError], None] | None = None


class Connection(ABC):
    """What the blocking and asyncio clients share."""

    def __init__(
        self,
        target: str = DEFAULT_TARGET,
        *,
        token: str | None = None,
        tls: Tls | None = None,
        allow_insecure: bool = False,
        proxy: str | None = None,
        timeout_s: float = 60.0,
        retry: Retry | None = None,
    ) -> None:
        """
        Args:
            target: HOST:PORT.
            token: A bearer token.
            tls: `None` connects in plain text, which is for loopback.
            allow_insecure: Permits plain text to any other host.
            proxy: http://HOST:PORT. Without it, only TLS follows the environment's proxy.
                Loopback never goes through one.
            timeout_s: The deadline of a call, retries included; on a stream, the longest wait
                for an answer before the client reconnects.
        """
        token = (token or "").strip()
        if not (token.isascii() and token.isprintable()):
            raise RequestError("a token must be printable ASCII")
        self.target = target
        self._channel_options = _CHANNEL_OPTIONS + route_options(
            target, tls=tls is not None, allow_insecure=allow_insecure, proxy=proxy
        )
        self._metadata = (("authorization", f"Bearer {token}"),) if token else ()
        self._timeout_s = timeout_s
        self._retry = retry or Retry()
        self._reached = self._retry.at_start
        self._open(tls)

    @abstractmethod
    def _open(self, tls: Tls | None) -> None: ...

    def _channel(self, api: ModuleType, tls: Tls | None) -> grpc.Channel:
        """A channel from `grpc` or `grpc.aio`."""
        if tls is None:
            return api.insecure_channel(self.target, self._channel_options)
        pems = (Path(path).read_bytes() if path else None for path in (tls.ca, tls.key, tls.cert))
        credentials = grpc.ssl_channel_credentials(*pems)
        return api.secure_channel(self.target, credentials, self._channel_options)


class Attempts:
    """The failures of one call or stream since it last made progress."""

    def __init__(self, connection: Connection, timeout_s: float = math.inf) -> None:
        self._connection = connection
        self._deadline = time.monotonic() + timeout_s
        self._delay_s = 0.0
        self._give_up_at = math.inf
        self._connected_at = 0.0

    @property
    def remaining_s(self) -> float | None:
        return None if self._deadline == math.inf else self._deadline - time.monotonic()

    def succeed(self) -> None:
        self._connection._reached = True
        self._delay_s = 0.0
        self._give_up_at = math.inf

    def connect(self) -> None:
        """Reaching the server is not yet progress: it may refuse the stream, or fail on a frame."""
        self._connection._reached = True
        self._connected_at = time.monotonic()

    def disconnect(self, *, idle: bool) -> None:
        """A stream that stayed up with nothing to send was healthy."""
        if idle and time.monotonic() - self._connected_at > self._connection._retry.max_delay_s:
            self.succeed()

    def delay_after(self, failure: grpc.RpcError | ServiceError) -> float:
        """Seconds to wait before trying again. Raises the failure if that is of no use."""
        connection, retry, now = self._connection, self._connection._retry, time.monotonic()
        error = (
            failure if isinstance(failure, ServiceError) else from_rpc(failure, connection.target)
        )
        self._give_up_at = min(self._give_up_at, now + retry.give_up_s)
        self._delay_s = min(max(2 * self._delay_s, retry.first_delay_s), retry.max_delay_s)
        delay_s = self._delay_s * random.uniform(0.5, 1)
        passing = isinstance(error, UnavailableError) and (
            connection._reached or error.reason == "busy"
        )
        if passing and now + delay_s < min(self._give_up_at, self._deadline):
            if retry.on_retry:
                retry.on_retry(error)
            return delay_s
        raise error from None
