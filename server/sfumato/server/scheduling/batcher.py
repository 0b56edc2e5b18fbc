"""Carries each picture through decoding, the engine and encoding, as the scheduler directs."""

import asyncio
import math
import os
import time
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from functools import partial

from sfumato.pipeline import Job, Options, Result, Stream, Visit
from sfumato.runtime.errors import BackendError
from sfumato.server.messages.refusals import Cause, Outcome, Refusal, refusal_for
from sfumato.server.messages.replies import Reply
from sfumato.server.messages.requests import Request
from sfumato.server.scheduling.memory import Account, Claim
from sfumato.server.scheduling.pacing import Pace, cost_of, cost_of_result
from sfumato.server.scheduling.pausing import SLICE_S, Results, Rotation, Run
from sfumato.server.scheduling.runner import Runner
from sfumato.server.scheduling.scheduler import Kind, Lane, Scheduler, Skip, Ticket
from sfumato.server.settings import Settings
from sfumato.server.telemetry.metrics import Metrics

_SKIPS = {
    Skip.SUPERSEDED: (Cause.SUPERSEDED, "a newer frame took its place"),
    Skip.EXPIRED: (Cause.EXPIRED, "its deadline passed while it waited"),
}


@dataclass(eq=False)
class _Picture:
    """`news` gets None when it may be decoded, and then its result; or at any time a refusal."""

    request: Request
    reply: Reply
    claim: Claim
    job: Job | None = None
    run: Run | None = None  # if it has one to itself
    news: asyncio.Queue[Result | Refusal | None] = field(default_factory=asyncio.Queue)


class Batcher:
    """Create it once the runner is open. `on_fatal` is told when the back end fails for good."""

    def __init__(
        self,
        settings: Settings,
        runner: Runner,
        memory: Account,
        metrics: Metrics,
        on_fatal: Callable[[BackendError], None],
    ) -> None:
        coders, self._info = min(max(os.cpu_count() or 2, 2), 8), runner.engine.info
        self._pinned = runner.engine.backend.frame_memory if self._info.on_gpu else None
        self._pace = Pace(settings, self._info.on_gpu)
        self.scheduler = Scheduler(settings.max_batch, self._pace.wait_s, coders, _skip, _admit)
        self._rotation = Rotation()
        self._runner = runner
        self._memory = memory
        self._metrics = metrics
        self._on_fatal = on_fatal
        self._decoders = ThreadPoolExecutor(coders, "sfumato-decode")
        self._encoders = ThreadPoolExecutor(coders, "sfumato-encode")
        self._loop = asyncio.get_running_loop()
        self._open: dict[Ticket, _Picture] = {}
        self._busy = False
        self._timer: asyncio.TimerHandle | None = None
        self._halted: Refusal | None = None
        memory.on_release = self._advance_soon

    async def answer(
        self, lane: Lane, request: Request, reply: Reply, claim: Claim, within_s: float = 0
    ) -> Outcome:
        """Cancel it to withdraw the picture. Release `claim` once the reply has left."""
        picture = _Picture(request, reply, claim)
        ticket = Ticket(lane, picture, reply.arrived_at + (within_s or math.inf))
        self._open[ticket] = picture
        try:
            return await self._carry(ticket, picture)
        except BackendError as fault:
            self._on_fatal(fault)
            return refusal_for(self._halted or fault)
        except Exception as error:
            return refusal_for(error)
        finally:
            del self._open[ticket]
            self.scheduler.remove(ticket)
            self._give_up(picture)
            self._advance_soon()

    async def finish(self, stream: Stream, options: Options | None) -> tuple[Visit, ...]:
        """The visits that are still open, for a stream with no frame left unanswered."""
        visits: tuple[Visit, ...] = ()
        # One at a time, since a refined one takes long and other streams are waiting.
        next_visit = partial(self._runner.engine.finish, stream, 1, options)
        while self._halted is None:
            try:
                if not (one := await self._runner.call(next_visit)):
                    return visits
                visits += one
            except BackendError as fault:
                self._on_fatal(fault)
        raise refusal_for(self._halted)

    def halt(self, refusal: Refusal) -> None:
        """Refuses every picture that has no result yet, and every later one."""
        self._halted = refusal
        for picture in self._open.values():
            picture.news.put_nowait(refusal)
            self._give_up(picture)
        self._decoders.shutdown(wait=False)
        self._encoders.shutdown(wait=False)

    async def _carry(self, ticket: Ticket, picture: _Picture) -> bytes:
        request, reply, lane = picture.request, picture.reply, ticket.lane
        lane.large = self._memory.is_large(request.working_bytes)
        lane.cost = max(lane.cost, cost_of(request.pixels))
        self.scheduler.add(ticket)
        self._advance()
        await self._news(picture)

        started_at = time.monotonic()
        job = await self._loop.run_in_executor(self._decoders, request.decode, self._pinned)
        picture.job, reply.decode_ms = job, 1000 * (time.monotonic() - started_at)
        least_cost = cost_of(request.pixels, refined=job.options.refines_faces)
        self.scheduler.ready(ticket, time.monotonic(), least_cost)
        self._advance()
        result = await self._news(picture)

        assert result is not None
        write = partial(reply.write, job, result, self._info, self._metrics)
        response = await self._loop.run_in_executor(self._encoders, write)
        picture.claim.set(2 * len(response))  # gRPC keeps a copy
        return response

    async def _news(self, picture: _Picture) -> Result | None:
        news = self._halted or await picture.news.get()
        news = self._halted or news  # A halt may have come meanwhile, and ended the coders.
        if isinstance(news, Refusal):
            raise refusal_for(news)
        return news

    def _advance(self) -> None:
        """Gives an idle engine its next turn, and lets the next batch be decoded."""
        if self._halted is not None:
            return
        now = time.monotonic()
        if not self._busy and (run := self._next_run(now)):
            self._busy = True
            turn = self._runner.advance(run, SLICE_S if run.turns else self._pace.patience_s)
            turn.add_done_callback(partial(self._end_turn, run, run.engine_ms))
        for ticket in self.scheduler.stage(now, engine_idle=not self._busy or bool(self._rotation)):
            ticket.work.news.put_nowait(None)
        self._metrics.queued.set(len(self.scheduler))

    def _advance_soon(self) -> None:
        """Not at once, so that the rest of a cancelled stream is forgotten first."""
        self._loop.call_soon(self._advance)

    def _next_run(self, now: float) -> Run | None:
        if self._rotation.is_due:
            return self._rotation.next()
        batch, due = self.scheduler.next_batch(now)
        if self._timer is not None:
            self._timer.cancel()
        if due is not None:
            self._timer = self._loop.call_later(due - now, self._advance)
            return None
        if not batch:
            return self._rotation.next() if self._rotation else None
        run = Run(batch, [ticket.work.job for ticket in batch])
        for ticket in batch:
            ticket.work.reply.leave_queue(len(batch))
            ticket.work.run = run if len(batch) == 1 else None
        return run

    def _end_turn(self, run: Run, before_ms: float, turn: asyncio.Future[Results | None]) -> None:
        self._busy, error = False, turn.exception()
        if isinstance(error, BackendError):
            return self._on_fatal(error)
        self._rotation.charge(run, run.engine_ms - before_ms)
        if error is None and (results := turn.result()) is not None:
            self._deliver(run, results)
        elif len(run.tickets) > 1:
            # Only the picture that failed, or takes long, should pay for that.
            self._runner.undo(run)
            for single in run.split():
                self._rotate(single)
        elif error is not None:
            self._deliver(run, [error])
        elif run not in self._rotation:
            self._rotate(run)
        # The engine gets its next batch before the encoders compete with us for the GIL.
        self._advance()

    def _rotate(self, run: Run) -> None:
        if picture := self._open.get(run.tickets[0]):
            picture.run = run
            self._rotation.add(run)

    def _deliver(self, run: Run, results: Sequence[Result | BaseException]) -> None:
        """Hands out the results, and learns what each lane's pictures cost."""
        self._metrics.count_batch(len(results), run.engine_ms)
        spent = 0.0
        for ticket, result in zip(run.tickets, results, strict=True):
            picture: _Picture = ticket.work
            self._give_up(picture)
            if isinstance(result, BaseException):
                picture.news.put_nowait(refusal_for(result))
                continue
            picture.news.put_nowait(result)
            request = picture.request
            spent += (cost := cost_of_result(request.pixels, request.options.pipeline, result))
            # The next still must not pay for a crowd that has had its turns.
            if ticket.lane.kind is not Kind.STILLS or run.turns == 1:
                ticket.lane.cost = cost
        if spent:
            self.scheduler.capacity = self._pace.capacity_after(len(results), spent, run.engine_ms)

    def _give_up(self, picture: _Picture) -> None:
        if (run := picture.run) is not None:
            picture.run = None
            self._runner.undo(run)
            if run in self._rotation:
                self._rotation.remove(run)


def _admit(ticket: Ticket) -> bool:
    """Claims the memory to decode and answer a picture, if it is there."""
    return ticket.work.claim.take(ticket.work.request.working_bytes)


def _skip(ticket: Ticket, why: Skip) -> None:
    ticket.work.news.put_nowait(Refusal(*_SKIPS[why]))
