"""Works on the coming jobs on another thread, in batches that take little memory."""

from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from typing import TypeVar

from sfumato.pipeline.job import Job

T = TypeVar("T")
# Each network's run empties the caches, so the code around it is dear, and a batch shares that.
BATCH, _BATCH_BYTES = 8, 8 << 20
# A long lead keeps that thread busy while the caller's loads a network or draws a new face.
_BATCHES_AHEAD = 6


def worked_ahead(work: Callable[[list[Job]], T], jobs: Iterable[Job]) -> Generator[T, None, None]:
    pool, waiting = ThreadPoolExecutor(1, "sfumato-scout"), deque[Future[T]]()
    try:
        for batch in _batches(jobs):
            waiting.append(pool.submit(work, batch))
            if len(waiting) > _BATCHES_AHEAD:
                yield waiting.popleft().result()
        while waiting:
            yield waiting.popleft().result()
    finally:
        pool.shutdown(cancel_futures=True)


def _batches(jobs: Iterable[Job]) -> Iterator[list[Job]]:
    batch: list[Job] = []
    for job in jobs:
        size = getattr(job.image, "nbytes", 0)  # It has not been checked yet.
        batch.append(job)
        if len(batch) == BATCH or (len(batch) + 1) * size > _BATCH_BYTES:
            yield batch
            batch = []
    if batch:
        yield batch
