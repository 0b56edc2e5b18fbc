"""How many calls are open, and what becomes of those whose request never arrives."""

import asyncio
import mmap
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Literal

from sfumato.server.copying import read_aside
from sfumato.server.doorway import Doorway
from sfumato.server.memory import LARGE_REQUEST, Read
from sfumato.server.metrics import Metrics
from sfumato.server.refusals import Cause, Refusal
from sfumato.server.settings import Settings
from sfumato.server.turnstile import Turnstile
from sfumato.server.wire import Buffer

CallKind = Literal["stills", "streams"]
_WATCH_S = 0.05


@dataclass(eq=False)
class _Upload:
    began_at: float
    resident_bytes: int
    timeout: asyncio.Timeout
    refusal: tuple[Cause, str]

    def end(self) -> None:
        if not self.timeout.expired():
            self.timeout.reschedule(0)


class Admission:
    """`idle` is set while no call is open."""

    def __init__(self, settings: Settings, metrics: Metrics) -> None:
        self.idle = asyncio.Event()
        self.idle.set()
        self._settings = settings
        self._metrics = metrics
        self._limits = {"stills": settings.max_stills, "streams": settings.max_streams}
        self._open = dict.fromkeys(self._limits, 0)
        self._uploads: dict[str, list[_Upload]] = {kind: [] for kind in self._limits}
        self._watch: asyncio.TimerHandle | None = None
        self._turnstile = Turnstile()
        self._doorway = Doorway(self._turnstile.is_shut)

    @contextmanager
    def admitted(self, kind: CallKind) -> Iterator[None]:
        limit = self._limits[kind]
        if self._open[kind] >= limit and not self._evict_silent(kind):
            raise Refusal(Cause.BUSY, f"the server is at its limit of {limit} {kind} at once")
        self._open[kind] += 1
        self.idle.clear()
        try:
            with self._metrics.open_calls.labels(kind).track_inprogress():
                yield
        finally:
            self._open[kind] -= 1
            if not any(self._open.values()):
                self.idle.set()

    def watched(self, kind: CallKind, read: Read) -> Read:
        """`read`, for one call, within the limits on what it may take from others."""
        last_size: int | None = None

        async def watched_read() -> Buffer | None:
            nonlocal last_size
            if last_size is None:
                data = await self._first_request(kind, read)
            elif last_size > LARGE_REQUEST:
                data = await self._turnstile.read(read, first=False)
            else:
                data = await read()
            last_size = len(data or b"")
            return data

        return watched_read

    async def _first_request(self, kind: CallKind, read: Read) -> Buffer | None:
        """A still must arrive in time. A silent stream stays until its place is needed."""
        stall_s, still = self._settings.stall_timeout_s, kind == "stills"
        upload = _Upload(
            time.monotonic(),
            _resident_bytes() if still else 0,
            asyncio.timeout(stall_s if still else None),
            (Cause.STALLED, f"no complete request arrived in {stall_s:g} s"),
        )
        self._uploads[kind].append(upload)
        if still and self._watch is None:
            self._watch = asyncio.get_running_loop().call_later(_WATCH_S, self._watch_memory)
        try:
            async with upload.timeout:
                if still:
                    return await read_aside(read)
                return await self._doorway.read(partial(self._turnstile.read, read, first=True))
        except TimeoutError:
            raise Refusal(*upload.refusal) from None
        finally:
            with suppress(ValueError):
                self._uploads[kind].remove(upload)

    def _evict_silent(self, kind: CallKind) -> bool:
        uploads = self._uploads[kind]
        if not uploads or time.monotonic() - uploads[0].began_at < self._settings.stall_timeout_s:
            return False
        uploads.pop(0).end()
        return True

    def _watch_memory(self) -> None:
        """Half-received requests show only in the process's size. The oldest may always finish."""
        self._watch = None
        if not (uploads := self._uploads["stills"]):
            return
        if _resident_bytes() - uploads[0].resident_bytes > self._settings.memory_budget_bytes:
            for upload in uploads[1:]:
                if time.monotonic() - upload.began_at > _WATCH_S:
                    upload.refusal = Cause.BUSY, "the server is receiving too many bytes at once"
                    upload.end()
        self._watch = asyncio.get_running_loop().call_later(_WATCH_S, self._watch_memory)


def _resident_bytes() -> int:
    """0 on systems other than Linux."""
    try:
        return int(Path("/proc/self/statm").read_bytes().split()[1]) * mmap.PAGESIZE
    except FileNotFoundError:
        return 0
