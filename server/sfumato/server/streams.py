"""One call of ProtectStream: reads frames as there is room, and answers each once, in order."""

import asyncio
import time
from collections import deque
from collections.abc import AsyncGenerator
from dataclasses import dataclass

from sfumato.pipeline import InputError, Stream
from sfumato.pipeline.engine import EngineInfo
from sfumato.server import wire
from sfumato.server.auth import Rights
from sfumato.server.batching import Batcher, Outcome
from sfumato.server.memory import Budget, Claim, Read
from sfumato.server.metrics import Metrics
from sfumato.server.refusals import Cause, Refusal, out_of_memory, refusal_for, stopping
from sfumato.server.replies import Receipt, write_closing
from sfumato.server.requests import Wishes, choice, read_order, read_wishes
from sfumato.server.scheduler import Kind, Lane
from sfumato.server.settings import Settings
from sfumato.v1 import sfumato_pb2 as pb

# Reading pauses at either, and HTTP/2 flow control passes that on to the sender. Refused frames
# hold no pixels, and count against the second alone: a live stream is never held back by frames
# that it has dropped.
MAX_HELD_FRAMES = 8
_MAX_UNANSWERED = 1024


@dataclass(eq=False)
class _Pending:
    response: pb.ProtectStreamResponse
    outcome: asyncio.Future[Outcome]
    request: Claim
    picture: Claim


class Session:
    def __init__(
        self,
        batcher: Batcher,
        budget: Budget,
        settings: Settings,
        metrics: Metrics,
        rights: Rights,
        info: EngineInfo,
    ) -> None:
        self.answered = 0
        self._batcher = batcher
        self._budget = budget
        self._settings = settings
        self._metrics = metrics
        self._rights = rights
        self._info = info
        self._options = pb.Options()
        self._lane: Lane | None = None
        self._stream: Stream | None = None
        self._asked_for_visits = False
        self._visit_wishes: Wishes | None = None
        self._pending: deque[_Pending] = deque()
        self._held: set[_Pending] = set()
        self._arrived = asyncio.Event()
        self._released = asyncio.Event()
        self._reader: asyncio.Task[None] | None = None

    def drain(self) -> None:
        """Stops reading. The call ends with UNAVAILABLE once what was read has been answered."""
        if self._reader is not None:
            self._reader.cancel()

    async def answers(self, read: Read) -> AsyncGenerator[bytes, None]:
        reader = self._reader = asyncio.create_task(self._read(read))
        reader.add_done_callback(lambda _: self._arrived.set())
        try:
            while self._pending or not reader.done():
                if not self._pending:
                    self._arrived.clear()
                    await self._arrived.wait()
                    continue
                yield await self._answer(self._pending[0])
                self.answered += 1
                self._release(self._pending.popleft())
            if not reader.cancelled():
                reader.result()
            if self._asked_for_visits:
                yield await self._closing()
            if reader.cancelled():
                raise stopping()
        finally:
            reader.cancel()
            # A cancelled task keeps this session alive in a cycle; let go of the pixels now.
            while self._pending:
                self._pending[0].outcome.cancel()
                self._release(self._pending.popleft())
            self._reader = self._stream = None

    async def _answer(self, pending: _Pending) -> bytes:
        outcome, response = await pending.outcome, pending.response
        if isinstance(outcome, Refusal) and outcome.cause is Cause.UNAVAILABLE:
            # Left unanswered, the frame is sent again to a server that works.
            raise refusal_for(outcome)
        self._metrics.count_answer(outcome, self._rights.tenant)
        if isinstance(outcome, bytes):
            return outcome
        response.status = outcome.cause.frame_status
        response.error.CopyFrom(outcome.error())
        return response.SerializeToString()

    async def _closing(self) -> bytes:
        assert self._stream is not None
        visits = await self._batcher.finish(self._stream)
        return await asyncio.to_thread(write_closing, visits, self._visit_wishes)

    async def _read(self, read: Read) -> None:
        size: int | None = 0
        while size is not None:
            while len(self._held) >= MAX_HELD_FRAMES or len(self._pending) >= _MAX_UNANSWERED:
                self._released.clear()
                await self._released.wait()
            claim = Claim(self._budget.requests, self)
            try:
                size = await self._accept(read, claim, size)
            except BaseException:
                claim.release()
                raise

    async def _accept(self, read: Read, claim: Claim, last_size: int) -> int | None:
        """Reads one request, and gives its size. A lossless stream first waits for memory."""
        lossless = self._lane is not None and self._lane.kind is Kind.LOSSLESS
        if (data := await claim.read(read, last_size if lossless else 0)) is None:
            return None
        arrived_at = time.monotonic()
        try:
            request, content = wire.parse(pb.ProtectStreamRequest, data)
            lane = self._lane = self._lane or self._open_lane(request.settings)
        except InputError as error:
            # It may have changed the options, so no later frame can be trusted to be as meant.
            raise refusal_for(error) from None
        response = pb.ProtectStreamResponse(frame_id=request.frame_id, status=pb.FRAME_STATUS_OK)
        timestamp_s = None
        if request.HasField("timestamp_us"):
            response.timestamp_us = request.timestamp_us
            timestamp_s = request.timestamp_us / 1e6
        if request.HasField("options"):
            # Kept even if refused: later frames must not fall back on the options before them.
            self._options = pb.Options()
            self._options.CopyFrom(request.options)
            self._asked_for_visits |= request.options.visits
        picture = Claim(self._budget.pictures, self)
        try:
            wishes = read_wishes(self._options, self._rights)
            if wishes.options.visits:
                self._visit_wishes = wishes
            if lane.kind is Kind.LIVE and not claim.is_affordable():
                raise out_of_memory()
            order = await read_order(
                request, content, wishes, self._settings, self._stream, timestamp_s
            )
            receipt = Receipt(response, wishes, arrived_at, self._info)
            within_s = request.deadline_ms / 1000
            outcome = self._batcher.submit(lane, order, receipt, picture, within_s)
        except Exception as error:
            outcome = asyncio.Future()
            outcome.set_result(refusal_for(error))
        pending = _Pending(response, outcome, claim, picture)
        self._pending.append(pending)
        self._held.add(pending)
        outcome.add_done_callback(lambda _: self._settled(pending))
        self._arrived.set()
        return len(data)

    def _open_lane(self, settings: pb.StreamSettings) -> Lane:
        delivery = choice(pb.Delivery, settings.delivery, "lossless")
        self._stream = Stream(settings.stream_id)
        return Lane(Kind[delivery.upper()])

    def _settled(self, pending: _Pending) -> None:
        pending.request.release()
        if not pending.outcome.cancelled() and isinstance(pending.outcome.result(), Refusal):
            self._release(pending)

    def _release(self, pending: _Pending) -> None:
        pending.request.release()
        pending.picture.release()
        self._held.discard(pending)
        self._released.set()
