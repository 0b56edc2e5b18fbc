"""One call of ProtectStream: reads frames as there is room, and answers each once, in order."""

import asyncio
from collections import deque
from collections.abc import AsyncGenerator, AsyncIterator
from dataclasses import dataclass

from sfumato.pipeline import Stream
from sfumato.pipeline.errors import InputError
from sfumato.server.auth import Rights
from sfumato.server.batching import Batcher, Outcome
from sfumato.server.metrics import Metrics
from sfumato.server.refusals import Cause, Refusal, refusal_for
from sfumato.server.requests import choice, read_order, read_wishes
from sfumato.server.scheduler import Kind, Lane
from sfumato.server.settings import Settings
from sfumato.v1 import sfumato_pb2 as pb

Arrival = tuple[pb.ProtectStreamRequest | None, int]
"""A request, or None if it could not be parsed, and its size in bytes."""

# Reading pauses at any of these, and HTTP/2 flow control passes that on to the sender. Refused
# frames hold no pixels, and count against the last alone: a live stream is never held back by
# frames that it has dropped.
MAX_HELD_FRAMES = 8
_MAX_HELD_BYTES = 128 << 20
_MAX_UNANSWERED = 1024


@dataclass(eq=False)
class _Pending:
    response: pb.ProtectStreamResponse
    outcome: asyncio.Future[Outcome]
    request_bytes: int


class Session:
    def __init__(
        self, batcher: Batcher, settings: Settings, metrics: Metrics, rights: Rights
    ) -> None:
        self.answered = 0
        self._batcher = batcher
        self._settings = settings
        self._metrics = metrics
        self._rights = rights
        self._options = pb.Options()
        self._lane: Lane | None = None
        self._stream: Stream | None = None
        self._pending: deque[_Pending] = deque()
        self._held: set[_Pending] = set()
        self._arrived = asyncio.Event()
        self._released = asyncio.Event()
        self._reader: asyncio.Task[None] | None = None

    def drain(self) -> None:
        """Stops reading. The call ends with UNAVAILABLE once what was read has been answered."""
        if self._reader is not None:
            self._reader.cancel()

    async def answers(
        self, arrivals: AsyncIterator[Arrival]
    ) -> AsyncGenerator[pb.ProtectStreamResponse, None]:
        reader = self._reader = asyncio.create_task(self._read(arrivals))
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
            if reader.cancelled():
                raise Refusal(Cause.UNAVAILABLE, "the server is stopping")
            reader.result()
        finally:
            reader.cancel()
            for pending in self._pending:
                pending.outcome.cancel()
            # A cancelled task keeps this session alive in a cycle; let go of the pixels now.
            self._pending.clear()
            self._held.clear()
            self._reader = self._stream = None

    async def _answer(self, pending: _Pending) -> pb.ProtectStreamResponse:
        outcome, response = await pending.outcome, pending.response
        if not isinstance(outcome, Refusal):
            response.status = pb.FRAME_STATUS_OK
            response.result.CopyFrom(outcome)
        elif outcome.cause is Cause.UNAVAILABLE:
            # Left unanswered, the frame is sent again to a server that works.
            raise refusal_for(outcome)
        else:
            response.status = outcome.cause.frame_status
            response.error.CopyFrom(outcome.error())
        self._metrics.count_answer(outcome)
        return response

    async def _read(self, arrivals: AsyncIterator[Arrival]) -> None:
        async for arrival in arrivals:
            self._accept(*arrival)
            del arrival  # or an idle stream would keep its last frame
            while self._full():
                self._released.clear()
                await self._released.wait()

    def _full(self) -> bool:
        return (
            len(self._held) >= MAX_HELD_FRAMES
            or sum(pending.request_bytes for pending in self._held) >= _MAX_HELD_BYTES
            or len(self._pending) >= _MAX_UNANSWERED
        )

    def _accept(self, request: pb.ProtectStreamRequest | None, request_bytes: int) -> None:
        if request is None:
            # It may have changed the options, so no later frame can be trusted to be as meant.
            raise Refusal(Cause.INVALID_INPUT, "a request is not a ProtectStreamRequest")
        if self._lane is None:
            self._lane = self._open_lane(request.settings)
        response = pb.ProtectStreamResponse(frame_id=request.frame_id)
        timestamp_s = None
        if request.HasField("timestamp_us"):
            response.timestamp_us = request.timestamp_us
            timestamp_s = request.timestamp_us / 1e6
        if request.HasField("options"):
            # Kept even if refused: later frames must not fall back on the options before them.
            self._options = pb.Options()
            self._options.CopyFrom(request.options)
        try:
            wishes = read_wishes(self._options, self._rights)
            order = read_order(
                request, request_bytes, wishes, self._settings, self._stream, timestamp_s
            )
            outcome = self._batcher.submit(self._lane, order, request.deadline_ms / 1000 or None)
        except (InputError, Refusal) as error:
            outcome = asyncio.Future()
            outcome.set_result(refusal_for(error))
        pending = _Pending(response, outcome, request_bytes)
        self._pending.append(pending)
        self._held.add(pending)
        outcome.add_done_callback(lambda _: self._release_if_refused(pending))
        self._arrived.set()

    def _open_lane(self, settings: pb.StreamSettings) -> Lane:
        try:
            delivery = choice(pb.Delivery, settings.delivery, "lossless")
        except InputError as error:
            raise refusal_for(error) from None
        self._stream = Stream(settings.stream_id)
        return Lane(Kind[delivery.upper()])

    def _release_if_refused(self, pending: _Pending) -> None:
        if not pending.outcome.cancelled() and isinstance(pending.outcome.result(), Refusal):
            self._release(pending)

    def _release(self, pending: _Pending) -> None:
        self._held.discard(pending)
        self._released.set()
