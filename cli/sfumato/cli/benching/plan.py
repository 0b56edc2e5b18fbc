"""From the flags of `sfumato bench` to a finished run."""

import os
from collections.abc import Callable, Sequence
from contextlib import nullcontext
from dataclasses import dataclass
from datetime import UTC, datetime
from importlib.util import find_spec
from itertools import product
from pathlib import Path
from typing import TypeVar

from sfumato.benchmarks.speed import machine, scene
from sfumato.benchmarks.speed.bench import Bench
from sfumato.benchmarks.speed.load import Load
from sfumato.benchmarks.speed.summary import Figures
from sfumato.benchmarks.speed.trace import write_trace
from sfumato.cli import flags
from sfumato.cli.benching.child_server import child_server
from sfumato.cli.benching.tables import show_point
from sfumato.cli.errors import CommandError
from sfumato.cli.terminal import counted, printable
from sfumato.clients import Client
from sfumato.pipeline.options import Options

T = TypeVar("T")


def sweep(flag: str, text: str | None, parse: Callable[[str], T]) -> Sequence[T | None]:
    """The values of a comma-separated flag. One that was not given has the one value `None`."""
    try:
        return [None] if text is None else [parse(part.strip()) for part in text.split(",")]
    except ValueError as error:
        raise CommandError(f"cannot read {flag} {text!r}: {error}") from error


def count(text: str) -> int:
    if not text.isdecimal() or not int(text):
        raise ValueError("expected whole numbers from 1, such as 1,2,4")
    return int(text)


def check_outputs(
    outputs: Sequence[Path | None], inputs: Sequence[Path], plot: Path | None
) -> None:
    """Finds now what would otherwise fail after minutes of measuring."""
    if plot and not find_spec("matplotlib"):
        raise CommandError("--plot needs matplotlib, which comes with the `evaluate` extra")
    if plot and plot.suffix.lower() not in (".png", ".svg", ".pdf"):
        raise CommandError("--plot must end in .png, .svg or .pdf")
    taken = {path.resolve() for path in inputs}
    for path in filter(None, outputs):
        if path.resolve() in taken:
            raise CommandError(f"{path} is named twice, and would be overwritten")
        taken.add(path.resolve())
        path.parent.mkdir(parents=True, exist_ok=True)
        if path.is_dir() or not os.access(path if path.exists() else path.parent, os.W_OK):
            raise CommandError(f"cannot write a file at {path}")


@dataclass(frozen=True)
class Plan:
    """Every combination of size, faces and load; or, with `p99_ms`, a search over streams."""

    clip: Path
    sizes: Sequence[scene.Size | None]
    faces: Sequence[int | None]
    loads: Sequence[Load]
    p99_ms: float | None

    def __post_init__(self) -> None:
        first, *others = product(self.sizes, self.faces, self.loads)
        if self.p99_ms is not None and (others or first[2].rate is None or first[2].streams > 1):
            raise CommandError("--cameras-at-p99 needs one --rate, and no --streams or sweep")
        if first[2].poisson and first[2].rate is None:
            raise CommandError("--poisson needs --rate")
        next(scene.pictures(self.clip))

    def run(
        self,
        remote: flags.Remote,
        options: Options,
        backend: str,
        bundle: str | None,
        trace: Path | None,
    ) -> Figures:
        started = datetime.now(UTC).isoformat(timespec="seconds")
        own_server = nullcontext() if remote.server else child_server(backend, bundle)
        with flags.service_errors(), own_server as child:
            connection = {"target": child.target} if child else remote.client_arguments()
            with Client(**connection) as client:
                info = client.info()
            flags.check_server(info, options, backend, None if child else bundle)
            if (most := max(load.streams for load in self.loads)) > info.max_streams:
                raise CommandError(f"the server takes {info.max_streams} streams, not {most}")
            ready = f", ready in {child.ready_s:.1f} s" if child else ""
            print(printable(f"{info.bundle_name} {info.bundle_version} on {info.backend}{ready}"))
            pid = child.pid if child else None
            bench = Bench(self.clip, connection, flags.for_client(options), pid, show_point)
            headline = self._measure(bench, info.max_streams)
        if trace:
            write_trace(trace, bench.runs)
        return {
            **headline,
            "backend": info.backend,
            "bundle": {"name": info.bundle_name, "version": info.bundle_version},
            "mode": options.mode,
            "output": options.output,
            "input": self.clip.name,
            "server": remote.server,
            "server_version": info.server_version,
            "ready_s": child.ready_s if child else None,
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
        capped = " (the server's limit on streams)" if cameras == max_streams else ""
        print(
            f"{counted(cameras, 'camera')}{capped} at {load.rate:g} frames/s each, with a p99 of "
            f"at most {self.p99_ms:g} ms and at most 1% of frames lost"
        )
        return {**point, "cameras": {"count": cameras, "rate": load.rate, "p99_ms": self.p99_ms}}
