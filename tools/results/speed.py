"""The parts that are timed, and so need a quiet machine."""

import json
from collections.abc import Callable, Iterator
from statistics import median
from typing import Any

from sfumato.runtime.backends import has_bfloat16
from tools.results.page import table
from tools.results.runs import Runs

_BOOK, _DOORWAY = "$DATA/scenes/book.mkv", "$DATA/walkers/doorway.mp4"
_SHOP, _ROOM = "$DATA/walkers/shop-1080p.mp4", "$DATA/scenes/one-by-one-person-detection.mp4"


def _measure(runs: Runs, command: str, judges: bool = False) -> Any:
    name = f"{len(runs.commands)}.json"
    return runs.json(f"{command} --json $OUT/{name}", name, judges)


def speed(runs: Runs) -> Iterator[str]:
    def bench(clip: str, backend: str, flags: str = "--duration 15 --repeats 3") -> Any:
        return _measure(runs, f"sfumato bench --input {clip} --backend {backend} {flags}")

    runs.text("sfumato doctor --backend openvino")  # So that what follows is a second start.
    loads = {
        ("`book.mkv`", "cpu"): bench(_BOOK, "cpu"),
        ("`doorway.mp4`", "cpu"): bench(_DOORWAY, "cpu", "--duration 30"),
        ("`doorway.mp4`", "openvino"): bench(_DOORWAY, "openvino", "--duration 30"),
    }
    yield table(
        ["Clip", "Back end", "Frames/s", "p50, ms", "p99, ms", "Ready after, s", "Peak memory, MB"],
        [
            [
                *(clip, f"`{backend}`", f"{run['frames_per_s']:.1f}"),
                *(f"{run['latency_ms'][mark]:.0f}" for mark in ("p50", "p99")),
                *(f"{run['ready_s']:.1f}", f"{run['server_peak_memory_mb']:.0f}"),
            ]
            for (clip, backend), run in loads.items()
        ],
    )
    stages = list(next(iter(loads.values()))["stages_ms"])
    yield table(
        ["Mean ms", *(f"`{stage}`" for stage in stages)],
        [
            [f"{clip}, `{backend}`", *(f"{run['stages_ms'][s]['mean']:.1f}" for s in stages)]
            for (clip, backend), run in loads.items()
        ],
    )
    crowd = bench(_BOOK, "cpu", "--faces 1,10 --duration 8 --repeats 2")["points"]
    one, ten = (point["server_cpu_ms_per_frame"] for point in crowd)
    yield f"Ten faces in a frame take {ten / one:.1f} times the server's processor time for one."


def cameras(runs: Runs) -> Iterator[str]:
    def row(scene: str, clip: str, duration_s: int) -> list[object]:
        search = f"--rate 5 --cameras-at-p99 400 --duration {duration_s} --warm-up 5"
        run = _measure(runs, f"sfumato bench --input {clip} {search} --serve workers=1,2")
        counts = [each["counts"][0] for each in run["cameras"]["tried"]]
        p99 = f"{run['latency_ms']['p99']:.0f}"
        return [scene, *counts, p99, run["sent"], f"{run['faces_per_frame']:.1f}"]

    runs.text(f"ffmpeg -t 4 -i {_ROOM} -vf scale=1920:1080,noise=alls=3:allf=t $OUT/empty.mp4")
    yield table(
        [
            "Scene",
            "Cameras",
            "With `--workers 2`",
            "p99 of the better, ms",
            "Frames",
            "Faces in each",
        ],
        [row("Busy: `shop-1080p.mp4`", _SHOP, 20), row("An empty room", "$OUT/empty.mp4", 6)],
    )


def stills(runs: Runs) -> Iterator[str]:
    rows = []
    for effort, load in (("normal", "--duration 15"), ("high", "--duration 20 --warm-up 1")):
        flags = f"--unary --output crops --effort {effort} {load}"
        run = _measure(runs, f"sfumato bench --input {_BOOK} {flags}")
        rows.append([effort, f"{run['frames_per_s']:.2f}", f"{run['latency_ms']['p50']:.0f}"])
    yield table(["Effort", "Stills/s", "p50, ms"], rows)


def _race(runs: Runs, clip: str, flags: str) -> dict[str, list[Any]]:
    return _measure(runs, f"python benchmarks/peers/compare.py --input {clip} {flags}")["rounds"]


def peers(runs: Runs) -> Iterator[str]:
    runs.text(f"ffmpeg -stream_loop 2 -i {_BOOK} -an $OUT/book-3-times.mp4")
    flags = "--peers deface" + " --openvino" * has_bfloat16()  # which is then the default
    clips = {
        "`book.mkv`, three times": _race(runs, "$OUT/book-3-times.mp4", f"{flags} --rounds 2"),
        "`doorway.mp4`": _race(runs, _DOORWAY, f"{flags} --rounds 2"),
        "`shop-1080p.mp4`": _race(runs, _SHOP, f"{flags} --rounds 1"),
    }
    rows = []
    for clip, rounds in clips.items():
        rates = {name: [run["frames_per_s"] for run in each] for name, each in rounds.items()}
        for name, each in rates.items():
            spread = f"{median(each):.1f} ({min(each):.1f} to {max(each):.1f})"
            rows.append([clip, name, spread, f"{median(each) / median(rates['deface']):.1f}"])
    yield table(["Clip", "Run", "Frames/s, and its range by round", "Times deface"], rows)


def triton(runs: Runs) -> Iterator[str]:
    served = _race(runs, _BOOK, "--peers triton --rounds 2")
    ours, theirs = (
        median(run["overhead_share"] * run["latency_ms"]["mean"] for run in served[name])
        for name in ("sfumato bench", "triton")
    )
    yield f"Serving adds {ours:.1f} ms. With our pipeline, Triton adds {theirs:.1f} ms."


def overload(runs: Runs) -> Iterator[str]:
    report = _measure(runs, "python -m sfumato.benchmarks.soak --seconds 150 --backend cpu", True)
    yield table(
        ["Check", "Measured", ""],
        [
            [check["name"], check["measured"], "passes" if check["passed"] else "**fails**"]
            for check in report["checks"]
        ],
    )


def edge(runs: Runs) -> Iterator[str]:
    command = f"python -m sfumato.benchmarks.edge {_BOOK} --minutes 3 --out $OUT/site"
    facts = runs.json(command, "site/result.json", True)
    memory = "{early_mb:.0f} and {late_mb:.0f} MB | {peak_mb:.0f} MB".format(**facts["memory"])
    gaps = sum(len(camera["holes"]) for camera in facts["cameras"].values())
    faults = "; ".join(facts["faults"]) or "none"
    yield table(
        ["Memory, early and late", "Peak", "Cores", "Most held", "Gaps recorded", "Checks failed"],
        [[memory, facts["agent_cores"], f"{facts['most_held_s']} s", gaps, faults]],
    )


def host_time(runs: Runs) -> Iterator[str]:
    rows = []
    for output in ("crops", "frame"):
        figures = json.loads(runs.text(f"python -m tools.host_time --output {output}"))
        waits, calls, down = (
            figures[f"{n} a batch"] for n in ("synchronisations", "calls", "bytes down")
        )
        rows.append(
            [
                f"`{output}`",
                f"{figures['us a face']} µs",
                f"{waits:g}",
                calls,
                f"{down / 1e6:.1f} MB",
            ]
        )
    yield table(
        ["Output", "Each face", "Waits in a batch", "Python and C calls", "Downloaded"], rows
    )


PARTS: dict[str, Callable[[Runs], Iterator[str]]] = {
    part.__name__.replace("_", "-"): part
    for part in (speed, cameras, stills, peers, triton, overload, edge, host_time)
}
