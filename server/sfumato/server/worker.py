"""One engine, and the stills and streams that it serves."""

import asyncio
import logging
import time
from collections import defaultdict
from collections.abc import AsyncGenerator, Callable
from contextlib import aclosing

from sfumato.pipeline import Engine, InputError
from sfumato.pipeline.engine import EngineInfo
from sfumato.runtime.errors import BackendError
from sfumato.server import wire
from sfumato.server.admission import CallKind
from sfumato.server.auth import Rights
from sfumato.server.batching import Batcher, Outcome
from sfumato.server.memory import Budget, Claim, Read
from sfumato.server.metrics import Metrics
from sfumato.server.refusals import Cause, Refusal, out_of_memory, refusal_for, stopping
from sfumato.server.replies import Receipt
from sfumato.server.requests import read_order, read_wishes
from sfumato.server.runner import Runner
from sfumato.server.scheduler import Kind, Lane
from sfumato.server.settings import Settings
from sfumato.server.streams import Session
from sfumato.v1 import sfumato_pb2 as pb

_log = logging.getLogger(__name__)


class Worker:
    """`on_fatal` is told when the back end has failed for good."""

    def __init__(
        self,
        settings: Settings,
        metrics: Metrics,
        on_fatal: Callable[[BackendError], None],
        engine: Engine | None = None,
    ) -> None:
        self._settings = settings
        self._metrics = metrics
        self._on_fatal = on_fatal
        self._budget = Budget(settings.memory_budget_bytes)
        self._runner = Runner(settings, engine)
        self._batcher: Batcher | None = None
        # Large and refined stills queue apart, so that others do not wait behind them.
        self._stills: dict[tuple[bool, bool], Lane] = defaultdict(lambda: Lane(Kind.STILLS))
        self._sessions: set[Session] = set()
        self._draining = self._failed = False
        metrics.memory.set_function(lambda: self._budget.used_bytes)

    async def open(self) -> EngineInfo:
        await self._runner.open()
        self._batcher = Batcher(self._settings, self._runner, self._metrics, self._fail)
        self._budget.pictures.on_release = self._batcher.wake
        self._info = self._runner.engine.info
        return self._info

    def drain(self) -> None:
        """Streams stop reading. What they have read is still answered, and so are stills."""
        self._draining = True
        for session in self._sessions:
            session.drain()

    async def close(self) -> None:
        self.drain()
        if self._batcher is not None:
            self._batcher.halt(stopping())
        await self._runner.close(self._failed)

    def answers(self, kind: CallKind, rights: Rights, read: Read) -> AsyncGenerator[bytes, None]:
        """A call's responses. Each counts against the budget until the next is asked for."""
        assert self._batcher is not None
        return (self._still if kind == "stills" else self._stream)(self._batcher, rights, read)

    async def _still(
        self, batcher: Batcher, rights: Rights, read: Read
    ) -> AsyncGenerator[bytes, None]:
        request, picture = Claim(self._budget.requests), Claim(self._budget.pictures)
        try:
            try:
                outcome = await (await self._submit(batcher, rights, read, request, picture))
            except (InputError, Refusal) as error:
                outcome = refusal_for(error)
            request.release()
            self._metrics.count_answer(outcome, rights.tenant)
            if isinstance(outcome, Refusal):
                raise refusal_for(outcome)
            yield outcome
        finally:
            request.release()
            picture.release()

    async def _submit(
        self, batcher: Batcher, rights: Rights, read: Read, request: Claim, picture: Claim
    ) -> asyncio.Future[Outcome]:
        if (data := await request.read(read, 0)) is None:
            raise InputError("the call has no ProtectRequest")
        if not request.is_affordable():
            raise out_of_memory()
        arrived_at = time.monotonic()
        message, content = wire.parse(pb.ProtectRequest, data)
        wishes = read_wishes(message.options, rights)
        order = await read_order(message, content, wishes, self._settings)
        receipt = Receipt(pb.ProtectResponse(), wishes, arrived_at, self._info)
        large = picture.share.is_large(order.working_bytes)
        lane = self._stills[large, wishes.options.refines_faces]
        return batcher.submit(lane, order, receipt, picture, None)

    async def _stream(
        self, batcher: Batcher, rights: Rights, read: Read
    ) -> AsyncGenerator[bytes, None]:
        if self._draining:
            raise stopping()
        session = Session(batcher, self._budget, self._settings, self._metrics, rights, self._info)
        self._sessions.add(session)
        batcher.scheduler.streams += 1
        try:
            async with aclosing(session.answers(read)) as answers:
                async for answer in answers:
                    yield answer
                    del answer  # or an idle stream would keep its last reply
        finally:
            self._sessions.remove(session)
            batcher.scheduler.streams -= 1

    def _fail(self, fault: BackendError) -> None:
        assert self._batcher is not None
        _log.critical("backend_failed", exc_info=fault)
        self._failed = True
        self.drain()
        self._batcher.halt(Refusal(Cause.UNAVAILABLE, "the server's back end has failed"))
        self._on_fatal(fault)
