"""A timeline of every frame, in the JSON trace format that Perfetto opens."""

import json
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from sfumato.benchmarks.speed.layers import GraphProfile
from sfumato.benchmarks.speed.load import Sample
from sfumato.benchmarks.speed.summary import stages_ms

Event = dict[str, Any]


def write_trace(
    path: Path, runs: Sequence[tuple[str, Sequence[Sample]]], profiles: Sequence[GraphProfile] = ()
) -> None:
    """Each named run is a process, and each stream is one or more rows in it. So is each graph."""
    events = [event for pid, run in enumerate(runs, 1) for event in _run_events(pid, *run)]
    events += _layer_events(len(runs) + 1, profiles) if profiles else ()
    path.write_text(json.dumps({"traceEvents": events, "displayTimeUnit": "ms"}))


def _layer_events(pid: int, profiles: Sequence[GraphProfile]) -> Iterator[Event]:
    yield {"ph": "M", "name": "process_name", "pid": pid, "args": {"name": "layers"}}
    for tid, profile in enumerate(profiles, 1):
        row, start_us = {"pid": pid, "tid": tid}, 0
        yield {"ph": "M", "name": "thread_name", **row, "args": {"name": profile.title}}
        for name, kind, ms in profile.layers:
            args = {"kind": kind, "runs_per_frame": profile.runs_per_frame}
            duration_us = max(1, round(1000 * ms))
            yield {"ph": "X", **row, "name": name, "ts": start_us, "dur": duration_us, "args": args}
            start_us += duration_us


def _run_events(pid: int, name: str, samples: Sequence[Sample]) -> Iterator[Event]:
    yield {"ph": "M", "name": "process_name", "pid": pid, "args": {"name": name}}
    # Slices on one row must nest, so frames that overlap go on different rows.
    rows: dict[int, dict[int, float]] = {}
    for sample in samples:
        busy_until = rows.setdefault(sample.stream, {})
        tid = next((row for row, end in busy_until.items() if end <= sample.planned_s), 0)
        if not tid:
            tid = 1 + sum(map(len, rows.values()))
            label = {"name": f"stream {sample.stream}"}
            yield {"ph": "M", "name": "thread_name", "pid": pid, "tid": tid, "args": label}
        busy_until[tid] = sample.answered_s
        yield from _frame_events(sample, {"ph": "X", "pid": pid, "tid": tid})


def _frame_events(sample: Sample, row: Mapping[str, Any]) -> Iterator[Event]:
    answer = sample.answer
    start_us, end_us = round(sample.planned_s * 1e6), round(sample.answered_s * 1e6)
    name = "frame" if answer.outcome == "ok" else answer.outcome
    args = {"protected": answer.protected, "masked": answer.masked, "batch": answer.batch_size}
    yield {**row, "name": name, "ts": start_us, "dur": end_us - start_us, "args": args}
    if answer.outcome != "ok":
        return
    # The server reports durations, not moments: lay them end to end, with half the transport
    # on either side.
    stages = list(stages_ms(sample).items())
    half = ("transport", stages.pop()[1] / 2)
    for stage, duration_ms in [stages[0], half, *stages[1:], half]:
        duration_us = min(round(duration_ms * 1000), end_us - start_us)
        if duration_us > 0:
            yield {**row, "name": stage, "ts": start_us, "dur": duration_us}
            start_us += duration_us
