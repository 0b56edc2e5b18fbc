"""What the steps' findings add up to. A missed target is reported, and is no failure."""

from collections.abc import Iterator, Mapping
from typing import Any

from sfumato.benchmarks.gpu.steps import BASELINE
from sfumato.benchmarks.gpu.timing import Figures

Results = Mapping[str, Figures]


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


def _against(goal: float, measured: Mapping[str, float], sign: int = 1) -> dict[str, Any]:
    ours = [backend for backend in measured if backend != BASELINE]
    if not ours:
        return {"goal": goal, "measured": None}
    best = max(ours, key=lambda backend: sign * measured[backend])
    met = sign * (measured[best] - goal) >= 0
    return {"goal": goal, "measured": measured[best], "backend": best, "met": met}


def targets(results: Results) -> Figures:
    """For one face in a 720p frame, on the best back end."""
    latencies = {
        backend: point["latency_ms"]["p99"]
        for backend, point in _points(results, "compact", "server")
        if point["streams"] == 1 and point["protected_frames"]
    }
    paper = _best_rates(results, "paper")
    eager = paper.get(BASELINE)
    gains = {backend: rate / eager for backend, rate in paper.items()} if eager else {}
    return {
        "compact_p99_ms": _against(8, latencies, -1),
        "compact_faces_per_s": _against(5000, _best_rates(results, "compact")),
        "paper_times_eager": _against(3, gains),
    }
