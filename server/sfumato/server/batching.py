"""Carries pictures through decoding, the engine and encoding, as the scheduler directs."""

import asyncio
import math
import os
import time
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

from sfumato.pipeline import Job, Result, Status, Stream, Visit
from sfumato.pipeline.options import Effort
from sfumato.runtime.errors import BackendError
from sfumato.server.express import Express, is_quick
from sfumato.server.memory import Claim
from sfumato.server.metrics import Metrics
from sfumato.server.pacing import Pace, cost_of
from sfumato.server.refusals import Cause, Refusal, refusal_for
from sfumato.server.replies import Receipt, write_reply
from sfumato.server.requests import Order
from sfumato.server.runner import Run, Runner, Unfinished
from sfumato.server.scheduler import Kind, Lane, Scheduler, Skip, Ticket
from sfumato.server.settings import Settings
from sfumato.server.slices import SLICE_S, Slices
from sfumato.server.threads import Threads

Outcome = bytes | Refusal
"""The whole response, or why there is none."""

_SKIPS = {
    Skip.SUPERSEDED: (Cause.SUPERSEDED, "a newer frame took its place"),
    Skip.EXPIRED: (Cause.EXPIRED, "its deadline passed while it waited"),
}


@dataclass(eq=False)
class _Work:
    outcome: asyncio.Future[Outcome]
    receipt: Receipt
    claim: Claim
    order: Order | None
    job: Job | None = None
    run: Run | None = None
    engine_ms: float = 0.0


class Batcher:
    """Create it once the runner is open."""

    def __init__(
        self,
        settings: Settings,
        runner: Runner,
        metrics: Metrics,
        on_fatal: Callable[[BackendError], None],
    ) -> None:
        coders = min(max(os.cpu_count() or 2, 2), 8)
        on_gpu = runner.engine.info.on_gpu
        self._memory = runner.engine.backend.frame_memory if on_gpu else None
        self._on_gpu = on_gpu
        self._pace = Pace(settings, on_gpu)
        self.scheduler = Scheduler(
            settings.max_batch,
            self._pace.wait_s,
            coders,
            lambda ticket, why: _settle(ticket, Refusal(*_SKIPS[why])),
            self._admit,
        )
        self.scheduler.prompt = not on_gpu  # A GPU runs a frame in the time of its decoding.
        self._runner = runner
        self._slices = Slices()
        self._decoders = Threads(coders, "sfumato-decode")
        self._encoders = Threads(coders, "sfumato-encode")
        self._loop = asyncio.get_running_loop()
        self._metrics = metrics
        self._on_fatal = on_fatal
        self._busy = self._woken = False
        self._timer: asyncio.TimerHandle | None = None
        self._open: set[Ticket] = set()
        self._halted: Refusal | None = None

    def submit(
        self, lane: Lane, order: Order, receipt: Receipt, claim: Claim, within_s: float | None
    ) -> asyncio.Future[Outcome]:
        """Cancel the future to withdraw the picture. Release `claim` once the reply has left."""
        work = _Work(self._loop.create_future(), receipt, claim, order)
        if self._halted is not None:
            work.outcome.set_result(refusal_for(self._halted))
            return work.outcome
        lane.large = claim.share.is_large(order.working_bytes)
        lane.cost = max(lane.cost, cost_of(order.size[0] * order.size[1]))
        ticket = Ticket(lane, work, receipt.arrived_at + (within_s or math.inf))
        self._open.add(ticket)
        work.outcome.add_done_callback(partial(self._forget, ticket))
        self.scheduler.add(ticket)
        self._advance()
        return work.outcome

    async def finish(self, stream: Stream) -> tuple[Visit, ...]:
        """The visits that are still open, for a stream with no frame left unanswered."""
        visits: tuple[Visit, ...] = ()
        # One at a time, since a refined one takes long and other streams are waiting.
        while self._halted is None:
            try:
                one = await self._runner.call(partial(self._runner.engine.finish, stream, 1))
                if not one:
                    return visits
                visits += one
            except BackendError as fault:
                self._on_fatal(fault)
        assert self._halted is not None
        raise refusal_for(self._halted)

    def wake(self) -> None:
        """Looks for work soon, so that the rest of a cancelled stream is forgotten first."""
        if not self._woken:
            self._woken = True
            self._loop.call_soon(self._advance)

    def halt(self, refusal: Refusal) -> None:
        """Refuses every picture that has no outcome yet, and every later one."""
        self._halted = refusal
        for ticket in self._open:
            _settle(ticket, refusal_for(refusal))
            self._abandon(ticket)
        for pool in (self._decoders, self._encoders):
            pool.shutdown(wait=False, cancel_futures=True)

    def _forget(self, ticket: Ticket, _: object) -> None:
        self._open.remove(ticket)
        self.scheduler.remove(ticket)
        self._abandon(ticket)
        ticket.work.order = ticket.work.job = None
        self.wake()

    def _abandon(self, ticket: Ticket) -> None:
        if ticket in self._slices:
            self._slices.remove(ticket)
        if ticket.work.run is not None:
            self._runner.abandon(ticket.work.run)
            ticket.work.run = None

    def _admit(self, ticket: Ticket) -> bool:
        """Claims the memory to decode and answer a picture, if it is there."""
        work: _Work = ticket.work
        if work.order is None or work.outcome.done():
            return False
        if (ticket.lane.slow or self._is_long(ticket)) and self._slices.is_full(ticket.lane):
            return False
        if not work.claim.share.has_room(work.order.working_bytes, work.claim.owner):
            return False
        work.claim.set(work.order.working_bytes)
        return True

    def _is_long(self, ticket: Ticket) -> bool:
        """Whether it is sure to need slices. Tried as a batch first, it would use cameras' time."""
        return ticket.lane.large and not self._on_gpu

    def _advance(self) -> None:
        self._woken = False
        if self._halted is not None:
            return
        now = time.monotonic()
        if not self._busy:
            self._dispatch(now)
        for ticket in self.scheduler.stage(now, engine_idle=not self._busy or bool(self._slices)):
            if not self._began_express(ticket, now):
                decode = partial(ticket.work.order.decode, self._memory)
                self._decoders.start(decode, partial(self._decoded, ticket))
        self._metrics.queued.set(len(self.scheduler))

    def _began_express(self, ticket: Ticket, now: float) -> bool:
        work, idle = ticket.work, not (self._busy or self._slices or self._on_gpu)
        if not (idle and is_quick(work.order) and self.scheduler.take_if_alone(ticket)):
            return False
        work.receipt.begin(now, 1)
        work.run = Express(work.order, work.receipt, self._metrics, self.scheduler.has_next)
        self._start(work.run, [ticket], sliced=False)
        return True

    def _dispatch(self, now: float) -> None:
        if self._timer is not None:
            self._timer.cancel()
        batch, due = ([], None) if self._slices.is_due else self.scheduler.next_batch(now)
        self._timer = None if due is None else self._loop.call_later(due - now, self._advance)
        if batch:
            for ticket in batch:
                ticket.work.receipt.begin(now, len(batch))
            run = Run([ticket.work.job for ticket in batch])
            if len(batch) == 1:
                batch[0].work.run = run
                if self._is_long(batch[0]):
                    self._slices.add(batch[0])
                    return self._dispatch(now)
            self._start(run, batch, sliced=False)
        elif self._slices and due is None:
            ticket = self._slices.next()
            self._start(ticket.work.run, [ticket], sliced=True)

    def _start(self, run: Run, batch: list[Ticket], sliced: bool) -> None:
        seconds = SLICE_S if sliced else self._pace.patience_s
        self._runner.advance(run, seconds, partial(self._ran, run, batch, sliced))
        self._busy = True

    def _decoded(self, ticket: Ticket, job: Job | Refusal, took_ms: float) -> None:
        work: _Work = ticket.work
        if isinstance(job, Refusal):
            _settle(ticket, job)
        elif not work.outcome.done():
            work.order, work.job = None, job
            work.receipt.decoded(job.image.shape, took_ms)
            least_cost = cost_of(work.receipt.pixels, refined=job.options.refines_faces)
            self.scheduler.ready(ticket, time.monotonic(), least_cost)
            self._advance()

    def _ran(
        self,
        run: Run,
        batch: list[Ticket],
        was_slice: bool,
        results: list[Result | Refusal] | Unfinished | BackendError,
        took_ms: float,
    ) -> None:
        self._busy = False
        if isinstance(results, BackendError):
            self._on_fatal(results)
            return
        self._slices.charge(was_slice, took_ms)
        wanted = [ticket for ticket in batch if not ticket.work.outcome.done()]
        finished = []
        if results is Unfinished.SPLIT:
            self.scheduler.run_singly(wanted)
        else:
            batch[0].work.engine_ms += took_ms
            if results is not Unfinished.PAUSED:
                batch[0].work.engine_ms -= run.coding_ms
                finished = self._finish(batch, results)
            elif wanted:
                self._slices.add(wanted[0])
        # The engine gets its next batch before the encoders compete with us for the GIL.
        self._advance()
        for ticket, result in finished:
            if run.reply is not None:
                self._encoded(ticket, run.reply, 0)
            elif not ticket.work.outcome.done():
                encode = partial(write_reply, result, ticket.work.receipt, self._metrics)
                self._encoders.start(encode, partial(self._encoded, ticket))

    def _finish(
        self, batch: list[Ticket], results: list[Result | Refusal]
    ) -> list[tuple[Ticket, Result]]:
        """Learns from a batch that has ended, and gives the pictures that have a result."""
        finished, spent, took_ms = [], 0.0, batch[0].work.engine_ms
        self._metrics.count_batch(len(batch), took_ms)
        for ticket, result in zip(batch, results, strict=True):
            lane, slow = ticket.lane, ticket in self._slices
            ticket.work.job = ticket.work.run = None
            self._abandon(ticket)
            if isinstance(result, Refusal):
                _settle(ticket, result)
                continue
            protected = sum(face.status is Status.PROTECTED for face in result.faces)
            receipt, refined = ticket.work.receipt, 0
            if (options := receipt.wishes.options).effort is Effort.HIGH:
                refined = protected if options.refines_faces else len(result.visits)
            cost = cost_of(receipt.pixels, protected, refined)
            if lane.kind is not Kind.STILLS:
                lane.cost, lane.slow = cost, slow
            elif not slow:  # or the next still would pay for a crowd that has had its turns
                lane.cost = cost
            spent += cost
            finished.append((ticket, result))
        if spent:
            self.scheduler.capacity = self._pace.capacity_after(len(batch), spent, took_ms)
        return finished

    def _encoded(self, ticket: Ticket, outcome: Outcome, _took_ms: float) -> None:
        if isinstance(outcome, bytes) and not ticket.work.outcome.done():
            ticket.work.claim.set(2 * len(outcome))  # gRPC keeps a copy
        _settle(ticket, outcome)


def _settle(ticket: Ticket, outcome: Outcome) -> None:
    if not ticket.work.outcome.done():
        ticket.work.outcome.set_result(outcome)
