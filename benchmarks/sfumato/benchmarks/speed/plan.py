"""What one run of `sfumato bench` measures, and in which order."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import nullcontext
from dataclasses import dataclass
from datetime import UTC, datetime
from itertools import product
from pathlib import Path
from typing import Any

from sfumato import clients
from sfumato.benchmarks.child import ChildServer
from sfumato.benchmarks.speed import machine, scene
from sfumato.benchmarks.speed.bench import Bench
from sfumato.benchmarks.speed.load import Load
from sfumato.benchmarks.speed.summary import Figures
from sfumato.benchmarks.speed.trace import write_trace
from sfumato.pipeline.errors import InputError


@dataclass(frozen=True)
class Plan:
    """Every combination of size, faces and load; or, with `p99_ms`, a search over streams."""

    clip: Path
    options: clients.Options
    sizes: Sequence[scene.Size | None]
    faces: Sequence[int | None]
    loads: Sequence[Load]
    p99_ms: float | None

    def __post_init__(self) -> None:
        first, *others = product(self.sizes, self.faces, self.loads)
        if self.p99_ms is not None and (others or first[2].rate is None or first[2].streams > 1):
            raise InputError("--cameras-at-p99 needs one --rate, and no --streams or sweep")
        if first[2].poisson and first[2].rate is None:
            raise InputError("--poisson needs --rate")
        next(scene.pictures(self.clip))

    def run(
        self,
        remote: Mapping[str, Any] | None,
        flags: Sequence[str],
        trace: Path | None,
        on_server: Callable[[clients.ServerInfo, float | None], None],
        on_point: Callable[[Figures], None],
    ) -> Figures:
        """`remote` holds the arguments of a `Client`. Without it, a server starts with `flags`."""
        started = datetime.now(UTC).isoformat(timespec="seconds")
        with nullcontext() if remote else ChildServer(*flags) as child:
            connection = {"target": child.target} if child else remote or {}
            with clients.Client(**connection) as client:
                info = client.info()
            pid, ready_s = (child.pid, child.ready_s) if child else (None, None)
            on_server(info, ready_s)
            if (most := max(load.streams for load in self.loads)) > info.max_streams:
                raise InputError(f"the server takes {info.max_streams} streams, not {most}")
            bench = Bench(self.clip, connection, self.options, pid, on_point)
            headline = self._measure(bench, info.max_streams)
        if trace:
            write_trace(trace, bench.runs)
        return {
            **headline,
            "backend": info.backend,
            "bundle": {"name": info.bundle_name, "version": info.bundle_version},
            "mode": self.options.mode,
            "output": self.options.output,
            "input": self.clip.name,
            "server": remote and remote["target"],
            "server_version": info.server_version,
            "ready_s": ready_s,
            "started": started,
            "hardware": machine.hardware(),
            "versions": machine.versions(),
            "points": bench.points,
        }

    def _measure(self, bench: Bench, max_streams: int) -> Figures:
        if self.p99_ms is None:
            for size, faces in product(self.sizes, self.faces):
                frames = bench.frames(size, faces)
                for load in self.loads:
                    bench.measure(frames, faces, load)
            return bench.points[0]
        (size,), (faces,), (load,) = self.sizes, self.faces, self.loads
        frames = bench.frames(size, faces)
        cameras, point = bench.count_cameras(frames, faces, load, self.p99_ms, max_streams)
        found = {"count": cameras, "rate": load.rate, "p99_ms": self.p99_ms}
        return {**point, "cameras": {**found, "capped": cameras == max_streams}}
