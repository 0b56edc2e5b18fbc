"""One call of ProtectStream: reads frames as there is room, and answers each once, in order."""

import asyncio
import time
from collections import deque
from dataclasses import dataclass

from sfumato.pipeline import Engine, Stream
from sfumato.server.access.rights import Rights
from sfumato.server.calls import Read, Responses
from sfumato.server.messages.options import RequestOptions, choice, read_options
from sfumato.server.messages.refusals import Cause, Outcome, Refusal, refusal_for, stopping
from sfumato.server.messages.replies import Reply, write_closing, write_refusal
from sfumato.server.messages.requests import parse, read_request
from sfumato.server.scheduling.batcher import Batcher
from sfumato.server.scheduling.memory import Budget, Claim
from sfumato.server.scheduling.scheduler import Kind, Lane
from sfumato.server.settings import Settings
from sfumato.server.telemetry.metrics import Metrics
from sfumato.v1 import sfumato_pb2 as pb

# Reading pauses at either, and HTTP/2 flow control passes that on to the sender. Refused frames
# hold no pixels, and count against the second alone: a live stream is never held back by frames
# that it has dropped.
MAX_HELD_FRAMES = 8
_MAX_UNANSWERED = 1024


@dataclass(eq=False)
class _Frame:
    header: pb.ProtectStreamResponse
    outcome: asyncio.Future[Outcome]
    request_claim: Claim
    picture_claim: Claim


class Session:
    def __init__(
        self,
        batcher: Batcher,
        budget: Budget,
        engine: Engine,
        settings: Settings,
        metrics: Metrics,
        rights: Rights,
    ) -> None:
        self._batcher = batcher
        self._budget = budget
        self._engine = engine
        self._settings = settings
        self._metrics = metrics
        self._rights = rights
        self._lane: Lane | None = None
        self._stream: Stream | None = None
        self._last_sent = pb.Options()
        self._options: RequestOptions | None = None  # what those came to, unless they were refused
        self._asked_for_visits = False
        self._unanswered: deque[_Frame] = deque()
        self._held: set[_Frame] = set()
        self._arrived = asyncio.Event()
        self._released = asyncio.Event()
        self._reader: asyncio.Task[None] | None = None

    def drain(self) -> None:
        """Stops reading. The call ends with UNAVAILABLE once what was read has been answered."""
        if self._reader is not None:
            self._reader.cancel()

    async def responses(self, read: Read) -> Responses:
        reader = self._reader = asyncio.create_task(self._read(read))
        reader.add_done_callback(lambda _: self._arrived.set())
        try:
            while self._unanswered or not reader.done():
                if not self._unanswered:
                    self._arrived.clear()
                    await self._arrived.wait()
                    continue
                yield await self._response(self._unanswered[0])
                self._release(self._unanswered.popleft())
            if not reader.cancelled():
                reader.result()
            if self._asked_for_visits:
                yield await self._closing()
            if reader.cancelled():
                raise stopping()
        finally:
            reader.cancel()
            # A cancelled task keeps this session alive in a cycle; let go of the pixels now.
            while self._unanswered:
                self._unanswered[0].outcome.cancel()
                self._release(self._unanswered.popleft())
            self._reader = self._stream = None

    async def _response(self, frame: _Frame) -> bytes:
        outcome = await frame.outcome
        if isinstance(outcome, Refusal) and outcome.cause is Cause.UNAVAILABLE:
            # Left unanswered, the frame is sent again to a server that works.
            raise refusal_for(outcome)
        self._metrics.count_answer(outcome, self._rights.tenant)
        return write_refusal(frame.header, outcome) if isinstance(outcome, Refusal) else outcome

    async def _closing(self) -> bytes:
        """The last options bind the visits, even if no frame was run under them."""
        assert self._stream is not None
        options = self._options
        visits = await self._batcher.finish(self._stream, options.pipeline if options else None)
        return await asyncio.to_thread(write_closing, visits, options)

    async def _read(self, read: Read) -> None:
        size: int | None = 0
        while size is not None:
            while not self._may_read(size):
                self._released.clear()
                await self._released.wait()
            size = await self._accept(await read())

    def _may_read(self, last_size: int) -> bool:
        if len(self._held) >= MAX_HELD_FRAMES or len(self._unanswered) >= _MAX_UNANSWERED:
            return False
        # A live frame needs no room, since it takes the place of the one that waits.
        live = self._lane is not None and self._lane.kind is Kind.LIVE
        return live or self._budget.takes_request(self, last_size)

    async def _accept(self, data: bytes | None) -> int | None:
        """Queues a request, and gives its size.

        A garbled one ends the call: it may have changed the options of those that follow.
        """
        if data is None:
            return None
        arrived_at, message = time.monotonic(), parse(pb.ProtectStreamRequest, data)
        lane = self._lane = self._lane or self._open_lane(message.settings)
        header = pb.ProtectStreamResponse(frame_id=message.frame_id, status=pb.FRAME_STATUS_OK)
        timestamp_s = None
        if message.HasField("timestamp_us"):
            header.timestamp_us, timestamp_s = message.timestamp_us, message.timestamp_us / 1e6
        if message.HasField("options"):
            # Kept even if refused: later frames must not fall back on the options before them.
            self._last_sent, self._options = pb.Options(), None
            self._last_sent.CopyFrom(message.options)
            self._asked_for_visits |= message.options.visits
        claims = Claim(self._budget.requests, self), Claim(self._budget.pictures, self)
        outcome: asyncio.Future[Outcome]
        try:
            options = self._options or read_options(self._last_sent, self._rights, self._engine)
            self._options = options
            request = await read_request(
                message, options, self._settings, self._stream, timestamp_s
            )
            reply, within_s = Reply(header, options, arrived_at), message.deadline_ms / 1000
            outcome = asyncio.create_task(
                self._batcher.answer(lane, request, reply, claims[1], within_s)
            )
            claims[0].set(len(data))
        except Exception as error:
            outcome = asyncio.Future()
            outcome.set_result(refusal_for(error))
        frame = _Frame(header, outcome, *claims)
        self._unanswered.append(frame)
        self._held.add(frame)
        outcome.add_done_callback(lambda _: self._settled(frame))
        self._arrived.set()
        return len(data)

    def _open_lane(self, settings: pb.StreamSettings) -> Lane:
        delivery = choice(pb.Delivery, settings.delivery, "lossless")
        self._stream = Stream(settings.stream_id)
        return Lane(Kind[delivery.upper()])

    def _settled(self, frame: _Frame) -> None:
        if frame.outcome.cancelled() or isinstance(frame.outcome.result(), Refusal):
            self._release(frame)
        frame.request_claim.release()
        self._released.set()

    def _release(self, frame: _Frame) -> None:
        frame.request_claim.release()
        frame.picture_claim.release()
        self._held.discard(frame)
        self._released.set()
