"""Carries pictures through decoding, the engine and encoding, as the scheduler directs."""

import asyncio
import math
import os
import time
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

from sfumato.pipeline import Job, Result, Status
from sfumato.runtime.errors import BackendError
from sfumato.server.metrics import Metrics
from sfumato.server.pacing import Pace, cost_of
from sfumato.server.refusals import Cause, Refusal, refusal_for
from sfumato.server.replies import Receipt, write_result
from sfumato.server.requests import Order
from sfumato.server.runner import Runner
from sfumato.server.scheduler import Lane, Scheduler, Skip, Ticket
from sfumato.server.settings import Settings
from sfumato.server.threads import Threads
from sfumato.v1 import sfumato_pb2 as pb

Outcome = pb.Result | Refusal

_SKIPS = {
    Skip.SUPERSEDED: (Cause.SUPERSEDED, "a newer frame took its place"),
    Skip.EXPIRED: (Cause.EXPIRED, "its deadline passed while it waited"),
}


@dataclass(eq=False)
class _Work:
    outcome: asyncio.Future[Outcome]
    receipt: Receipt
    order: Order | None
    job: Job | None = None


class Batcher:
    def __init__(
        self,
        settings: Settings,
        runner: Runner,
        metrics: Metrics,
        on_fatal: Callable[[BackendError], None],
    ) -> None:
        coders = min(max(os.cpu_count() or 2, 2), 8)
        self.scheduler = Scheduler(
            settings.max_batch,
            settings.batch_wait_ms / 1000,
            coders,
            lambda ticket, why: _settle(ticket, Refusal(*_SKIPS[why])),
        )
        self._runner = runner
        self._decoders = Threads(coders, "sfumato-decode")
        self._encoders = Threads(coders, "sfumato-encode")
        self._loop = asyncio.get_running_loop()
        self._metrics = metrics
        self._on_fatal = on_fatal
        self._pace = Pace(settings.batch_target_ms)
        self._busy = False
        self._timer: asyncio.TimerHandle | None = None
        self._open: set[Ticket] = set()
        self._halted: Refusal | None = None

    def submit(
        self, lane: Lane, order: Order, within_s: float | None = None
    ) -> asyncio.Future[Outcome]:
        """Cancel the future to withdraw the picture."""
        now = time.monotonic()
        receipt = Receipt(order.wishes, now, self._runner.engine.info.bundle_version)
        work = _Work(self._loop.create_future(), receipt, order)
        if self._halted is not None:
            work.outcome.set_result(refusal_for(self._halted))
            return work.outcome
        ticket = Ticket(lane, work, math.inf if within_s is None else now + within_s)
        self._open.add(ticket)
        work.outcome.add_done_callback(partial(self._forget, ticket))
        self.scheduler.add(ticket)
        self._advance()
        return work.outcome

    def halt(self, refusal: Refusal) -> None:
        """Refuses every picture that has no outcome yet, and every later one."""
        self._halted = refusal
        for ticket in self._open:
            _settle(ticket, refusal_for(refusal))
        for pool in (self._decoders, self._encoders):
            pool.shutdown(wait=False, cancel_futures=True)

    def _forget(self, ticket: Ticket, _: object) -> None:
        self._open.remove(ticket)
        self.scheduler.remove(ticket)
        ticket.work.order = ticket.work.job = None
        # Later, so that the rest of a cancelled stream is forgotten before anything is staged.
        self._loop.call_soon(self._advance)

    def _advance(self) -> None:
        if self._halted is not None:
            return
        now = time.monotonic()
        if not self._busy:
            if self._timer is not None:
                self._timer.cancel()
            batch, due = self.scheduler.next_batch(now)
            self._timer = None if due is None else self._loop.call_later(due - now, self._advance)
            if batch:
                self._busy = True
                for ticket in batch:
                    ticket.work.receipt.begin(now, len(batch))
                jobs = [ticket.work.job for ticket in batch]
                self._runner.start(jobs, partial(self._processed, batch))
        for ticket in self.scheduler.stage(now, engine_idle=not self._busy):
            self._decoders.start(ticket.work.order.decode, partial(self._decoded, ticket))
        self._metrics.queued.set(len(self.scheduler))

    def _decoded(self, ticket: Ticket, job: Job | Refusal, took_ms: float) -> None:
        work: _Work = ticket.work
        if isinstance(job, Refusal):
            _settle(ticket, job)
        elif not work.outcome.done():
            work.order, work.job = None, job
            work.receipt.decoded(job.image.shape, took_ms)
            self.scheduler.ready(ticket, time.monotonic(), cost_of(work.receipt.pixels))
            self._advance()

    def _processed(
        self, batch: list[Ticket], results: list[Result | Refusal] | BackendError, took_ms: float
    ) -> None:
        self._busy = False
        if isinstance(results, BackendError):
            self._on_fatal(results)
            return
        self._metrics.count_batch(len(batch), took_ms, results)
        finished, spent = [], 0.0
        for ticket, result in zip(batch, results, strict=True):
            ticket.work.job = None
            if isinstance(result, Refusal):
                _settle(ticket, result)
                continue
            protected = sum(face.status is Status.PROTECTED for face in result.faces)
            ticket.lane.cost = cost_of(ticket.work.receipt.pixels, protected)
            spent += ticket.lane.cost
            finished.append((ticket, result))
        if spent:
            self.scheduler.capacity = self._pace.capacity_after(spent, took_ms)
        # The engine gets its next batch before the encoders compete with us for the GIL.
        self._advance()
        for ticket, result in finished:
            if not ticket.work.outcome.done():
                encode = partial(write_result, result, ticket.work.receipt, self._metrics)
                self._encoders.start(encode, partial(_settle, ticket))


def _settle(ticket: Ticket, outcome: Outcome, _took_ms: float = 0.0) -> None:
    if not ticket.work.outcome.done():
        ticket.work.outcome.set_result(outcome)
