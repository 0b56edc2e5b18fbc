"""Works on the coming jobs on another thread, as far ahead as a little memory allows."""

from collections import deque
from collections.abc import Callable, Generator, Iterable
from concurrent.futures import Future, ThreadPoolExecutor
from typing import TypeVar

from sfumato.pipeline.job import Job

T = TypeVar("T")
# A long lead keeps that thread busy while the caller's loads a network or draws a new face.
LEAST_AHEAD, _MOST_AHEAD, _AHEAD_BYTES = 6, 64, 48 << 20


def worked_ahead(work: Callable[[Job], T], jobs: Iterable[Job]) -> Generator[T, None, None]:
    pool, waiting = ThreadPoolExecutor(1, "sfumato-scout"), deque[tuple[Future[T], int]]()
    try:
        for job in jobs:
            size = getattr(job.image, "nbytes", 0)  # It has not been checked yet.
            waiting.append((pool.submit(work, job), max(size, _AHEAD_BYTES // _MOST_AHEAD)))
            while len(waiting) > LEAST_AHEAD and sum(size for _, size in waiting) > _AHEAD_BYTES:
                yield waiting.popleft()[0].result()
        while waiting:
            yield waiting.popleft()[0].result()
    finally:
        pool.shutdown(cancel_futures=True)
