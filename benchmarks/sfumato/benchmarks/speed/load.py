"""Closed- and open-loop load, over any transport that answers frames in order."""

import asyncio
import random
import time
from collections import deque
from collections.abc import Callable, Coroutine, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal, Protocol

from sfumato.pipeline.errors import InputError

Outcome = Literal["ok", "dropped", "failed", "crossed"]


@dataclass(frozen=True, kw_only=True)
class Load:
    """What to offer.

    Attributes:
        rate: Frames per second for each stream, sent whether or not answers come (open loop).
            `None` sends a frame whenever fewer than `window` are unanswered (closed loop).
        poisson: Open-loop gaps are exponential, not equal.
        warm_up: Frames that each stream sends one by one before the clock starts.
    """

    streams: int = 1
    rate: float | None = None
    poisson: bool = False
    window: int = 1
    duration_s: float = 10.0
    warm_up: int = 20
    seed: int = 0

    def __post_init__(self) -> None:
        for name in ("streams", "rate", "window", "duration_s"):
            value = getattr(self, name)
            if value is not None and not 0 < value < float("inf"):
                raise InputError(f"{name.removesuffix('_s')} must be more than 0, not {value}")


@dataclass(frozen=True, kw_only=True)
class Answer:
    """`protected` and `masked` count faces, and `visits` those that have ended.

    `stages_ms` lie, in order, within `server_ms`.
    """

    outcome: Outcome = "ok"
    protected: int = 0
    masked: int = 0
    visits: int = 0
    stages_ms: dict[str, float] = field(default_factory=dict)
    server_ms: float = 0.0
    batch_size: int = 1


@dataclass(frozen=True)
class Sample:
    """One frame. Times are seconds since the clock started."""

    stream: int
    planned_s: float
    sent_s: float
    answered_s: float
    answer: Answer

    @property
    def latency_ms(self) -> float:
        """From the planned time, so that a sender that is held up cannot hide the delay."""
        return (self.answered_s - self.planned_s) * 1000


class Link(Protocol):
    """One stream to the system under test."""

    async def send(self, jpeg: bytes) -> None: ...

    async def receive(self) -> Answer: ...


def planned_times(load: Load, stream: int) -> Iterator[float]:
    """When an open-loop stream sends. Real cameras are not in step, so each has its own phase."""
    if load.rate is None:
        return
    chance = random.Random(f"{load.seed}/{stream}")
    time_s = chance.random() * min(1 / load.rate, load.duration_s)
    while time_s < load.duration_s:
        yield time_s
        time_s += chance.expovariate(load.rate) if load.poisson else 1 / load.rate


def to_and_fro(frames: Sequence[bytes], start: int = 0) -> Iterator[bytes]:
    """Plays a clip forwards and backwards without end, so that looping adds no cut."""
    cycle = [*frames, *frames[-2:0:-1]]
    while True:
        yield cycle[start % len(cycle)]
        start += 1


async def drive(
    links: Sequence[Link],
    frames: Sequence[bytes],
    load: Load,
    on_start: Callable[[], None] = lambda: None,
) -> list[Sample]:
    """Offers the load, waits for every answer, and returns the frames after the warm-up."""
    starts = (n * len(frames) // len(links) for n in range(len(links)))
    clips = [to_and_fro(frames, start) for start in starts]

    async def warm_up(link: Link, clip: Iterator[bytes]) -> None:
        for _ in range(load.warm_up):
            await link.send(next(clip))
            await link.receive()

    await _together(*map(warm_up, links, clips))
    on_start()
    origin = time.perf_counter()
    run = _closed_loop if load.rate is None else _open_loop
    streams = await _together(
        *(
            run(number, link, clips[number], load, lambda: time.perf_counter() - origin)
            for number, link in enumerate(links)
        )
    )
    return [sample for samples in streams for sample in samples]


async def _closed_loop(
    stream: int, link: Link, clip: Iterator[bytes], load: Load, now: Callable[[], float]
) -> list[Sample]:
    samples: list[Sample] = []
    waiting: deque[float] = deque()
    while True:
        while len(waiting) < load.window and (now() < load.duration_s or not (samples or waiting)):
            waiting.append(now())
            await link.send(next(clip))
        if not waiting:
            return samples
        answer = await link.receive()
        sent_s = waiting.popleft()
        samples.append(Sample(stream, sent_s, sent_s, now(), answer))


async def _open_loop(
    stream: int, link: Link, clip: Iterator[bytes], load: Load, now: Callable[[], float]
) -> list[Sample]:
    plan = list(planned_times(load, stream))
    sent: asyncio.Queue[float] = asyncio.Queue()

    async def send() -> None:
        for planned_s in plan:
            await asyncio.sleep(planned_s - now())
            sent.put_nowait(now())
            await link.send(next(clip))

    async def receive() -> list[Sample]:
        samples = []
        for planned_s in plan:
            sent_s = await sent.get()
            answer = await link.receive()
            samples.append(Sample(stream, planned_s, sent_s, now(), answer))
        return samples

    return (await _together(send(), receive()))[1]


async def _together(*jobs: Coroutine[Any, Any, Any]) -> list[Any]:
    """Like `gather`, but the first failure also ends the other jobs."""
    try:
        async with asyncio.TaskGroup() as group:
            tasks = [group.create_task(job) for job in jobs]
    except ExceptionGroup as errors:
        raise errors.exceptions[0] from None
    return [task.result() for task in tasks]
