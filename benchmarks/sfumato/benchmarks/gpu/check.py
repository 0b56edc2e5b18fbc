"""`make gpu-check`: proves and times everything that needs a GPU, into one JSON file."""

import argparse
import json
import os
import signal
import subprocess
import sys
import time
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from datetime import UTC, datetime
from fnmatch import fnmatch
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

STEP_COMMAND = (sys.executable, "-m", steps.__name__)
_NOT_BUILT = "there is no TensorRT engine"


@dataclass(frozen=True)
class Limits:
    """For each step. `only` holds patterns, such as `compact/*`, of which its name must fit one."""

    budget_s: float = 120
    start_up_s: float = 600
    only: Sequence[str] = ("*",)

    def wants(self, name: str) -> bool:
        return any(fnmatch(name, pattern) for pattern in self.only)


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

    def _has_started(self) -> bool:
        written = os.pread(self._log.fileno(), os.fstat(self._log.fileno()).st_size, 0)
        return steps.MARK.encode() in written

    def _runs_after(self, seconds: float) -> bool:
        with suppress(subprocess.TimeoutExpired):
            self._process.wait(seconds)
        return self._process.poll() is None

    def finish(self, limits: Limits) -> Figures:
        """Its budget begins with its first finding, which a back end gives once it has opened."""
        deadline = time.monotonic() + limits.start_up_s
        while self._runs_after(0.2) and not self._has_started() and time.monotonic() < deadline:
            pass
        if not self._has_started() and self._runs_after(0):
            status = "out of time to start"
        elif self._runs_after(limits.budget_s):
            status = "out of time"
        else:
            status = "failed" if self._process.returncode else "done"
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


def _run_steps(backends: Sequence[str], limits: Limits) -> Iterator[tuple[str, Figures]]:
    paper, budget = _paper_folder(), str(limits.budget_s)
    plan: dict[str, tuple[str, ...]] = {"kernels": ("kernels",)} if "torch" in backends else {}
    plan |= {f"compact/{name}": ("backend", name, budget) for name in backends}
    papers = {f"paper/{name}": ("backend", name, budget, str(paper)) for name in backends}
    plan = {name: arguments for name, arguments in plan.items() if limits.wants(name)}
    papers = {name: arguments for name, arguments in papers.items() if limits.wants(name)}
    exported = (paper / MANIFEST_NAME).is_file()
    with ExitStack() as stack:
        if exported or not papers:
            plan |= papers
        elif find_spec("torch") and find_spec("onnxscript"):
            # On a few cores, beside the compact profile's steps.
            cores = {"CUDA_VISIBLE_DEVICES": "", "OMP_NUM_THREADS": "4"}
            exporting = stack.enter_context(Step("export", str(paper), **cores))
            plan |= {"paper": (), **papers}
        else:
            yield "paper", {"status": "skipped", "log": ["its export needs the train extra"]}
        for name, arguments in plan.items():
            with Step(*arguments) if arguments else exporting as step:
                yield name, step.finish(limits)


def check(out: Path, limits: Limits) -> list[str]:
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
    for name, result in _run_steps(backends + [steps.BASELINE] * ("torch" in backends), limits):
        results[name] = result
        report |= {"failures": failures(results), "targets": targets(results), "steps": results}
        out.write_text(json.dumps(report, indent=1) + "\n")
        ready = [f", ready after {start['ready_s']:.0f} s" for start in result.get("start", ())]
        print(f"{name:<18}{result['status']}{''.join(ready)}", flush=True)
    if not results:
        return [f"no step's name fits {' or '.join(limits.only)}"]
    for name, target in report["targets"].items():
        print(f"{name}: {json.dumps(target)}")
    print(f"wrote {out}")
    return report["failures"]


if __name__ == "__main__":
    parser, usual = argparse.ArgumentParser(description=__doc__), Limits()
    parser.add_argument("out", type=Path)
    parser.add_argument("--budget", type=float, default=usual.budget_s, help="Seconds a step.")
    parser.add_argument("--start-up", type=float, default=usual.start_up_s, help="Before those.")
    parser.add_argument("--only", nargs="+", default=usual.only, help="Patterns of steps' names.")
    given = parser.parse_args()
    if not has_driver():
        sys.exit("gpu-check needs an NVIDIA GPU, and this machine has no driver")
    sys.exit("\n".join(check(given.out, Limits(given.budget, given.start_up, given.only))) or 0)
