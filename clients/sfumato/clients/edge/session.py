"""One camera, from its source through the server to its outputs."""

import math
import threading
import time
import uuid
from collections.abc import Iterator
from contextlib import closing
from dataclasses import replace
from typing import Any, NamedTuple

from sfumato.clients import (
    Answer,
    Client,
    Frame,
    RequestError,
    Retry,
    ServiceError,
    StreamOptions,
    Visit,
)
from sfumato.clients.camera import is_camera
from sfumato.clients.edge.backlog import Backlog, Shot
from sfumato.clients.edge.delivery import Delivery
from sfumato.clients.edge.gaps import Gaps
from sfumato.clients.edge.meter import Meter
from sfumato.clients.edge.plan import Note, Plan
from sfumato.clients.edge.preview import Preview
from sfumato.clients.edge.recorder import Recorder
from sfumato.clients.edge.source import Source, at_measured_rate
from sfumato.clients.edge.visit_log import TimedVisit

# A small window, since a frame on the wire cannot give way to a newer one. The deadline lets a
# stopped stream end while the server is away.
_LIVE = StreamOptions(live=True, window=2, deadline_s=5.0)
_REFUSED_RETRY_S = 2.0
_READER_EXIT_S = 2.0
_READ_AHEAD_S = 0.2
# A server that is away refuses an attempt at least once a second.
_AWAY_FOR_S = 3.0


class Trouble(NamedTuple):
    """A state other than "ok". One that is no fault leaves the agent healthy."""

    state: str
    cause: str
    is_fault: bool = True


_WAITING = Trouble("waiting for the server's answer", "no frame has come back yet")


class Session:
    """Runs once. Any thread may stop it or read its state.

    Args:
        connection: The arguments of `Client`.

    Attributes:
        delivery: Takes the visits, if the plan has a webhook. The caller enters it.
        fault: Why a frame last failed, if any did.
        server_up: Whether the server protected the latest frame that it was sent.
        back_at: When it last did so after an outage, by `time.monotonic`.
    """

    def __init__(self, plan: Plan, connection: dict[str, Any], note: Note) -> None:
        self.plan, self._note = plan, note
        self._stop, self._abandoned = threading.Event(), False
        endless = is_camera(plan.source) or plan.unattended
        self.source = Source(plan, self._stop, note)
        held_s = plan.buffer_s if is_camera(plan.source) and not plan.live else _READ_AHEAD_S
        self.backlog = Backlog(held_s, plan.buffer_bytes)
        self.meter, self.gaps = Meter(self.backlog), Gaps(note, plan.live)
        self.recorder, self.preview = Recorder(plan, note), Preview(plan)
        self.delivery = Delivery(plan, plan.webhook, note) if plan.webhook else None
        self.server_up = False
        self.fault: str | None = None
        self.back_at = -math.inf
        self._outage: str | None = None
        self._trouble, self._trouble_until = _WAITING, -math.inf
        self._open_visits: dict[tuple[int, int], tuple[str, float]] = {}
        self._source_error: Exception | None = None
        self._connection = 0
        self._latest: Shot | None = None
        retry = Retry(at_start=plan.unattended, on_retry=self._on_outage)
        if endless:  # which outlasts any outage, and must not let its buffer fill while it waits
            retry = replace(retry, give_up_s=math.inf, max_delay_s=1.0)
        self._client = Client(**connection, retry=retry)

    @property
    def captured(self) -> int:
        return self._latest.number + 1 if self._latest else 0

    @property
    def server_trouble(self) -> Trouble | None:
        """Why frames are not being protected."""
        if self.server_up:
            return None
        if time.monotonic() < self._trouble_until:
            return self._trouble
        return _WAITING if self.source.up else None

    def run(self) -> None:
        """Returns once the source has ended or been stopped, and its frames are answered."""
        plan, reader = self.plan, threading.Thread(target=self._read, daemon=True)
        with self._client:
            if not plan.unattended:
                self._check_server()
            with self.recorder:
                reader.start()
                try:
                    self._serve()
                finally:
                    self.stop()
                    reader.join(_READER_EXIT_S)
                self.gaps.close(self._latest)
                self.meter.close(self.captured)
        if self._source_error:
            raise self._source_error

    def stop(self) -> None:
        """Ends the source. The frames that are held still go to the server."""
        self._stop.set()
        self.backlog.close()

    def abandon(self) -> None:
        """Stops, and no longer waits for the server."""
        self._abandoned = True
        self.stop()
        self._client.close()

    def _read(self) -> None:
        try:
            for shot, jpeg in self.source.frames():
                self.gaps.first = self.gaps.first or shot
                wait = self.source.recorded or not self.plan.unattended
                if not self.backlog.put(shot, jpeg, wait=wait):
                    return
                self._latest = shot
        except Exception as error:
            self._source_error = error
        finally:
            self.backlog.close()

    def _serve(self) -> None:
        while True:
            try:
                if self.plan.unattended:
                    self._check_server()
                return self._stream()
            except (ServiceError, ValueError) as error:  # the latter from a closed channel
                if self._abandoned:
                    return
                if not (self.plan.unattended and isinstance(error, ServiceError)):
                    raise
                self._on_outage(error)
            if self._stop.wait(_REFUSED_RETRY_S):
                return

    def _check_server(self) -> None:
        options = self.plan.options
        info = self._client.info(options)
        # A server that knows no gallery ids would ignore the expected one.
        if options.gallery_id and not info.gallery_id:
            raise RequestError("the server reports no gallery_id; upgrade it", "unsupported")

    def _stream(self) -> None:
        plan, sent, self._connection = self.plan, dict[int, Shot](), 0

        def frames() -> Iterator[Frame]:
            for shot, jpeg in iter(self.backlog.take, None):
                sent[shot.number] = shot
                yield Frame(jpeg, frame_id=shot.number, timestamp_s=shot.shown.time_s)

        delivery = replace(_LIVE if plan.live else StreamOptions(), stream_id=plan.stream_id)
        on_visit = self._on_visit if plan.wants_visits else None
        answers = self._client.stream(frames(), plan.options, delivery, on_visit=on_visit)
        with closing(answers):
            wanted = (answer for answer in answers if answer.result or not self._abandoned)
            answered = (self._counted(sent.pop(answer.frame_id), answer) for answer in wanted)
            for shot, answer in at_measured_rate(answered) if is_camera(plan.source) else answered:
                self.recorder.keep(answer, shot)
                if answer.result:
                    self.gaps.keep(shot, self.source.recorded)
                else:
                    self.gaps.lose(self._outage or str(answer.error))

    def _counted(self, shot: Shot, answer: Answer) -> tuple[Shot, Answer]:
        """Brings the figures and the server's state up to date, as soon as an answer comes."""
        busy = self.plan.live and answer.error is not None and answer.error.reason == "busy"
        answer = replace(answer, status="dropped") if busy else answer
        self.meter.add(answer, shot.captured_at)
        self.preview.see(answer)
        # A late result from before an outage does not end it.
        if answer.result and (answer.connection > self._connection or not self._outage):
            if self._outage:
                self._note("the server is back")
                self.back_at = time.monotonic()
            self.server_up, self._outage, self._connection = True, None, answer.connection
        if answer.status in ("rejected", "failed"):
            if not self._outage:
                self._set_trouble(Trouble("frames fail", str(answer.error)))
            if self.fault != str(answer.error):
                self.fault = str(answer.error)
                self._note(f"frame {answer.frame_id}: {self.fault}")
        return shot, answer

    def _on_visit(self, visit: Visit) -> None:
        self.meter.counts["visits"] += visit.final
        # The clock's origin is corrected as time passes, but a visit keeps its first time of day.
        key, origin = (visit.connection, visit.track), self.source.clock.origin
        begun = f"visit_{uuid.uuid4().hex}", origin + visit.first_seen_s
        visit_id, first_at = self._open_visits.setdefault(key, begun)
        if visit.final:
            del self._open_visits[key]
        last_at = max(first_at, origin + visit.last_seen_s)
        timed = TimedVisit(visit, visit_id, self.plan.name, first_at, last_at)
        if self.delivery:
            self.delivery.put(timed)
        self.recorder.keep_visit(timed)
        self.preview.see_visit(timed)

    def _on_outage(self, error: ServiceError) -> None:
        if error.reason == "unavailable":
            outage = "the server is away"
            self._set_trouble(Trouble("server down", str(error)), _AWAY_FOR_S)
        elif error.reason in ("busy", "expired", "stalled"):
            outage = f"the server is {'busy' if error.reason == 'busy' else 'slow to answer'}"
            self._set_trouble(Trouble(outage, str(error)))
        else:
            outage = f"the server refuses the stream ({error.reason})"
            self._set_trouble(Trouble("refused", str(error)))
        if outage != self._outage and not self._abandoned:
            self._note(f"{outage}: {error}; retrying")
        self._outage = outage

    def _set_trouble(self, trouble: Trouble, for_s: float = math.inf) -> None:
        self._trouble, self._trouble_until = trouble, time.monotonic() + for_s
        self.server_up = False
