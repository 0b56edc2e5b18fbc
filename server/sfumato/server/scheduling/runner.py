"""The engine's thread, which opens, runs and closes it, and the watch for a hang."""

import asyncio
import queue
import threading
from collections.abc import Callable
from concurrent.futures import Future
from typing import Any, TypeVar

from sfumato.pipeline import Engine, Job
from sfumato.runtime.errors import BackendError
from sfumato.server.scheduling.pausing import Results, Run
from sfumato.server.settings import Settings

_T = TypeVar("_T")
# The timeout is counted in so many looks, so a process that was suspended is not taken for hung.
_LOOKS = 10


class Runner:
    """An engine that is passed in is borrowed, and left open."""

    def __init__(self, settings: Settings, engine: Engine | None) -> None:
        self.engine: Engine
        self._settings = settings
        self._borrowed = engine
        self._owned = False
        self._tasks: queue.SimpleQueue[tuple[Future[Any], Callable[[], Any]] | None]
        self._tasks = queue.SimpleQueue()
        self._unfinished: set[asyncio.Future[Any]] = set()
        self._idle_looks = 0
        self._watch: asyncio.Task[None] | None = None
        # An executor's thread would keep the process from exiting once it hangs.
        threading.Thread(target=self._serve, name="sfumato-engine", daemon=True).start()

    def call(self, task: Callable[[], _T]) -> asyncio.Future[_T]:
        """Runs `task` on the engine's thread. If the engine hangs, this fails with BackendError."""
        self._tasks.put((done := Future[_T](), task))
        self._unfinished.add(future := asyncio.wrap_future(done))
        future.add_done_callback(self._unfinished.remove)
        return future

    async def open(self) -> None:
        await self.call(self._open)
        self._watch = asyncio.create_task(self._watch_for_hang())

    def advance(self, run: Run, seconds: float) -> asyncio.Future[Results | None]:
        run.turns += 1
        return self.call(lambda: run.advance(self._process, seconds))

    def undo(self, run: Run) -> None:
        if not run.has_ended:
            run.wanted = False
            self._tasks.put((Future(), run.undo))

    async def close(self, failed: bool) -> None:
        """A failed back end is left alone: a second fault would hide the first."""
        try:
            if not failed:
                await self.call(lambda: self.engine.close() if self._owned else None)
        finally:
            self._tasks.put(None)
            if self._watch is not None:
                self._watch.cancel()

    def _serve(self) -> None:
        while (item := self._tasks.get()) is not None:
            self._idle_looks = 0
            _fulfil(*item)
            del item  # or an idle server would keep its last batch

    def _open(self) -> None:
        settings = self._settings
        self.engine = self._borrowed or Engine(
            settings.bundle,
            settings.backend,
            secret=settings.secret,
            threads=settings.threads,
            max_faces=settings.max_faces,
            smallest_face=settings.smallest_face,
            allow_weak_key=settings.allow_weak_key,
        )
        self._owned = self._borrowed is None
        self.engine.warm_up()

    def _process(self, jobs: list[Job], pause: Callable[[], None]) -> Results:
        def progress() -> None:
            self._idle_looks = 0
            pause()

        return self.engine.process(jobs, progress)

    async def _watch_for_hang(self) -> None:
        timeout_s = self._settings.hang_timeout_s
        while True:
            await asyncio.sleep(timeout_s / _LOOKS)
            self._idle_looks = self._idle_looks + 1 if self._unfinished else 0
            if self._idle_looks > _LOOKS:
                hung = f"the engine made no progress in {timeout_s:g} s (--hang-timeout-s)"
                for future in self._unfinished:
                    if not future.done():
                        future.set_exception(BackendError(hung))


def _fulfil(future: Future[_T], task: Callable[[], _T]) -> None:
    if future.set_running_or_notify_cancel():
        try:
            future.set_result(task())
        except Exception as error:
            future.set_exception(error)
