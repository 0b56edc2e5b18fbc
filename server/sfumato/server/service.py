"""The three calls, admission and the engine's life, apart from any transport."""

import asyncio
import logging
from collections.abc import AsyncGenerator, AsyncIterator, Awaitable, Callable, Iterator
from contextlib import aclosing, contextmanager
from importlib.metadata import version

from sfumato.pipeline.engine import Engine
from sfumato.pipeline.errors import InputError
from sfumato.runtime.errors import BackendError
from sfumato.server.auth import Gate, Rights
from sfumato.server.batching import Batcher, Outcome
from sfumato.server.metrics import Metrics
from sfumato.server.refusals import Cause, Refusal, refusal_for
from sfumato.server.requests import read_order, read_wishes
from sfumato.server.runner import Runner
from sfumato.server.scheduler import Kind, Lane
from sfumato.server.settings import Settings
from sfumato.server.streams import Arrival, Session
from sfumato.v1 import sfumato_pb2 as pb

_log = logging.getLogger(__name__)
_MAX_STILL_BYTES = 1 << 30


class Service:
    """Create it inside its event loop. Calls that come before `start` has finished wait for it.

    Attributes:
        fault: What made the back end unusable. `failed` is set with it.
    """

    def __init__(self, settings: Settings, engine: Engine | None = None) -> None:
        self.gate = Gate(settings)
        self.metrics = Metrics()
        self.fault: BackendError | None = None
        self.failed = asyncio.Event()
        self._settings = settings
        self._runner = Runner(settings, engine)
        self._batcher = Batcher(settings, self._runner, self.metrics, self._fail)
        self._version = version("sfumato")
        self._stills = Lane(Kind.STILLS)
        self._still_bytes = 0
        self._calls = {"stills": 0, "streams": 0}
        self._sessions: set[Session] = set()
        self._started = asyncio.Event()
        self._idle = asyncio.Event()
        self._idle.set()
        self._stopping = False

    @property
    def engine(self) -> Engine:
        return self._runner.engine

    async def start(self) -> None:
        await self._runner.open()
        self.metrics.describe(self._version, self.engine.info)
        self._started.set()

    def drain(self) -> None:
        """Refuses new work. What was accepted is still answered."""
        self._stopping = True
        self._started.set()
        self.metrics.ready.set(0)
        for session in self._sessions:
            session.drain()

    async def idle(self) -> None:
        await self._idle.wait()

    async def close(self) -> None:
        self.drain()
        self._batcher.halt(_stopping())
        await self._runner.close()

    async def info(self, rights: Rights) -> pb.GetServerInfoResponse:
        await self._serving()
        settings, info = self._settings, self.engine.info
        return pb.GetServerInfoResponse(
            server_version=self._version,
            bundle_name=info.bundle_name,
            bundle_version=info.bundle_version,
            profile=info.profile,
            backend=info.backend,
            modes=[pb.Mode.Value(f"MODE_{mode.name}") for mode in info.modes],
            members=info.members,
            may_choose_members=rights.chooses_members,
            limits=pb.Limits(
                max_image_bytes=settings.max_image_bytes,
                max_pixels=settings.max_pixels,
                max_faces=info.max_faces,
                max_streams=settings.max_streams,
                min_strength=settings.min_strength,
            ),
        )

    async def protect(
        self, rights: Rights, read: Callable[[], Awaitable[tuple[pb.ProtectRequest | None, int]]]
    ) -> pb.ProtectResponse:
        """`read` fetches the request and its size, and is called only once there is room."""
        with self._admitted("stills", self._settings.max_stills):
            await self._serving()
            outcome = await self._protect(rights, *await read())
        self.metrics.count_answer(outcome)
        if isinstance(outcome, Refusal):
            raise refusal_for(outcome)
        return pb.ProtectResponse(result=outcome)

    async def stream(
        self, rights: Rights, arrivals: AsyncIterator[Arrival]
    ) -> AsyncGenerator[pb.ProtectStreamResponse, None]:
        with self._admitted("streams", self._settings.max_streams):
            await self._serving()
            session = Session(self._batcher, self._settings, self.metrics, rights)
            self._sessions.add(session)
            self._batcher.scheduler.streams += 1
            try:
                async with aclosing(session.answers(arrivals)) as answers:
                    async for answer in answers:
                        yield answer
            finally:
                self._sessions.remove(session)
                self._batcher.scheduler.streams -= 1

    async def _protect(
        self, rights: Rights, request: pb.ProtectRequest | None, size: int
    ) -> Outcome:
        if request is None:
            return Refusal(Cause.INVALID_INPUT, "the request is not a ProtectRequest")
        try:
            order = read_order(request, size, read_wishes(request.options, rights), self._settings)
        except (InputError, Refusal) as error:
            return refusal_for(error)
        if self._still_bytes and self._still_bytes + size > _MAX_STILL_BYTES:
            return Refusal(Cause.BUSY, "the server holds too many bytes of waiting stills")
        self._still_bytes += size
        try:
            return await self._batcher.submit(self._stills, order)
        finally:
            self._still_bytes -= size

    @contextmanager
    def _admitted(self, kind: str, limit: int) -> Iterator[None]:
        if self._calls[kind] >= limit:
            raise Refusal(Cause.BUSY, f"the server is at its limit of {limit} {kind} at once")
        self._calls[kind] += 1
        self._idle.clear()
        try:
            with self.metrics.open_calls.labels(kind).track_inprogress():
                yield
        finally:
            self._calls[kind] -= 1
            if not any(self._calls.values()):
                self._idle.set()

    async def _serving(self) -> None:
        await self._started.wait()
        if self._stopping:
            raise _stopping()

    def _fail(self, fault: BackendError) -> None:
        _log.critical("backend_failed", exc_info=fault)
        self.fault = fault
        self.failed.set()
        self.drain()
        self._batcher.halt(Refusal(Cause.UNAVAILABLE, "the server's back end has failed"))


def _stopping() -> Refusal:
    return Refusal(Cause.UNAVAILABLE, "the server is stopping")
