"""`make gpu-check`'s steps with the CPU posing as a GPU, for the pack's Python to run."""

import sys
from importlib import import_module
from types import SimpleNamespace

from sfumato.benchmarks.gpu import steps
from sfumato.runtime.gpu import buckets
from tests.runtime.doubles.torch_cuda import pose_as_gpu

if __name__ == "__main__":
    pose_as_gpu(SimpleNamespace(setattr=lambda *given, raising=True: setattr(*given)))
    buckets.BATCHES, buckets.CANVASES = (1,), ((576, 1024), (736, 1280))
    for name in ("check", "network_kernels"):
        import_module(f"sfumato.benchmarks.gpu.{name}")
    for kind, figures in steps.backend("torch", "1"):
        if kind == "checks" and not figures["passed"]:
            sys.exit(str(figures))
        print(kind, figures.get("load") or figures.get("output") or "")
