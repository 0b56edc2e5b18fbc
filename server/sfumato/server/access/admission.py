"""How many calls are open, and what becomes of those whose request never arrives."""

import asyncio
import time
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager

from sfumato.server.access.rights import Rights
from sfumato.server.calls import Method, Read
from sfumato.server.messages.refusals import Cause, Refusal
from sfumato.server.settings import Settings
from sfumato.server.telemetry.metrics import Metrics

_KINDS = {Method.STILL: "stills", Method.STREAM: "streams", Method.INFO: "inquiries"}


class Admission:
    """`idle` is set while no call is open."""

    def __init__(self, settings: Settings, metrics: Metrics) -> None:
        self.idle = asyncio.Event()
        self.idle.set()
        self._settings = settings
        self._metrics = metrics
        self._open: Counter[Method] = Counter()
        self._streams: Counter[str] = Counter()  # by tenant
        # The streams that have sent nothing yet, oldest first, and since when.
        self._silent: dict[asyncio.Timeout, float] = {}

    @contextmanager
    def admitted(self, method: Method, rights: Rights) -> Iterator[None]:
        stream, kind = method is Method.STREAM, _KINDS[method]
        limit = self._settings.max_streams if stream else self._settings.max_stills
        share = rights.policy.max_streams(limit)
        if stream and share < limit and self._streams[rights.tenant] >= share:
            # Clients wait and try again after BUSY, which would be in vain with no share at all.
            cause = Cause.BUSY if share else Cause.NOT_ALLOWED
            raise Refusal(cause, f"this tenant is at its limit of {share} streams at once")
        if self._open[method] >= limit and not (stream and self._evict_silent_stream()):
            raise Refusal(Cause.BUSY, f"the server is at its limit of {limit} {kind} at once")
        self._open[method] += 1
        self._streams[rights.tenant] += stream
        self.idle.clear()
        try:
            with self._metrics.open_calls.labels(kind).track_inprogress():
                yield
        finally:
            self._open[method] -= 1
            self._streams[rights.tenant] -= stream
            if not self._open.total():
                self.idle.set()

    async def first_request(self, method: Method, read: Read) -> bytes | None:
        """It must arrive in time, but a silent stream stays until its place is needed."""
        stall_s, stream = self._settings.stall_timeout_s, method is Method.STREAM
        timeout = asyncio.timeout(None if stream else stall_s)
        if stream:
            self._silent[timeout] = time.monotonic()
        try:
            async with timeout:
                return await read()
        except TimeoutError:
            raise Refusal(Cause.STALLED, f"no complete request arrived in {stall_s:g} s") from None
        finally:
            self._silent.pop(timeout, None)

    def _evict_silent_stream(self) -> bool:
        for timeout, since in self._silent.items():
            if time.monotonic() - since >= self._settings.stall_timeout_s:
                del self._silent[timeout]
                timeout.reschedule(0)
                return True
        return False
