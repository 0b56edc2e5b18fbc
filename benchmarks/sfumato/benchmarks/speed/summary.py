"""From a run's samples to its figures."""

from collections import Counter, defaultdict
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from sfumato.benchmarks.speed.load import Load, Sample

Figures = dict[str, Any]
PERCENTILES = ("p50", "p95", "p99", "max")
_OVERHEAD = ("send_lag", "queue", "scheduling", "transport")
_MOST_LOST = 0.01
# With fewer, more than one run in twenty has no frame at all from the slowest hundredth.
FRAMES_FOR_P99 = 300


def summarise(samples: Sequence[Sample], load: Load) -> Figures:
    """Speed, latency and stages cover every frame that came back with a result."""
    done = [sample for sample in samples if sample.answer.outcome == "ok"]
    counted = sum(sample.answer.protected > 0 for sample in done)
    found = sum(sample.answer.protected + sample.answer.masked for sample in done)
    outcomes = Counter(sample.answer.outcome for sample in samples)
    elapsed_s = max(load.duration_s, *(sample.answered_s for sample in samples))
    stages: dict[str, list[float]] = defaultdict(lambda: [0.0] * len(done))
    for index, sample in enumerate(done):
        for name, duration_ms in stages_ms(sample).items():
            stages[name][index] = duration_ms
    latencies = [sample.latency_ms for sample in done]
    overhead_ms = sum(sum(stages.get(name, ())) for name in _OVERHEAD)
    return {
        "frames_per_s": len(done) / elapsed_s,
        "faces_per_s": sum(sample.answer.protected for sample in done) / elapsed_s,
        "faces_per_frame": found / len(done) if done else None,
        "latency_ms": _spread(latencies),
        "sent": len(samples),
        "protected_frames": counted,
        "unprotected_frames": len(done) - counted,
        "dropped": outcomes["dropped"],
        "failed": outcomes["failed"],
        "masked_faces": sum(sample.answer.masked for sample in done),
        "ended_visits": sum(sample.answer.visits for sample in samples),
        "elapsed_s": elapsed_s,
        "mean_batch_size": float(np.mean([s.answer.batch_size for s in done])) if done else None,
        "overhead_share": overhead_ms / sum(latencies) if done else None,
        "stages_ms": {name: _spread(values) for name, values in stages.items()},
    }


def stages_ms(sample: Sample) -> dict[str, float]:
    """The server's stages, and the three that make them add up to the frame's latency."""
    answer = sample.answer
    return {
        "send_lag": (sample.sent_s - sample.planned_s) * 1000,
        **answer.stages_ms,
        "scheduling": answer.server_ms - sum(answer.stages_ms.values()),
        "transport": (sample.answered_s - sample.sent_s) * 1000 - answer.server_ms,
    }


def keeps_up(figures: Figures, p99_ms: float) -> bool:
    """Dropping frames keeps latency low at any load, so losses must be rare as well."""
    lost = figures["dropped"] + figures["failed"]
    return (
        figures["frames_per_s"] > 0
        and lost <= _MOST_LOST * figures["sent"]
        and figures["latency_ms"]["p99"] <= p99_ms
    )


def misses_faces(tried: Sequence[Figures]) -> list[bool]:
    """For each setting, whether it finds fewer faces than one that searches for smaller ones.

    Between the others, a difference comes only from which of the clip's frames were sent.
    """
    sizes = [int(each["serve"].get("smallest-face", 0)) for each in tried]
    found = [each["faces_per_frame"] for each in tried]
    return [
        any(px < own_px and own < (1 - _MOST_LOST) * n for px, n in zip(sizes, found, strict=True))
        for own_px, own in zip(sizes, found, strict=True)
    ]


def most_passing(passes: Callable[[int], bool], limit: int) -> int:
    """The largest count from 0 to `limit` that passes, by doubling and then halving."""
    good, bad = 0, limit + 1
    while bad - good > 1:
        count = min(max(1, 2 * good), limit) if bad > limit else (good + bad) // 2
        good, bad = (count, bad) if passes(count) else (good, count)
    return good


def _spread(values: Sequence[float]) -> dict[str, float | None]:
    if not values:
        return dict.fromkeys(("mean", *PERCENTILES))
    # A percentile is a time that some frame really took, rounded towards the tail.
    marks = np.percentile(values, [50, 95, 99, 100], method="inverted_cdf").tolist()
    return {"mean": float(np.mean(values)), **dict(zip(PERCENTILES, marks, strict=True))}


def headline(point: Figures) -> dict[str, float | None]:
    """The figures by which points are compared."""
    return {
        "frames/s": point["frames_per_s"],
        **{f"{mark} ms": point["latency_ms"][mark] for mark in PERCENTILES},
        "dropped": point["dropped"],
        "faces a frame": point.get("faces_per_frame"),
        **{f"{stage} mean ms": spread["mean"] for stage, spread in point["stages_ms"].items()},
    }


def label(point: Figures) -> str:
    """Names a point's load. Points of two runs with one label can be compared."""
    load = point["load"]
    pace = f"window {load['window']}"
    if load["rate"] is not None:
        pace = f"{load['rate']:g}/s {'Poisson' if load['poisson'] else 'fixed'}"
    streams = f"{load['streams']} {'stream' if load['streams'] == 1 else 'streams'}"
    return f"{scene_name(point)}, {streams}, {pace}"


def scene_name(point: Figures) -> str:
    faces = point["load"]["faces"]
    crowd = "" if faces is None else f", {faces} {'face' if faces == 1 else 'faces'}"
    settings = "".join(f", {k} {v}" for k, v in point["load"].get("serve", {}).items())
    return point["load"]["resolution"] + crowd + settings
