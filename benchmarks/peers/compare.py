"""Runs Sfumato and its peers in turn on one clip, on the CPU, and prints them side by side."""

import argparse
import json
import subprocess
import sys
import time
from collections import defaultdict
from dataclasses import dataclass
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory

from environments import HERE, ROOT, prepare, variables

from sfumato.benchmarks.speed import machine
from sfumato.benchmarks.speed.summary import Figures
from sfumato.media.video import read_video
from sfumato.pipeline import Engine
from sfumato.pipeline.errors import InputError

# Each peer, and the run of ours that does the same job.
RIVALS = {"eager": "sfumato bench", "triton": "sfumato bench", "deface": "sfumato protect"}
OPENVINO = "sfumato protect, openvino"
SFUMATO = Path(sys.executable).with_name("sfumato")


@dataclass(frozen=True)
class Race:
    given: argparse.Namespace
    programs: dict[str, Path]
    frame_count: int

    def run(self, name: str) -> Figures:
        with TemporaryDirectory() as scratch:
            if name in ("deface", "sfumato protect", OPENVINO):
                return self._file_to_file(name, Path(scratch))
            return self._served(name, Path(scratch))

    def _served(self, name: str, scratch: Path) -> Figures:
        given, result = self.given, scratch / "result.json"
        program: list[object] = [SFUMATO, "bench", "--backend=cpu"]
        if name in RIVALS:
            program = [self.programs[name] / "python", HERE / f"{name}_peer.py"]
        load = [f"--duration={given.duration}", f"--warm-up={given.warm_up}"]
        _call(name, *program, f"--input={given.input}", f"--json={result}", *load, *self._bundle)
        return json.loads(result.read_text())

    def _file_to_file(self, name: str, scratch: Path) -> Figures:
        """The whole command is timed, start-up included, as its user waits for it."""
        clip, report = self.given.input.absolute(), scratch / "report.jsonl"
        if name == "deface":
            program, video = self.programs[name] / "deface", scratch / "out.mp4"
            runtime = ["--backend=onnxrt", "--execution-provider=CPUExecutionProvider"]
            wall_s = _call(name, program, clip, f"--output={video}", *runtime)
            counted = sum(1 for _ in read_video(video))
        else:
            backend = f"--backend={'openvino' if name == OPENVINO else 'cpu'}"
            flags = [f"--out={scratch}", "--output=frame", backend, f"--report={report}"]
            wall_s = _call(name, SFUMATO, "protect", clip, *flags, *self._bundle)
            counted = len(report.read_text().splitlines())
        return {
            "frames_per_s": counted / wall_s,
            "wall_s": wall_s,
            "sent": self.frame_count,
            "protected_frames": counted,
        }

    @property
    def _bundle(self) -> list[str]:
        return [f"--bundle={self.given.bundle}"] if self.given.bundle else []


def _call(name: str, *command: object) -> float:
    started = time.perf_counter()
    subprocess.run(
        list(map(str, command)), env=variables(name), check=True, capture_output=True, text=True
    )
    return time.perf_counter() - started


def table(rounds: dict[str, list[Figures]]) -> str:
    """Markdown. Figures are medians over the rounds."""
    rates = {name: [run["frames_per_s"] for run in runs] for name, runs in rounds.items()}
    lines = [
        "| Run | Frames/s | Range | p50 ms | p99 ms | Frames counted | Sfumato's speed, times |",
        "|---" * 7 + "|",
    ]
    for name, runs in rounds.items():
        rate, ours = median(rates[name]), rates.get(RIVALS.get(name, ""))
        cells = [name, f"{rate:.1f}", f"{min(rates[name]):.1f} to {max(rates[name]):.1f}"]
        for mark in ("p50", "p99"):
            latencies = [run["latency_ms"][mark] for run in runs if "latency_ms" in run]
            cells.append(f"{median(latencies):.1f}" if latencies else "-")
        counted = sum(run["protected_frames"] for run in runs) / sum(run["sent"] for run in runs)
        cells += [f"{counted:.1%}", f"{median(ours) / rate:.2f}" if ours and rate else "-"]
        lines.append(f"| {' | '.join(cells)} |")
    return "\n".join(lines)


def _arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--input", type=Path, required=True, help="a video with a face in it")
    parser.add_argument("--json", type=Path, help="write every round's figures here")
    parser.add_argument("--peers", nargs="+", choices=RIVALS, default=list(RIVALS))
    parser.add_argument("--openvino", action="store_true", help="file to file on it too")
    parser.add_argument("--rounds", type=int, default=3, choices=range(1, 100), metavar="N")
    parser.add_argument("--duration", type=float, default=10, help="seconds of each served run")
    parser.add_argument("--warm-up", type=int, default=20, help="frames before each served run")
    parser.add_argument("--bundle", help="default: the one in the package")
    parser.add_argument("--venvs", type=Path, default=ROOT / "build/peers")
    return parser.parse_args()


def _explain(name: str, error: Exception) -> str:
    lines = (getattr(error, "stderr", None) or str(error)).strip().splitlines()
    print(f"{name} failed:", *lines[-15:], sep="\n  ", file=sys.stderr)
    return lines[-1] if lines else "no message"


def main() -> None:
    given = _arguments()
    try:
        race = Race(given, {}, sum(1 for _ in read_video(given.input)))
    except (InputError, OSError) as error:
        sys.exit(f"{given.input}: {error}")
    rounds: dict[str, list[Figures]] = defaultdict(list)
    failures: dict[str, str] = {}
    for peer in given.peers:
        try:
            race.programs[peer] = prepare(peer, given.venvs.absolute())
        except subprocess.CalledProcessError as error:
            failures[peer] = _explain(peer, error)
    names = dict.fromkeys(name for peer in race.programs for name in (RIVALS[peer], peer))
    if given.openvino:
        names |= dict.fromkeys(["sfumato protect", OPENVINO])
        Engine(given.bundle, "openvino").close()  # Fills its cache, as any earlier run would.
    # In turns, so that a slow spell of the machine falls on all of them.
    for number in range(1, given.rounds + 1):
        for name in [name for name in names if name not in failures]:
            try:
                rounds[name].append(figures := race.run(name))
                print(f"Round {number}, {name}: {figures['frames_per_s']:.1f} frames/s", flush=True)
            except (subprocess.CalledProcessError, InputError, OSError) as error:
                failures[name] = _explain(name, error)
    rounds = {name: runs for name, runs in rounds.items() if runs}
    print(table(rounds))
    if given.json:
        setting = {"hardware": machine.hardware(), "versions": machine.versions()}
        record = {"input": given.input.name, **setting, "rounds": rounds, "failures": failures}
        given.json.parent.mkdir(parents=True, exist_ok=True)
        given.json.write_text(json.dumps(record, indent=2) + "\n")
    if failures:
        sys.exit(f"Not measured in full: {', '.join(failures)}")


if __name__ == "__main__":
    main()
