"""Carries pictures through decoding, the engine and encoding, as the scheduler directs.

The engine has one thread, which also opens and closes it. Decoding and encoding have pools, so
they overlap with it. Everything else here runs on the event loop.
"""

import asyncio
import math
import os
import time
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import partial
from typing import Any, TypeVar

from sfumato.pipeline.engine import Engine
from sfumato.pipeline.job import Job
from sfumato.pipeline.results import Result, Status
from sfumato.runtime.errors import BackendError
from sfumato.server.metrics import Metrics
from sfumato.server.refusals import Cause, Refusal, refusal_for
from sfumato.server.replies import write_result
from sfumato.server.requests import Order, Wishes
from sfumato.server.scheduler import Lane, Scheduler, Skip, Ticket
from sfumato.server.settings import Settings
from sfumato.v1 import sfumato_pb2 as pb

Outcome = pb.Result | Refusal
_T = TypeVar("_T")

_SKIPS = {
    Skip.SUPERSEDED: (Cause.SUPERSEDED, "a newer frame took its place"),
    Skip.EXPIRED: (Cause.EXPIRED, "its deadline passed while it waited"),
}
# The weight of the latest batch in the estimate of the engine's speed.
_SMOOTHING = 0.2


@dataclass(eq=False)
class _Work:
    outcome: asyncio.Future[Outcome]
    arrived_at: float
    wishes: Wishes
    order: Order | None
    job: Job | None = None
    decode_ms: float = 0.0


class Batcher:
    def __init__(
        self, settings: Settings, metrics: Metrics, on_fatal: Callable[[BackendError], None]
    ) -> None:
        coders = min(max(os.cpu_count() or 2, 2), 8)
        self.scheduler = Scheduler(
            settings.max_batch, settings.batch_wait_ms / 1000, coders, self._skip
        )
        self.engine: Engine
        self._engine_thread = ThreadPoolExecutor(1, "sfumato-engine")
        self._decoders = ThreadPoolExecutor(coders, "sfumato-decode")
        self._encoders = ThreadPoolExecutor(coders, "sfumato-encode")
        self._loop = asyncio.get_running_loop()
        self._metrics = metrics
        self._on_fatal = on_fatal
        self._target_s = settings.batch_target_ms / 1000
        self._s_per_cost = 0.0
        self._busy = False
        self._timer: asyncio.TimerHandle | None = None
        self._open: set[Ticket] = set()
        self._halted: Refusal | None = None

    async def on_engine_thread(self, function: Callable[[], _T]) -> _T:
        return await self._loop.run_in_executor(self._engine_thread, function)

    def submit(
        self, lane: Lane, order: Order, within_s: float | None = None
    ) -> asyncio.Future[Outcome]:
        """Cancel the future to withdraw the picture."""
        now = time.monotonic()
        work = _Work(self._loop.create_future(), now, order.wishes, order)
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

    def close(self) -> None:
        for pool in (self._engine_thread, self._decoders, self._encoders):
            pool.shutdown(wait=False, cancel_futures=True)

    def _forget(self, ticket: Ticket, _: object) -> None:
        self._open.remove(ticket)
        self.scheduler.remove(ticket)
        ticket.work.order = ticket.work.job = None
        # Later, so that the rest of a cancelled stream is forgotten before anything is staged.
        self._loop.call_soon(self._advance)

    def _skip(self, ticket: Ticket, why: Skip) -> None:
        _settle(ticket, Refusal(*_SKIPS[why]))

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
                run = partial(_process, self.engine, [ticket.work.job for ticket in batch])
                self._start(self._engine_thread, run, partial(self._processed, batch, now))
        for ticket in self.scheduler.stage(now, engine_idle=not self._busy):
            self._start(self._decoders, ticket.work.order.decode, partial(self._decoded, ticket))
        self._metrics.queued.set(len(self.scheduler))

    def _start(
        self, pool: ThreadPoolExecutor, task: Callable[[], Any], then: Callable[[Any, float], None]
    ) -> None:
        """Runs `task` in the pool, then hands its value or exception and its time to `then`."""

        def timed() -> None:
            start = time.perf_counter()
            try:
                value = task()
            except BackendError as error:
                value = error
            except Exception as error:
                value = refusal_for(error)
            self._loop.call_soon_threadsafe(then, value, 1000 * (time.perf_counter() - start))

        pool.submit(timed)

    def _decoded(self, ticket: Ticket, job: Job | Refusal, took_ms: float) -> None:
        work: _Work = ticket.work
        if isinstance(job, Refusal):
            _settle(ticket, job)
        elif not work.outcome.done():
            work.order, work.job, work.decode_ms = None, job, took_ms
            self.scheduler.ready(ticket, time.monotonic(), _cost(job.image.shape, 0))
            self._advance()

    def _processed(
        self,
        batch: list[Ticket],
        started_at: float,
        results: list[Result | Refusal] | BackendError,
        took_ms: float,
    ) -> None:
        self._busy = False
        if isinstance(results, BackendError):
            self._on_fatal(results)
            return
        self._metrics.count_batch(len(batch), took_ms, results)
        encodes, spent = [], 0.0
        for ticket, result in zip(batch, results, strict=True):
            work: _Work = ticket.work
            if isinstance(result, Refusal):
                _settle(ticket, result)
                continue
            if work.job is None:
                spent += ticket.cost
                continue
            height, width = work.job.image.shape[:2]
            protected = sum(face.status is Status.PROTECTED for face in result.faces)
            ticket.lane.cost = _cost((height, width), protected)
            spent += ticket.lane.cost
            queue_ms = max(0.0, 1000 * (started_at - work.arrived_at) - work.decode_ms)
            facts = pb.Result(width=width, height=height, batch_size=len(batch))
            timings_ms = {"decode": work.decode_ms, "queue": queue_ms, **result.timings_ms}
            work.job = None
            encode = partial(write_result, result, work.wishes)
            encodes.append((encode, partial(self._encoded, ticket, facts, timings_ms)))
        if spent:
            latest = took_ms / 1000 / spent
            self._s_per_cost += (_SMOOTHING if self._s_per_cost else 1) * (
                latest - self._s_per_cost
            )
            self.scheduler.capacity = self._target_s / self._s_per_cost
        # The engine gets its next batch before the encoders compete with us for the GIL.
        self._advance()
        if self._halted is None:
            for encode, then in encodes:
                self._start(self._encoders, encode, then)

    def _encoded(
        self,
        ticket: Ticket,
        facts: pb.Result,
        timings_ms: dict[str, float],
        outcome: Outcome,
        took_ms: float,
    ) -> None:
        if not isinstance(outcome, Refusal):
            outcome.MergeFrom(facts)
            outcome.bundle_version = self.engine.info.bundle_version
            outcome.server_ms = 1000 * (time.monotonic() - ticket.work.arrived_at)
            timings_ms["encode"] = took_ms
            for stage, duration_ms in timings_ms.items():
                outcome.timings.add(stage=stage, duration_ms=duration_ms)
            self._metrics.time_picture(timings_ms, outcome.server_ms)
        _settle(ticket, outcome)


def _settle(ticket: Ticket, outcome: Outcome) -> None:
    if not ticket.work.outcome.done():
        ticket.work.outcome.set_result(outcome)


def _cost(shape: Sequence[int], faces: int) -> float:
    """Rough work: a protected face counts about as much as searching a megapixel."""
    return 0.25 + faces + shape[0] * shape[1] / 1e6


def _process(engine: Engine, jobs: list[Job]) -> list[Result | Refusal]:
    try:
        results = engine.process(jobs)
    except BackendError:
        raise
    except Exception as error:
        if len(jobs) == 1:
            return [refusal_for(error)]
        # One caller's picture must not fail those that happened to share its batch.
        return [_process(engine, [job])[0] for job in jobs]
    return [result if isinstance(result, Result) else refusal_for(result) for result in results]
