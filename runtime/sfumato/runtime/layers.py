"""Where the time of one run of a graph goes, as each runtime's own profiler tells it."""

import json
import re
from collections import Counter
from collections.abc import Callable
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory
from typing import Any, NamedTuple

RUNS = 7  # Each layer's time is the median, which leaves out a first run's planning.


class Layer(NamedTuple):
    name: str
    kind: str
    ms: float


def typical(layers: list[Layer]) -> list[Layer]:
    """From the layers of `RUNS` runs to those of one, in the order in which they first ran."""
    times: dict[tuple[str, str], list[float]] = {}
    for name, kind, ms in layers:
        times.setdefault((name, kind), []).append(ms)
    return [Layer(*key, median(ms) * max(1, len(ms) // RUNS)) for key, ms in times.items()]


def session_layers(
    source: Path, start: Callable[[Path], tuple[Any, Callable[[], object]]]
) -> list[Layer]:
    """`start` opens a session of `source` that profiles to a prefix, and gives a call to run it."""
    with TemporaryDirectory() as scratch:
        session, run = start(Path(scratch, "profile"))
        for _ in range(RUNS):
            run()
        events = json.loads(Path(session.end_profiling()).read_bytes())
    places = _places(source)
    layers = []
    for event in events:
        if (name := event["name"].removesuffix("_kernel_time")) != event["name"]:
            # A node that the optimiser rewrote is named after the value that it gives.
            name = places.get(re.sub(r"(_\w+?)?_nchwc.*", "", name), name)
            layers.append(Layer(name, event["args"]["op_name"], event["dur"] / 1000))
    return typical(layers)


def _places(source: Path) -> dict[str, str]:
    """For each value, the last named layer on the way to it."""
    import onnx

    places: dict[str, str] = {}
    for node in onnx.load(source, load_external_data=False).graph.node:
        if name := node.name or next((places[v] for v in node.input if v in places), ""):
            places |= dict.fromkeys(node.output, name)
    return places


def torch_layers(run: Callable[[], object], on_gpu: bool) -> list[Layer]:
    """Operators in the order of their calls or, on a GPU, kernels."""
    from torch import profiler

    kind = profiler.ProfilerActivity.CUDA if on_gpu else profiler.ProfilerActivity.CPU
    layers = []
    with profiler.profile(activities=[kind]) as profile:
        for _ in range(RUNS):
            run()
    events = [
        event
        for event in profile.events() or ()
        if (event.device_type.name == "CUDA" if on_gpu else event.cpu_parent is None)
    ]
    totals, seen = Counter(event.name for event in events), Counter[str]()
    for event in events:
        turn = seen[event.name] % max(1, totals[event.name] // RUNS)
        seen[event.name] += 1
        ms = event.time_range.elapsed_us() / 1000
        layers.append(Layer(f"{event.name} {turn + 1}", event.name, ms))
    return typical(layers)
