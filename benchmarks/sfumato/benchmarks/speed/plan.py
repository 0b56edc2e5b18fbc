"""What one run of `sfumato bench` measures, and in which order."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from datetime import UTC, datetime
from itertools import product
from pathlib import Path
from statistics import fmean
from typing import Any

from sfumato import clients
from sfumato.benchmarks.child import ChildServer
from sfumato.benchmarks.speed import machine, scene
from sfumato.benchmarks.speed.bench import Bench, Target
from sfumato.benchmarks.speed.layers import GraphProfile
from sfumato.benchmarks.speed.load import Load
from sfumato.benchmarks.speed.repeats import merge
from sfumato.benchmarks.speed.summary import Figures, label, misses_faces
from sfumato.benchmarks.speed.trace import write_trace
from sfumato.pipeline.errors import InputError
from sfumato.server.settings import check_settings


@dataclass(frozen=True)
class Plan:
    """Every combination of server settings, size, faces and load; or a search over streams.

    Attributes:
        p99_ms: Search for the most streams that stay within this.
        serve: The values to try for flags of `sfumato serve`, by name.
        repeats: Each round measures everything once, so that drift falls on all alike.
    """

    clip: Path
    options: clients.Options
    sizes: Sequence[scene.Size | None]
    faces: Sequence[int | None]
    loads: Sequence[Load]
    p99_ms: float | None
    serve: Mapping[str, Sequence[str]] = field(default_factory=dict)
    repeats: int = 1
    unary: bool = False
    visits: bool = False

    def __post_init__(self) -> None:
        first, *others = product(self.sizes, self.faces, self.loads)
        if self.p99_ms is not None and (others or first[2].rate is None or first[2].streams > 1):
            raise InputError("--cameras-at-p99 needs one --rate, and no --streams or sweep")
        if self.unary and (self.visits or self.p99_ms is not None):
            raise InputError("--visits and --cameras-at-p99 need streams, so leave out --unary")
        if first[2].poisson and first[2].rate is None:
            raise InputError("--poisson needs --rate")
        for settings in self._settings:
            check_settings({name.replace("-", "_"): value for name, value in settings.items()})
        next(scene.pictures(self.clip))

    @property
    def _settings(self) -> list[dict[str, str]]:
        combinations = product(*self.serve.values())
        return [dict(zip(self.serve, values, strict=True)) for values in combinations]

    def run(
        self,
        remote: Mapping[str, Any] | None,
        flags: Sequence[str],
        trace: Path | None,
        on_server: Callable[[clients.ServerInfo, float | None], None],
        on_point: Callable[[Figures], None],
        profiles: Sequence[GraphProfile] = (),
    ) -> Figures:
        """`remote` holds the arguments of a `Client`. Without it, servers start with `flags`."""
        started = datetime.now(UTC).isoformat(timespec="seconds")
        bench = Bench(self.clip, self.options, on_point, self.unary, self.visits)
        searches: dict[int, list[tuple[int, Figures]]] = defaultdict(list)
        for _, (number, settings) in product(range(self.repeats), enumerate(self._settings)):
            with _serving(remote, flags, settings) as target:
                with clients.Client(**target.connection) as client:
                    info = client.info(self.options)
                on_server(info, target.ready_s)
                if self.p99_ms is None:
                    self._sweep(bench, target, info.max_streams)
                else:
                    searches[number].append(self._search(bench, target, info.max_streams))
        if trace:
            write_trace(trace, bench.runs, profiles)
        rounds = defaultdict(list)
        for point in bench.points:
            rounds[label(point)].append(point)
        points = list(map(merge, rounds.values()))
        return {
            **(self._best(searches, info.max_streams) if searches else points[0]),
            "backend": info.backend,
            "bundle": {"name": info.bundle_name, "version": info.bundle_version},
            "mode": self.options.mode,
            "output": self.options.output,
            "effort": self.options.effort,
            "unary": self.unary,
            "visits": self.visits,
            "input": self.clip.name,
            "server": remote and remote["target"],
            "server_version": info.server_version,
            "ready_s": target.ready_s,
            "started": started,
            "hardware": machine.hardware(),
            "versions": machine.versions(),
            "points": points,
        }

    def _sweep(self, bench: Bench, target: Target, max_streams: int) -> None:
        if (most := max(load.streams for load in self.loads)) > max_streams and not self.unary:
            raise InputError(f"the server takes {max_streams} streams, not {most}")
        for size, faces in product(self.sizes, self.faces):
            frames = bench.frames(target, size, faces)
            for load in self.loads:
                bench.measure(target, frames, faces, load)

    def _search(self, bench: Bench, target: Target, max_streams: int) -> tuple[int, Figures]:
        (size,), (faces,), (load,) = self.sizes, self.faces, self.loads
        assert self.p99_ms is not None
        frames = bench.frames(target, size, faces)
        return bench.count_cameras(target, frames, faces, load, self.p99_ms, max_streams)

    def _best(self, searches: Mapping[int, list[tuple[int, Figures]]], limit: int) -> Figures:
        """Settings are judged by their worst round, and a tie goes to the lower p99.

        One that gains its speed by passing over small faces cannot win.
        """
        tried = [
            {
                "serve": self._settings[number],
                "counts": [count for count, _ in rounds],
                "faces_per_frame": fmean(point["faces_per_frame"] or 0 for _, point in rounds),
            }
            for number, rounds in searches.items()
        ]
        worst = (min(rounds, key=lambda found: found[0]) for rounds in searches.values())
        for each, misses in zip(tried, misses_faces(tried), strict=True):
            each["misses_faces"] = misses
        fair = [found for found, each in zip(worst, tried, strict=True) if not each["misses_faces"]]
        count, point = max(fair, key=lambda x: (x[0], -(x[1]["latency_ms"]["p99"] or 0)))
        asked = {"rate": self.loads[0].rate, "p99_ms": self.p99_ms}
        cameras = {"count": count, **asked, "capped": count == limit, "tried": tried}
        return {**point, "cameras": cameras}


@contextmanager
def _serving(
    remote: Mapping[str, Any] | None, flags: Sequence[str], settings: Mapping[str, str]
) -> Iterator[Target]:
    if remote:
        yield Target(remote)
        return
    with ChildServer(*flags, *(f"--{name}={value}" for name, value in settings.items())) as child:
        yield Target({"target": child.target}, child.pid, child.ready_s, settings)
