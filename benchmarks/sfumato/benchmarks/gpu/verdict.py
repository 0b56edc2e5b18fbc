"""What the steps' findings add up to. A missed target is reported, and is no failure."""

from collections.abc import Iterator, Mapping
from typing import Any

from sfumato.benchmarks.gpu.steps import BASELINE
from sfumato.benchmarks.gpu.timing import Figures
from sfumato.benchmarks.speed.summary import keeps_up

Results = Mapping[str, Figures]
_FACES_PER_S, _P99_MS = 5000, 8


def failures(results: Results) -> list[str]:
    found = []
    for name, result in results.items():
        if result["status"] not in ("done", "skipped"):
            found.append(": ".join([name, result["status"], *result["log"][-1:]]))
        found += [
            f"{name}: {check['subject']} is off by {check['error']}"
            for check in result.get("checks", ())
            if not check["passed"]
        ]
    if not any(result.get("checks") for result in results.values()):
        found.append("nothing was checked")
    return found


def _points(results: Results, profile: str, kind: str) -> Iterator[tuple[str, Figures]]:
    """Those of back ends whose answers were right."""
    for name, result in results.items():
        if name.startswith(f"{profile}/") and all(c["passed"] for c in result.get("checks", ())):
            yield from ((name.partition("/")[2], point) for point in result.get(kind, ()))


def _best_rates(results: Results, profile: str) -> dict[str, float]:
    rates: dict[str, float] = {}
    for backend, point in _points(results, profile, "pipeline"):
        if point["load"] == "streams":
            rates[backend] = max(rates.get(backend, 0), point["faces_per_s"])
    return rates


def _against(goal: float, measured: Mapping[str, float]) -> dict[str, Any]:
    ours = [backend for backend in measured if backend != BASELINE]
    if not ours:
        return {"goal": goal, "measured": None}
    best = max(ours, key=measured.__getitem__)
    met = measured[best] >= goal
    return {"goal": goal, "measured": measured[best], "backend": best, "met": met}


def _served(results: Results) -> Figures:
    """Both aims, judged under one load: the busiest that keeps its p99, or else the quickest."""
    loads = [
        (backend, point)
        for backend, point in _points(results, "compact", "server")
        if backend != BASELINE and point["output"] == "crops" and point["protected_frames"]
    ]
    timely = [load for load in loads if keeps_up(load[1], _P99_MS)]
    if timely:
        backend, point = max(timely, key=lambda load: load[1]["faces_per_s"])
    elif loads:
        backend, point = min(loads, key=lambda load: load[1]["latency_ms"]["p99"])
    else:
        return {
            "compact_p99_ms": _against(_P99_MS, {}),
            "compact_faces_per_s": _against(_FACES_PER_S, {}),
        }
    met = bool(timely) and point["faces_per_s"] >= _FACES_PER_S
    load = {"backend": backend, "streams": point["streams"], "met": met}
    return {
        "compact_p99_ms": {"goal": _P99_MS, "measured": point["latency_ms"]["p99"], **load},
        "compact_faces_per_s": {"goal": _FACES_PER_S, "measured": point["faces_per_s"], **load},
    }


def targets(results: Results) -> Figures:
    """For one face in a 720p frame, on the best back end."""
    paper = _best_rates(results, "paper")
    eager = paper.get(BASELINE)
    gains = {backend: rate / eager for backend, rate in paper.items()} if eager else {}
    return _served(results) | {"paper_times_eager": _against(3, gains)}
