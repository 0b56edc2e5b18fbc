"""Measuring servers under one load after another."""

import asyncio
from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractAsyncContextManager, AsyncExitStack
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from typing import Any

from sfumato import clients
from sfumato.benchmarks.speed import machine, scene
from sfumato.benchmarks.speed.link import open_link, open_stills_link
from sfumato.benchmarks.speed.load import Link, Load, Sample, drive
from sfumato.benchmarks.speed.summary import Figures, keeps_up, label, most_passing, summarise
from sfumato.media.codec import open_image


@dataclass(frozen=True)
class Target:
    """A server. All but `connection`, the arguments of a `Client`, is known only of our own."""

    connection: Mapping[str, Any]
    pid: int | None = None
    ready_s: float | None = None
    settings: Mapping[str, str] = field(default_factory=dict)


@dataclass
class Bench:
    """`on_point` is given each point's figures as they are ready.

    With `unary`, each frame is a call of Protect. With `visits`, streams ask for those.
    """

    clip: Path
    options: clients.Options
    on_point: Callable[[Figures], None] = lambda point: None
    unary: bool = False
    visits: bool = False
    points: list[Figures] = field(default_factory=list)
    runs: list[tuple[str, Sequence[Sample]]] = field(default_factory=list)
    _boxes: list[scene.Box | None] = field(default_factory=list)

    def frames(self, target: Target, size: scene.Size | None, faces: int | None) -> list[bytes]:
        """`None` leaves the clip's own size, or its own faces."""
        if faces is None:
            return scene.jpeg_frames(self.clip, size)
        self._boxes = self._boxes or self._find_heads(target)
        size = size or next(scene.pictures(self.clip)).size
        return scene.crowd_frames(self.clip, self._boxes, faces, size)

    def measure(
        self, target: Target, frames: Sequence[bytes], faces: int | None, load: Load
    ) -> Figures:
        if load.rate is not None:
            # A camera at 5 frames/s sees people move six times as far in a frame as one at 30.
            frames = frames[:: max(1, round(scene.frame_rate(self.clip) / load.rate))]
        samples, cpu_s = asyncio.run(self._drive(target, frames, load))
        figures = summarise(samples, load)
        done = figures["protected_frames"] + figures["unprotected_frames"]
        point = {
            "load": {
                **asdict(load),
                "resolution": "{}x{}".format(*open_image(frames[0]).size),
                "faces": faces,
                "serve": target.settings,
            },
            **figures,
            "server_cpu_ms_per_frame": 1000 * cpu_s / done if cpu_s is not None and done else None,
            "server_peak_memory_mb": machine.peak_memory_mb(target.pid),
        }
        self.points.append(point)
        self.runs.append((label(point), samples))
        self.on_point(point)
        return point

    def count_cameras(
        self,
        target: Target,
        frames: Sequence[bytes],
        faces: int | None,
        load: Load,
        p99_ms: float,
        limit: int,
    ) -> tuple[int, Figures]:
        """How many streams like `load` fit, and their figures; those of one, if none fits."""
        tried = {}

        def passes(streams: int) -> bool:
            tried[streams] = self.measure(target, frames, faces, replace(load, streams=streams))
            return keeps_up(tried[streams], p99_ms)

        count = most_passing(passes, limit)
        return count, tried[max(count, 1)]

    async def _drive(
        self, target: Target, frames: Sequence[bytes], load: Load
    ) -> tuple[list[Sample], float | None]:
        before: list[float | None] = []
        async with AsyncExitStack() as stack:
            links = [
                await stack.enter_async_context(self._link(target, load, n))
                for n in range(load.streams)
            ]
            samples = await drive(
                links, frames, load, lambda: before.append(machine.cpu_s(target.pid))
            )
            after = machine.cpu_s(target.pid)
        return samples, None if after is None or before[0] is None else after - before[0]

    def _link(self, target: Target, load: Load, number: int) -> AbstractAsyncContextManager[Link]:
        if self.unary:
            return open_stills_link(target.connection, self.options)
        live, interval_s = load.rate is not None, load.rate and 1 / load.rate
        name = f"bench-{number}"
        return open_link(target.connection, self.options, live, name, interval_s, self.visits)

    def _find_heads(self, target: Target) -> list[scene.Box | None]:
        """The largest face of each frame, by the server's own detector."""
        with clients.Client(**target.connection) as client:
            results = [a.result for a in client.stream(scene.jpeg_frames(self.clip))]
        return [
            max(
                (face.box for face in (result.faces if result else ()) if face.reason != "lost"),
                key=lambda box: box[2] * box[3],
                default=None,
            )
            for result in results
        ]
