"""The engine's one thread, which opens, runs and closes it."""

import asyncio
import secrets
from collections.abc import Callable
from functools import partial
from typing import Any

from sfumato.pipeline import Engine, Job, Result
from sfumato.runtime.errors import BackendError
from sfumato.server.refusals import Refusal, refusal_for
from sfumato.server.settings import Settings
from sfumato.server.threads import Threads


class Runner:
    """An engine that is passed in is borrowed, and left open."""

    def __init__(self, settings: Settings, engine: Engine | None) -> None:
        self.engine: Engine
        self._settings = settings
        self._borrowed = engine
        self._owned = False
        self._thread = Threads(1, "sfumato-engine")

    async def open(self) -> None:
        await asyncio.wrap_future(self._thread.submit(self._open))

    def start(self, jobs: list[Job], then: Callable[[Any, float], None]) -> None:
        self._thread.start(partial(self._process, jobs), then)

    async def close(self) -> None:
        closed = self._thread.submit(self._close)
        self._thread.shutdown(wait=False)
        await asyncio.wrap_future(closed)

    def _open(self) -> None:
        settings = self._settings
        self.engine = self._borrowed or Engine(
            settings.bundle,
            settings.backend,
            secret=settings.secret or secrets.token_bytes(32),
            threads=settings.threads,
            max_faces=settings.max_faces,
        )
        self._owned = self._borrowed is None
        self.engine.warm_up()

    def _close(self) -> None:
        if self._owned:
            self.engine.close()

    def _process(self, jobs: list[Job]) -> list[Result | Refusal]:
        try:
            results = self.engine.process(jobs)
        except BackendError:
            self._owned = False  # It may fail again on closing, which would hide the first cause.
            raise
        except Exception as error:
            if len(jobs) == 1:
                return [refusal_for(error)]
            # One caller's picture must not fail those that happened to share its batch.
            return [self._process([job])[0] for job in jobs]
        return [result if isinstance(result, Result) else refusal_for(result) for result in results]
