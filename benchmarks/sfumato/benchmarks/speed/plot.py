"""Latency against throughput."""

from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path

from matplotlib.figure import Figure

from sfumato.benchmarks.speed.summary import Figures, scene_name


def write_plot(path: Path, runs: Sequence[tuple[str, Figures]]) -> None:
    """A curve for each named run and scene, through its points in the order of rising load."""
    curves = defaultdict(list)
    for name, run in runs:
        for point in run["points"]:
            if point["latency_ms"]["p99"] is not None:
                curves[f"{name}: {scene_name(point)}"].append(point)
    figure = Figure(figsize=(8, 5), layout="constrained")
    axes = figure.subplots()
    lines, names = [], []
    for number, (name, points) in enumerate(curves.items()):
        points.sort(key=lambda p: p["load"]["streams"] * (p["load"]["rate"] or p["load"]["window"]))
        rates = [point["frames_per_s"] for point in points]
        for mark, style in (("p99", "o-"), ("p50", ".:")):
            latencies = [point["latency_ms"][mark] for point in points]
            lines += axes.plot(rates, latencies, style, color=f"C{number}")
            names.append(f"{name}, {mark}")
    axes.update_datalim([(0, 0)])
    axes.autoscale_view()
    axes.set(xlabel="frames/s", ylabel="latency (ms)", xlim=(0, None), ylim=(0, None))
    axes.grid(alpha=0.3)
    for text in axes.legend(lines, names, fontsize="small").get_texts():
        text.set_parse_math(False)
    figure.savefig(path, dpi=130)
