"""`python -m sfumato.benchmarks.soak`: overloads a server of its own on loopback, and judges it."""

import asyncio
import json
import sys
import time
import urllib.request
from dataclasses import asdict
from pathlib import Path
from typing import Annotated, Literal

import numpy as np
import typer
from prometheus_client.parser import text_string_to_metric_families

from sfumato.benchmarks.child import ChildServer
from sfumato.benchmarks.soak import callers, isolation
from sfumato.benchmarks.soak.verdict import STALL_SLACK_S, Check, Record, judge
from sfumato.benchmarks.speed.load import Load
from sfumato.benchmarks.speed.machine import hardware, versions
from sfumato.pipeline.engine import Engine
from sfumato.pipeline.samples import generated_faces
from sfumato.runtime.errors import BackendError, BundleError

_SETTLE_S = 2.0  # for new tracks to be drawn, at the start and after the restart


async def _metric(server: ChildServer, name: str, **labels: str) -> float:
    def fetch() -> str:
        direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        with direct.open(f"http://{server.ready['metrics']}/metrics", timeout=30) as page:
            return page.read().decode()

    families = text_string_to_metric_families(await asyncio.to_thread(fetch))
    samples = [sample for family in families for sample in family.samples if sample.name == name]
    return sum(sample.value for sample in samples if labels.items() <= sample.labels.items())


async def _capacity(target: str, clips: list[list[bytes]], seconds: float) -> float:
    """Protected frames/s when lossless streams keep the server just full."""
    load = Load(window=4, duration_s=_SETTLE_S + seconds)
    streams = (callers.read_stream(target, n, clip, load) for n, clip in enumerate(clips))
    samples = [sample for reader in await asyncio.gather(*streams) for sample in reader.samples]
    count = sum(s.answer.protected and 0 <= s.answered_s - _SETTLE_S < seconds for s in samples)
    if not count:
        raise BackendError("the server protected no frames, so it has no capacity to double")
    return count / seconds


async def _watch(server: ChildServer, clip: list[bytes], until: float, record: Record) -> None:
    """One server process's life: a reader stalls at its start, and memory is read throughout."""
    started_at, closed_after_s = time.monotonic(), None
    stalled = asyncio.create_task(
        callers.never_read(server.target, clip, record.capacity_per_s / 2)
    )
    record.rss_bytes.append([])
    # A short run may overstay for the stalled stream's sake, but no longer than it is allowed.
    allowed_until = started_at + record.stall_timeout_s + STALL_SLACK_S
    while time.monotonic() < (until if closed_after_s else max(until, allowed_until)):
        if time.monotonic() < until:
            record.rss_bytes[-1].append(await _metric(server, "process_resident_memory_bytes"))
        if not closed_after_s and await _metric(server, "sfumato_calls_total", outcome="stalled"):
            closed_after_s = time.monotonic() - started_at
        await asyncio.sleep(min(1.0, max(0.1, until - time.monotonic())))
    stalled.cancel()
    record.stalls_s.append(closed_after_s)


async def _soak(server: ChildServer, clips: list[list[bytes]], record: Record) -> None:
    start, seconds, cameras = time.monotonic(), record.duration_s, len(clips) - 1
    loads = [Load(rate=2 * record.capacity_per_s / cameras, duration_s=seconds)] * cameras
    loads.append(Load(window=4, duration_s=seconds))
    async with asyncio.TaskGroup() as group:
        readers = [
            group.create_task(callers.read_stream(server.target, number, clips[number], load))
            for number, load in enumerate(loads)
        ]
        group.create_task(callers.cancel_streams(server.target, clips[0], start + seconds, record))
        await _watch(server, clips[0], start + seconds / 2, record)
        down_at = time.monotonic() - start
        record.exit_codes.append(await asyncio.to_thread(server.stop))
        await asyncio.to_thread(server.start)
        record.restart = down_at, time.monotonic() - start + _SETTLE_S
        await _watch(server, clips[0], start + seconds, record)
    record.readers = [reader.result() for reader in readers]
    await asyncio.sleep(1)
    record.streams_left_open = int(await _metric(server, "sfumato_open_calls", kind="streams"))
    record.exit_codes.append(server.stop())


async def _run(flags: list[str], clips: list[list[bytes]], seconds: float, cancels: int) -> Record:
    stall_s = min(30.0, seconds / 10)
    flags = [*flags, f"--stall-timeout-s={stall_s}", "--metrics-listen=127.0.0.1:0"]
    capacity_s = min(20.0, seconds / 5)
    with ChildServer(*flags) as server:
        capacity = await _capacity(server.target, clips, capacity_s)
        print(f"Capacity is {capacity:.1f} frames/s. Soaking for {seconds:g} s.", flush=True)
        record = Record(capacity, stall_s, cancels, seconds)
        await _soak(server, clips, record)
    with ChildServer(*flags) as server:
        record.later_capacity_per_s = await _capacity(server.target, clips, capacity_s)
    return record


async def _isolate(
    flags: list[str], cases: list[isolation.Case], portrait: np.ndarray, clip: list[bytes]
) -> list[Check]:
    """Each case has a new server, so that its peak is its own."""
    checks = []
    for case in cases:
        print(f"Beside a camera: {case.name}.", flush=True)
        with ChildServer(*flags, f"--stall-timeout-s={isolation.STALL_S}") as server:
            checks.append((await isolation.disturb(server, case, portrait, clip)).check())
    return checks


def main(
    seconds: Annotated[float, typer.Option(min=20, help="The length of the overload.")] = 600,
    cameras: Annotated[int, typer.Option(min=1, max=500, help="Live streams.")] = 4,
    cancelled: Annotated[
        int | None, typer.Option(min=0, help="Streams to cancel.", show_default="1000 in 600 s")
    ] = None,
    backend: str = "auto",
    bundle: str | None = None,
    json_file: Annotated[Path | None, typer.Option("--json", help="Also write the checks.")] = None,
    part: Annotated[
        Literal["all", "overload", "isolation", "crowd", "4k", "unread", "uploads"],
        typer.Option(help="What to run. The last four are the cases of isolation."),
    ] = "all",
) -> None:
    """Offer twice a server's capacity, with stalled readers, cancelled streams and a restart.

    Then send heavy and stalling calls beside a camera. Exits with 1 if any check fails.
    """
    flags = [f"--backend={backend}", *([f"--bundle={bundle}"] if bundle else [])]
    cancels = round(1000 * seconds / 600) if cancelled is None else cancelled
    checks: list[Check] = []
    rss_bytes: list[list[float]] = []
    try:
        with Engine(bundle, "cpu") as engine:
            portraits = generated_faces(engine, cameras + 1)
        clips = [callers.make_clip(portrait, client) for client, portrait in enumerate(portraits)]
        if part in ("all", "overload"):
            record = asyncio.run(_run(flags, clips, seconds, cancels))
            checks, rss_bytes = judge(record), record.rss_bytes
        cases = [case for key, case in isolation.CASES.items() if part in ("all", "isolation", key)]
        checks += asyncio.run(_isolate(flags, cases, portraits[0], clips[0]))
    except (BackendError, BundleError) as error:
        sys.exit(f"soak: {error}")
    for check in checks:
        print(f"{'pass' if check.passed else 'FAIL'}  {check.name:34}{check.measured}")
    if json_file:
        report = {"seconds": seconds, "cameras": cameras, "checks": list(map(asdict, checks))}
        report |= {"rss_bytes": rss_bytes, "hardware": hardware(), "versions": versions()}
        json_file.write_text(json.dumps(report, indent=2) + "\n")
    sys.exit(not all(check.passed for check in checks))


if __name__ == "__main__":
    typer.run(main)
