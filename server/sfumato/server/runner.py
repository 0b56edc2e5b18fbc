"""The engine's one thread, which opens, runs and closes it."""

import asyncio
import inspect
import time
from collections.abc import Callable, Sequence
from enum import Enum, auto
from typing import Any, TypeVar

from greenlet import greenlet

from sfumato.pipeline import Engine, InputError, Job, Result
from sfumato.runtime.errors import BackendError
from sfumato.server.refusals import Refusal, refusal_for
from sfumato.server.settings import Settings
from sfumato.server.threads import Threads

_T = TypeVar("_T")
Results = Sequence[Result | InputError]
Process = Callable[[list[Job], Callable[[], None]], Results]


class Unfinished(Enum):
    PAUSED = auto()  # a lone picture is out of time, and can be resumed
    SPLIT = auto()  # a batch failed or is out of time: it is undone, to be run picture by picture


class Run:
    """One call of `Engine.process`. In a greenlet, it can pause while the thread runs others.

    Attributes:
        reply: A lone picture's, if the run has written it.
        coding_ms: The part of its time that was not the engine's.
    """

    def __init__(self, jobs: list[Job]) -> None:
        self._jobs = jobs
        self._call: greenlet | None = None
        self._until = 0.0
        self.wanted = True  # Any thread may clear this, and the run then stops at its next pause.
        self.reply: bytes | None = None
        self.coding_ms = 0.0

    def advance(self, process: Process, seconds: float) -> list[Result | Refusal] | Unfinished:
        self._until = time.monotonic() + seconds
        alone = len(self._jobs) <= 1
        try:
            if self._call is None:
                self._call = greenlet(self._work)
                results = self._call.switch(process)
            else:
                results = self._call.switch()
        except BackendError:
            raise
        except Exception as error:
            return [refusal_for(error)] if alone else Unfinished.SPLIT
        if self._call.dead:
            return [r if isinstance(r, Result) else refusal_for(r) for r in results]
        if alone:
            return Unfinished.PAUSED
        self.abandon()
        return Unfinished.SPLIT

    def abandon(self) -> None:
        """The engine leaves the pictures' streams as they were."""
        if self._call:
            self._call.throw()

    def _work(self, process: Process) -> Results:
        return process(self._jobs, self._pause)

    def _pause(self) -> None:
        if not self.wanted or time.monotonic() > self._until:
            assert self._call is not None and self._call.parent is not None
            self._call.parent.switch()


class Runner:
    """An engine that is passed in is borrowed, and left open."""

    def __init__(self, settings: Settings, engine: Engine | None) -> None:
        self.engine: Engine
        self._settings = settings
        self._borrowed = engine
        self._owned = False
        self._thread = Threads(1, "sfumato-engine")

    def call(self, task: Callable[[], _T]) -> asyncio.Future[_T]:
        return asyncio.wrap_future(self._thread.submit(task))

    async def open(self) -> None:
        await self.call(self._open)

    def advance(self, run: Run, seconds: float, then: Callable[[Any, float], None]) -> None:
        self._thread.start(lambda: run.advance(self._process, seconds), then)

    def abandon(self, run: Run) -> None:
        run.wanted = False
        self._thread.submit(run.abandon)

    async def close(self, failed: bool) -> None:
        """A failed back end is left alone: a second fault would hide the first."""
        closed = self.call(lambda: self.engine.close() if self._owned and not failed else None)
        self._thread.shutdown(wait=False)
        await closed

    def _open(self) -> None:
        settings = self._settings
        self.engine = self._borrowed or Engine(
            settings.bundle,
            settings.backend,
            secret=settings.secret,
            threads=settings.threads,
            max_faces=settings.max_faces,
            smallest_face=settings.smallest_face,
        )
        self._owned = self._borrowed is None
        self.engine.warm_up()
        self._pauses = "pause" in inspect.signature(self.engine.process).parameters

    def _process(self, jobs: list[Job], pause: Callable[[], None]) -> Results:
        """A caller's subclass of Engine may take the jobs alone."""
        return self.engine.process(jobs, pause) if self._pauses else self.engine.process(jobs)
