"""The bookkeeping of one stream: each frame gets exactly one answer, in order.

It does no input or output and takes no locks, so the blocking and asyncio clients share it.
"""

import math
import secrets
import time
from collections import deque
from dataclasses import dataclass

from sfumato.clients import requests
from sfumato.clients.errors import RequestError, ServiceError, UnavailableError, error_for
from sfumato.clients.requests import Frame, Options, Picture, StreamOptions
from sfumato.clients.results import (
    Answer,
    FrameStatus,
    Result,
    Visit,
    enum_name,
    read_result,
    read_visit,
)
from sfumato.clients.visits import Visits
from sfumato.v1 import sfumato_pb2 as pb

TICK_S = 0.1
"""How often a client that waits for an answer looks at the deadlines."""

# A live source is held back only once this many answers have piled up unread.
_MAX_UNREAD = 4096


@dataclass(eq=False)
class Entry:
    """A frame on its way. The request is let go once there is an answer."""

    frame_id: int
    timestamp_s: float | None
    taken_at: float
    request: pb.ProtectStreamRequest | None = None
    fault: RequestError | None = None
    image_bytes: int = 0
    sent: bool = False
    answer: Answer | None = None


def prepare(item: Frame | Picture, index: int) -> Entry:
    """Copies a frame into a request. Slow for large frames, so it is kept out of the ledger."""
    frame = item if isinstance(item, Frame) else Frame(item)
    frame_id = index if frame.frame_id is None else frame.frame_id
    entry = Entry(frame_id, frame.timestamp_s, time.monotonic())
    try:
        entry.request = requests.frame_request(frame, frame_id)
    except (RequestError, OSError) as error:
        entry.fault = RequestError(str(error))
    else:
        raw = entry.request.image.raw
        entry.image_bytes = raw.width * raw.height * 3 or len(entry.request.image.encoded)
    return entry


class Ledger:
    def __init__(
        self, options: Options | None, delivery: StreamOptions | None, visits: bool = False
    ) -> None:
        self._visits = Visits() if visits else None
        self._delivery = delivery = delivery or StreamOptions()
        self._opening = pb.ProtectStreamRequest(
            options=requests.options_message(options or Options(), visits),
            settings=pb.StreamSettings(
                # Chosen here and not by the server, so that looks outlast a reconnection.
                stream_id=requests.as_bytes(delivery.stream_id) or secrets.token_bytes(16),
                delivery=pb.DELIVERY_LIVE if delivery.live else pb.DELIVERY_LOSSLESS,
            ),
        )
        self._entries: deque[Entry] = deque()
        self._unsent: deque[Entry] = deque()
        self._in_flight: deque[Entry | None] = deque()  # None stands for the primer
        self._window_used = 0
        self._primer: pb.ProtectStreamRequest | None = None
        self._opened = False
        self._protected = 0  # frames on this call
        self._max_image_bytes = 0
        self._heard_at = 0.0
        self._input_ended = False
        self.connection = 0
        self.failure: BaseException | None = None

    @property
    def wants_frame(self) -> bool:
        return len(self._entries) < (_MAX_UNREAD if self._delivery.live else self._delivery.window)

    @property
    def all_sent(self) -> bool:
        return self._input_ended and not self._unsent

    @property
    def all_answered(self) -> bool:
        return self.all_sent and not any(self._in_flight)

    @property
    def finished(self) -> bool:
        return self._input_ended and not (self._entries or self._owed_visits or self._has_visit)

    @property
    def _owed_visits(self) -> bool:
        return bool(self._visits and self._opened and self.all_sent)

    @property
    def _has_visit(self) -> bool:
        return bool(self._visits and self._visits.ready)

    @property
    def silent_s(self) -> float:
        """For how long the server has owed an answer and sent none."""
        return time.monotonic() - self._heard_at if self._in_flight or self._owed_visits else 0.0

    def add(self, entry: Entry) -> None:
        if self._input_ended:
            return
        self._entries.append(entry)
        if entry.fault is not None:
            self._settle(entry, "rejected", error=entry.fault)
            return
        if self._delivery.live and self._unsent:
            error = ServiceError("a newer frame took its place", "superseded")
            self._settle(self._unsent.pop(), "dropped", error=error)
        self._unsent.append(entry)

    def end_input(self, failure: BaseException | None = None) -> None:
        if not self._in_flight:
            self._heard_at = time.monotonic()
        self._input_ended = True
        self.failure = self.failure or failure

    def connect(self, max_image_bytes: int) -> None:
        self.connection += 1
        self._protected = 0
        self._max_image_bytes = max_image_bytes

    def take_request(self) -> pb.ProtectStreamRequest | None:
        """The next request to write, if there is one and the window has room."""
        self._expire()
        while self._unsent and self._unsent[0].image_bytes > self._max_image_bytes:
            # gRPC would end the whole call over one oversized message.
            entry = self._unsent.popleft()
            message = (
                f"the image has {entry.image_bytes:,} bytes; the server's limit is "
                f"{self._max_image_bytes:,} (its --max-image-bytes)"
            )
            self._settle(entry, "rejected", error=RequestError(message, "over_limit"))
        if not self._unsent or self._window_used >= self._delivery.window:
            return None
        if not self._in_flight:
            self._heard_at = time.monotonic()
        if not self._opened and self._primer is not None:
            # The new call has no tracks. Showing it the last clear frame again lets it hold a mask
            # over a face that the detector misses in the very next one.
            request = self._primer
            self._in_flight.append(None)
        else:
            entry = self._unsent.popleft()
            assert entry.request is not None
            request = entry.request
            if self._delivery.deadline_s is not None:
                request.deadline_ms = max(1, round(1000 * self._left_s(entry)))
            entry.sent = True
            self._window_used += 1
            self._in_flight.append(entry)
        if not self._opened:
            request.MergeFrom(self._opening)
            self._opened = True
        return request

    def receive(self, response: pb.ProtectStreamResponse) -> bool:
        """Files a response, and says whether it answered one of the caller's frames."""
        self._heard_at = time.monotonic()
        if response.status == pb.FRAME_STATUS_CLOSING:
            self._note_visits(response)
            if self._visits:
                self._visits.close(broken=False)
            return False
        if self._in_flight and self._in_flight[0] is None:
            self._in_flight.popleft()
            self._note_visits(response)
            return False
        entry = self._in_flight[0] if self._in_flight else None
        if entry is None or entry.frame_id != response.frame_id:
            raise ServiceError(f"the server answered frame {response.frame_id} out of turn")
        self._in_flight.popleft()
        if response.status != pb.FRAME_STATUS_OK:
            error = error_for(
                enum_name(pb.ErrorReason, response.error.reason), response.error.message
            )
            self._settle(entry, enum_name(pb.FrameStatus, response.status), error=error)
            return True
        result = read_result(response.result)
        if not self._delivery.live and all(face.reason != "lost" for face in result.faces):
            self._primer = entry.request
        if self._visits:
            # As on the server, frames with no timestamp count at 30 a second.
            time_s = self._protected / 30 if entry.timestamp_s is None else entry.timestamp_s
            self._visits.see(result, time_s, self.connection)
        self._protected += 1
        self._note_visits(response)
        self._settle(entry, "ok", result=result)
        return True

    def _note_visits(self, response: pb.ProtectStreamResponse) -> None:
        if self._visits:
            for visit in response.result.visits:
                self._visits.add(read_visit(visit, self.connection))

    def disconnect(self) -> None:
        """Live frames that were in flight are dropped; lossless ones will be sent again."""
        self._opened = False
        if self._visits:
            self._visits.close()
        while self._in_flight:
            if (entry := self._in_flight.pop()) is None:
                continue
            entry.sent = False
            self._window_used -= 1
            if self._delivery.live:
                self._settle(entry, "dropped", error=UnavailableError("the connection was lost"))
            else:
                self._unsent.appendleft(entry)

    def give_up(self, failure: BaseException) -> None:
        """Answers whatever is left, so that the caller knows which frames were not protected."""
        self.disconnect()
        error = failure if isinstance(failure, ServiceError) else ServiceError(str(failure))
        while self._unsent:
            self._settle(self._unsent.popleft(), "failed", error=error)
        self.end_input(failure)

    def take_answer(self) -> Answer | Visit | None:
        if self._visits and self._visits.ready:
            return self._visits.ready.popleft()
        self._expire()
        if not self._entries or self._entries[0].answer is None:
            return None
        entry = self._entries.popleft()
        self._window_used -= entry.sent
        return entry.answer

    def _left_s(self, entry: Entry) -> float:
        return entry.taken_at + (self._delivery.deadline_s or math.inf) - time.monotonic()

    def _expire(self) -> None:
        while self._unsent and self._left_s(self._unsent[0]) <= 0:
            error = UnavailableError("its deadline passed before it could be sent", "expired")
            self._settle(self._unsent.popleft(), "expired", error=error)

    def _settle(
        self,
        entry: Entry,
        status: FrameStatus,
        *,
        result: Result | None = None,
        error: ServiceError | None = None,
    ) -> None:
        entry.request = None
        entry.answer = Answer(
            frame_id=entry.frame_id,
            timestamp_s=entry.timestamp_s,
            status=status,
            result=result,
            error=error,
            latency_ms=1000 * (time.monotonic() - entry.taken_at),
            connection=max(self.connection, 1),
        )
