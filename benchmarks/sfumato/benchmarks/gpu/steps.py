"""The steps of the check. Each runs in its own process, which a fault on the GPU cannot outlive.

A step prints each finding as a line of JSON, so that one which is cut short keeps what it has.
"""

import json
import math
import sys
import time
from collections.abc import Iterable, Iterator
from dataclasses import replace
from pathlib import Path

from sfumato.benchmarks.gpu import agreement, timing
from sfumato.benchmarks.gpu.timing import Figures
from sfumato.pipeline.engine import Engine
from sfumato.pipeline.options import Output
from sfumato.pipeline.samples import generated_faces
from sfumato.runtime.backends.gpu import GpuBackend
from sfumato.runtime.gpu import buckets

Finding = tuple[str, Figures]
BASELINE = "eager"
_LAPS = 10  # For each batch: three loads in process, two served ones of three laps, and graphs.
MARK = "finding "  # Libraries print too.


def _checks(comparisons: Iterable[agreement.Comparison]) -> Iterator[Finding]:
    for each in comparisons:
        error = each.error if math.isfinite(each.error) else None
        yield "checks", each._asdict() | {"error": error, "passed": each.passed}


def kernels() -> Iterator[Finding]:
    from sfumato.benchmarks.gpu.network_kernels import compare_network_kernels

    yield from _checks(compare_network_kernels())


def export(folder: str) -> Iterator[Finding]:
    from sfumato.export.untrained import untrained_bundle

    untrained_bundle(Path(folder), "paper")
    yield "bundles", {"folder": folder}


def _open(name: str, bundle: str | None) -> Engine:
    if name != BASELINE:
        return Engine(bundle, name)
    from sfumato.runtime.backends.torch_gpu import EagerRunner, open_gpu

    engine = Engine(bundle, "cpu")
    engine.backend.close()
    engine.backend = open_gpu(engine.bundle, EagerRunner)
    engine.info = replace(engine.info, backend=name)
    return engine


def backend(name: str, budget_s: str, bundle: str | None = None) -> Iterator[Finding]:
    """The loads are sized to fill a third of the budget, whatever the card's speed."""
    batches = buckets.BATCHES
    seconds = float(budget_s) / 3 / _LAPS / len(batches)
    started = time.perf_counter()
    with _open(name, bundle) as engine:
        ready_s = time.perf_counter() - started
        if not isinstance(gpu := engine.backend, GpuBackend):
            raise RuntimeError(f"the {name} back end is not on a GPU")
        parity = {graph: result._asdict() for graph, result in gpu.parity.items()}
        with gpu.device.owned("reading its memory"):
            used_mb = gpu.device.used_bytes() / 2**20
        card = {"gpu": gpu.device.name, "used_mb": used_mb}
        yield "start", {**card, "ready_s": ready_s, "graphs": parity, "disabled": gpu.disabled}
        with Engine(backend="cpu", int8=False) as cpu:
            (portrait,) = generated_faces(cpu, 1)
            if name != BASELINE:
                yield from _checks(agreement.compare_graphs(engine))
            if name != BASELINE and bundle is None:
                yield from _checks(agreement.compare_pixels(gpu))
                yield from _checks(agreement.compare_candidates(gpu))
                frame = timing.camera_frame(portrait)
                yield from _checks(agreement.compare_pipeline(engine, cpu, frame))
        for point in timing.time_pipeline(engine, portrait, batches, seconds):
            yield "pipeline", point
            masked = point["batch"] - point["protected"]
            subject = f"unprotected faces in {point['batch']} {point['load']}"
            yield from _checks([agreement.Comparison(subject, masked, 0)])
        for output in Output:
            for point in timing.time_server(engine, portrait, batches, 3 * seconds, output):
                yield "server", point
        for point in timing.time_graphs(engine, batches, seconds):
            yield "graphs", point


if __name__ == "__main__":
    step, *given = sys.argv[1:]
    for finding in globals()[step](*given):
        print(f"\n{MARK}{json.dumps(finding)}", flush=True)
