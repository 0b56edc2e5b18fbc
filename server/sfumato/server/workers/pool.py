"""Worker processes in the place of one `Worker`. The front only relays each call's bytes."""

import asyncio
import logging
import time
from collections.abc import Callable, Iterable
from contextlib import suppress
from pathlib import Path
from tempfile import TemporaryDirectory

import cv2
from prometheus_client import Metric

from sfumato.pipeline.engine import EngineInfo
from sfumato.runtime.errors import BackendError
from sfumato.server.access.rights import Rights
from sfumato.server.calls import Method, Read, Responses
from sfumato.server.messages.refusals import Cause, Refusal, refusal_for
from sfumato.server.settings import Settings
from sfumato.server.telemetry.metrics import Metrics, add_up
from sfumato.server.workers.link import Link
from sfumato.server.workers.process import WorkerProcess

_log = logging.getLogger(__name__)
_FIRST_DELAY_S, _MAX_DELAY_S = 0.5, 30.0
_SCRAPE_S = 2.0


class Pool:
    """
    Args:
        on_fatal: Told when no worker is left and one has failed to start again.
        on_ready: Told whether any worker is ready, whenever that may have changed.
    """

    def __init__(
        self,
        settings: Settings,
        metrics: Metrics,
        on_fatal: Callable[[BackendError], None],
        on_ready: Callable[[bool], None],
    ) -> None:
        count, devices = settings.worker_count, settings.devices or (None,)
        share = {
            "memory_budget_mb": max(1, settings.memory_budget_mb // count),
            "threads": settings.threads or min(max(cv2.getNumberOfCPUs() // count, 1), 4),
        }
        each = settings.model_copy(update=share)
        self._folder = TemporaryDirectory(prefix="sfumato-")  # only this user can enter it
        self._workers = [
            WorkerProcess(each, Path(self._folder.name, str(n)), devices[n % len(devices)])
            for n in range(count)
        ]
        self._metrics = metrics
        self._on_fatal = on_fatal
        self._on_ready = on_ready
        self._loop = asyncio.get_running_loop()
        self._keepers: list[asyncio.Task[None]] = []
        self._draining: asyncio.Future[list] | None = None
        self._scraped: dict[WorkerProcess, list[Metric]] = {}
        self._counted_by_the_dead: list[Metric] = []
        metrics.workers.set_function(lambda: sum(worker.ready for worker in self._workers))
        metrics.of_workers = self._scrape_from_thread
        # Each call takes a descriptor here, besides its connection's.
        _allow_open_files(1024 + 2 * (settings.max_streams + settings.max_stills))

    async def open(self) -> EngineInfo:
        try:
            async with asyncio.TaskGroup() as group:
                starts = [group.create_task(self._start(worker)) for worker in self._workers]
        except ExceptionGroup as errors:
            raise errors.exceptions[0] from None
        self._info = starts[0].result()
        for start in starts:
            self._check(start.result())
        self._keepers = [asyncio.create_task(self._keep(worker)) for worker in self._workers]
        return self._info

    def drain(self) -> None:
        for keeper in self._keepers:
            keeper.cancel()
        asks = (worker.ask("drain") for worker in self._workers if worker.ready)
        self._draining = self._draining or asyncio.gather(*asks, return_exceptions=True)

    async def close(self) -> None:
        self.drain()
        await asyncio.gather(*(worker.stop() for worker in self._workers))
        self._folder.cleanup()

    async def responses(self, method: Method, rights: Rights, read: Read) -> Responses:
        """As `Worker.responses`, from the worker that has the fewest calls."""
        if not (ready := [worker for worker in self._workers if worker.ready]):
            raise Refusal(Cause.UNAVAILABLE, "the server's workers are starting again")
        worker = min(ready, key=lambda worker: (worker.missed_pings, worker.calls))
        if method is not Method.INFO:
            self._workers.remove(worker)
            self._workers.append(worker)  # so that ties go round
        worker.calls += 1
        try:
            with worker.connect() as link:
                await link.send((method, rights))
                forwarding = asyncio.create_task(_forward(method, read, link))
                try:
                    while (response := await link.receive()) is not None:
                        yield response
                        del response  # or an idle stream would keep its last reply
                finally:
                    forwarding.cancel()
        except ConnectionError:
            raise Refusal(Cause.UNAVAILABLE, "this call's worker has stopped") from None
        finally:
            worker.calls -= 1

    async def _start(self, worker: WorkerProcess) -> EngineInfo:
        info = await worker.start()
        _log.info("worker_ready", extra={"facts": {"pid": worker.pid, "device": worker.device}})
        return info

    def _check(self, info: EngineInfo) -> None:
        """`auto` may choose differently, and a bundle's folder may have been replaced."""
        if info != self._info:
            first, other = (
                f"bundle {each.bundle_version} on {each.backend}" for each in (self._info, info)
            )
            raise BackendError(f"the workers' engines differ: {first}, and {other}")

    async def _keep(self, worker: WorkerProcess) -> None:
        delay_s = 0.0
        while True:
            ready_at, code = time.monotonic(), await worker.watch()
            _log.error("worker_died", extra={"facts": {"pid": worker.pid, "code": code}})
            counters = (m for m in self._scraped.pop(worker, ()) if m.type != "gauge")
            self._counted_by_the_dead = add_up(self._counted_by_the_dead, counters)
            self._on_ready(any(each.ready for each in self._workers))
            if time.monotonic() - ready_at > _MAX_DELAY_S:
                delay_s = 0.0
            while not worker.ready:
                await asyncio.sleep(delay_s)
                delay_s = min(max(2 * delay_s, _FIRST_DELAY_S), _MAX_DELAY_S)
                try:
                    self._check(await self._start(worker))
                except Exception as error:
                    worker.ready = False
                    _log.error("worker_failed", exc_info=error)
                    await worker.stop()
                    if not any(each.ready for each in self._workers):
                        return self._on_fatal(BackendError(f"no worker is left: {error}"))
            self._on_ready(True)

    def _scrape_from_thread(self) -> Iterable[Metric]:
        return asyncio.run_coroutine_threadsafe(self._scrape(), self._loop).result(2 * _SCRAPE_S)

    async def _scrape(self) -> list[Metric]:
        """A worker that is silent or dead counts as it last did, so that no total ever falls."""

        async def scrape(worker: WorkerProcess) -> None:
            with suppress(ConnectionError, TimeoutError):
                scraped = await asyncio.wait_for(worker.ask("metrics"), _SCRAPE_S)
                if worker.ready:
                    self._scraped[worker] = scraped

        await asyncio.gather(*(scrape(worker) for worker in self._workers if worker.ready))
        return [*self._counted_by_the_dead, *(m for each in self._scraped.values() for m in each)]


async def _forward(method: Method, read: Read, link: Link) -> None:
    """A worker that has no room for a request does not take it, and so no more is read."""
    with suppress(ConnectionError):
        try:
            while (data := await read()) is not None:
                await link.send(data)
                if method is not Method.STREAM:
                    return
                del data  # or an idle stream would keep its last frame
            await link.send(None)
        except ConnectionError:
            raise
        except Exception as error:
            await link.send(refusal_for(error))  # The worker ends the call with it, in turn.


def _allow_open_files(count: int) -> None:
    import resource  # not on Windows, where a server without workers still runs

    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    with suppress(ValueError):
        resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, min(count, hard)), hard))
