"""One engine, and the calls that it answers."""

import asyncio
import logging
import time
from collections import defaultdict
from collections.abc import Callable
from contextlib import aclosing

from sfumato.pipeline import Engine, InputError
from sfumato.pipeline.engine import EngineInfo
from sfumato.runtime.errors import BackendError
from sfumato.server.access.rights import Rights
from sfumato.server.calls import Method, Read, Responses
from sfumato.server.messages.options import read_options
from sfumato.server.messages.refusals import Cause, Refusal, refusal_for, stopping
from sfumato.server.messages.replies import Reply, write_info
from sfumato.server.messages.requests import Request, parse, read_request
from sfumato.server.scheduling.batcher import Batcher
from sfumato.server.scheduling.memory import Budget, Claim
from sfumato.server.scheduling.runner import Runner
from sfumato.server.scheduling.scheduler import Kind, Lane
from sfumato.server.settings import Settings
from sfumato.server.telemetry.metrics import Metrics
from sfumato.server.workers.streams import Session
from sfumato.v1 import sfumato_pb2 as pb

_log = logging.getLogger(__name__)


class Worker:
    """`on_fatal` is told when the back end has failed for good, or hangs."""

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
        self._batcher: Batcher
        # Large and refined stills queue apart, so that others do not wait behind them.
        self._stills: dict[tuple[bool, bool], Lane] = defaultdict(lambda: Lane(Kind.STILLS))
        self._sessions: set[Session] = set()
        self._opened = self._draining = self._failed = False
        metrics.memory.set_function(lambda: self._budget.used_bytes)

    async def open(self) -> EngineInfo:
        await self._runner.open()
        memory = self._budget.pictures
        self._batcher = Batcher(self._settings, self._runner, memory, self._metrics, self._fail)
        self._opened = True
        return self._runner.engine.info

    def drain(self) -> None:
        """Streams stop reading. What they have read is still answered, and so are stills."""
        self._draining = True
        for session in self._sessions:
            session.drain()

    async def close(self) -> None:
        self.drain()
        if self._opened:
            self._batcher.halt(stopping())
        await self._runner.close(self._failed)

    def responses(self, method: Method, rights: Rights, read: Read) -> Responses:
        calls = {Method.STILL: self._still, Method.STREAM: self._stream, Method.INFO: self._info}
        return calls[method](rights, read)

    async def _info(self, rights: Rights, read: Read) -> Responses:
        message, engine = parse(pb.GetServerInfoRequest, await read()), self._runner.engine
        gallery_id = ""
        if message.HasField("options"):
            options = read_options(message.options, rights, engine).pipeline
            gallery_id = await asyncio.to_thread(engine.gallery_id, options)
        yield write_info(engine.info, self._settings, rights, gallery_id)

    async def _still(self, rights: Rights, read: Read) -> Responses:
        try:
            request, reply = await self._read_still(rights, read)
            large = self._budget.pictures.is_large(request.working_bytes)
            lane = self._stills[large, request.options.pipeline.refines_faces]
            if not self._budget.takes_request(lane, len(request.content)):
                raise Refusal(Cause.BUSY, "the server's memory budget is used up")
        except (InputError, Refusal) as error:
            self._metrics.count_answer(refusal_for(error), rights.tenant)
            raise
        request_claim = Claim(self._budget.requests, lane)
        picture_claim = Claim(self._budget.pictures, lane)
        try:
            request_claim.set(len(request.content))
            outcome = await self._batcher.answer(lane, request, reply, picture_claim)
            del request
            request_claim.release()
            self._metrics.count_answer(outcome, rights.tenant)
            if isinstance(outcome, Refusal):
                raise refusal_for(outcome)
            yield outcome
        finally:
            request_claim.release()
            picture_claim.release()

    async def _read_still(self, rights: Rights, read: Read) -> tuple[Request, Reply]:
        message = parse(pb.ProtectRequest, await read())
        options = read_options(message.options, rights, self._runner.engine)
        reply = Reply(pb.ProtectResponse(), options, time.monotonic())
        return await read_request(message, options, self._settings), reply

    async def _stream(self, rights: Rights, read: Read) -> Responses:
        if self._draining:
            raise stopping()
        batcher, engine = self._batcher, self._runner.engine
        session = Session(batcher, self._budget, engine, self._settings, self._metrics, rights)
        self._sessions.add(session)
        batcher.scheduler.streams += 1
        try:
            async with aclosing(session.responses(read)) as responses:
                async for response in responses:
                    yield response
                    del response  # or an idle stream would keep its last reply
        finally:
            self._sessions.remove(session)
            batcher.scheduler.streams -= 1

    def _fail(self, fault: BackendError) -> None:
        if self._failed:
            return
        _log.critical("backend_failed", exc_info=fault)
        self._failed = True
        self.drain()
        self._batcher.halt(Refusal(Cause.UNAVAILABLE, "the server's back end has failed"))
        self._on_fatal(fault)
