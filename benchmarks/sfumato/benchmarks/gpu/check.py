"""`make gpu-check`: proves and times everything that needs a GPU, into one JSON file."""

import json
import os
import signal
import subprocess
import sys
import time
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, suppress
from datetime import UTC, datetime
from importlib.util import find_spec
from pathlib import Path
from tempfile import TemporaryFile
from typing import Self

from sfumato import models
from sfumato.benchmarks.gpu import steps
from sfumato.benchmarks.gpu.timing import Figures
from sfumato.benchmarks.gpu.verdict import failures, targets
from sfumato.benchmarks.speed import machine
from sfumato.kernels.cache import cache_path
from sfumato.kernels.driver import has_driver
from sfumato.runtime.backends import missing_packages
from sfumato.runtime.bundle import open_bundle
from sfumato.runtime.manifest import MANIFEST_NAME
from sfumato.runtime.sessions import onnxruntime

BUDGET_S = 450
STEP_COMMAND = (sys.executable, "-m", steps.__name__)
_NOT_BUILT = "there is no TensorRT engine"


class Step:
    """A child process, which ends with the `with` block at the latest."""

    def __init__(self, *arguments: str, **environment: str) -> None:
        self._started, self._log = time.monotonic(), TemporaryFile("w+", errors="replace")  # noqa: SIM115
        self._process = subprocess.Popen(
            [*STEP_COMMAND, *arguments],
            stdout=self._log,
            stderr=self._log,
            env=os.environ | environment,
            process_group=0,
        )

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._stop()
        self._log.close()

    def _stop(self) -> None:
        if self._process.poll() is None:
            os.killpg(self._process.pid, signal.SIGKILL)
            self._process.wait()

    def finish(self, limit_s: float) -> Figures:
        with suppress(subprocess.TimeoutExpired):
            self._process.wait(max(limit_s, 0))
        status = {None: "out of time", 0: "done"}.get(self._process.poll(), "failed")
        self._stop()
        self._log.seek(0)
        findings, said = defaultdict(list), []
        for line in filter(None, self._log.read().splitlines()):
            if line.startswith(steps.MARK) and line.endswith("}]"):
                kind, figures = json.loads(line.removeprefix(steps.MARK))
                findings[kind].append(figures)
            else:
                said.append(line)
        if status == "failed" and said and _NOT_BUILT in said[-1]:
            status, said = "skipped", said[-1:]
        seconds = time.monotonic() - self._started
        return {"status": status, "seconds": seconds, "log": said[-40:], **findings}


def _absence(name: str) -> str | None:
    if missing := missing_packages(name):
        return f"{' and '.join(missing)} not installed"
    if name == "cuda" and "CUDAExecutionProvider" not in onnxruntime.get_available_providers():
        return "onnxruntime-gpu not installed"
    return None


def _paper_folder() -> Path:
    """Its export takes minutes, so it is kept until the models or the default bundle change."""
    sources = [path.read_bytes() for path in sorted(Path(models.__file__).parent.rglob("*.py"))]
    return cache_path("bundles", "paper-untrained", open_bundle().manifest.version, sources)


def _run_steps(backends: Sequence[str], budget_s: float) -> Iterator[tuple[str, Figures]]:
    deadline, paper = time.monotonic() + budget_s, _paper_folder()
    plan: dict[str, tuple[str, ...]] = {"kernels": ("kernels",)} if "torch" in backends else {}
    plan |= {f"compact/{name}": ("backend", name) for name in backends}
    exported = (paper / MANIFEST_NAME).is_file()
    with ExitStack() as stack:
        if exported or (find_spec("torch") and find_spec("onnxscript")):
            if not exported:  # On a few cores, beside the compact profile's steps.
                limits = {"CUDA_VISIBLE_DEVICES": "", "OMP_NUM_THREADS": "4"}
                exporting = stack.enter_context(Step("export", str(paper), **limits))
                plan["paper"] = ()
            plan |= {f"paper/{name}": ("backend", name, str(paper)) for name in backends}
        else:
            yield "paper", {"status": "skipped", "log": ["its export needs the train extra"]}
        for done, (name, arguments) in enumerate(plan.items()):
            # Twice an even share: a step that hangs leaves time for the rest.
            limit_s = (deadline - time.monotonic()) * 2 / (len(plan) - done + 1)
            with Step(*arguments) if arguments else exporting as step:
                yield name, step.finish(limit_s)


def check(out: Path, budget_s: float = BUDGET_S) -> list[str]:
    """Rewrites `out` after each step, and returns what failed."""
    absent = {name: why for name in ("torch", "tensorrt", "cuda") if (why := _absence(name))}
    backends = [name for name in ("torch", "tensorrt", "cuda") if name not in absent]
    if not backends:
        return [f"{name}: {why}" for name, why in absent.items()]
    results: dict[str, Figures] = {}
    report: Figures = {
        "started": datetime.now(UTC).isoformat(timespec="seconds"),
        "hardware": machine.hardware(),
        "versions": machine.versions([*machine.PACKAGES, "tensorrt-cu13"]),
        "weights": {"compact": "trained", "paper": "random: for timing only"},
        "paper_bundle": str(_paper_folder()),
        "absent": absent,
    }
    out.parent.mkdir(parents=True, exist_ok=True)
    for name, result in _run_steps(backends + [steps.BASELINE] * ("torch" in backends), budget_s):
        results[name] = result
        report |= {"failures": failures(results), "targets": targets(results), "steps": results}
        out.write_text(json.dumps(report, indent=1) + "\n")
        print(f"{name:<18}{result['status']}", flush=True)
    for name, target in report["targets"].items():
        print(f"{name}: {json.dumps(target)}")
    print(f"wrote {out}")
    return report["failures"]


if __name__ == "__main__":
    if not has_driver():
        sys.exit("gpu-check needs an NVIDIA GPU, and this machine has no driver")
    sys.exit("\n".join(check(Path(sys.argv[1]))) or 0)
