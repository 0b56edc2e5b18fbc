"""The figures of `sfumato bench` on the terminal."""

from collections.abc import Sequence
from itertools import islice

from rich import box
from rich.table import Table

from sfumato.benchmarks.speed.comparison import changes, differences
from sfumato.benchmarks.speed.layers import GraphProfile, costliest
from sfumato.benchmarks.speed.summary import FRAMES_FOR_P99, PERCENTILES, Figures, headline, label
from sfumato.cli.errors import CommandError
from sfumato.cli.terminal import plain_console
from sfumato.clients import ServerInfo
from sfumato.clients.text import counted, printable

_NOISE = {True: "noise", False: "beyond noise", None: ""}


def show_server(info: ServerInfo, ready_s: float | None) -> None:
    ready = f", ready in {ready_s:.1f} s" if ready_s else ""
    print(printable(f"{info.bundle_name} {info.bundle_version} on {info.backend}{ready}"))


def show_cameras(run: Figures) -> None:
    if cameras := run.get("cameras"):
        capped = " (the server's limit on streams)" if cameras["capped"] else ""
        print(
            f"{counted(cameras['count'], 'camera')}{capped} at {cameras['rate']:g} frames/s each, "
            f"with a p99 of at most {cameras['p99_ms']:g} ms and at most 1% of frames lost"
        )
        if len(tried := cameras["tried"]) > 1 or len(tried[0]["counts"]) > 1:
            table = _table("settings", "cameras in each round", "faces a frame", "")
            for each in tried:
                settings = " ".join(f"--{name}={value}" for name, value in each["serve"].items())
                best = cameras["count"] and each["serve"] == run["load"]["serve"]
                table.add_row(
                    printable(settings or "default"),
                    str(each["counts"])[1:-1],
                    f"{each['faces_per_frame']:.2f}",
                    "misses faces" if each["misses_faces"] else "best" if best else "",
                )
            plain_console().print(table)


def show_intervals(run: Figures) -> None:
    names = ("frames/s", "p50 ms", "p99 ms", "faces a frame")
    table = _table("mean, with its 95% interval", *names)
    for point in run["points"]:
        if (margins := point.get("margins")) is not None:
            means = headline(point)
            cells = (f"{_number(means[name])} +- {_number(margins.get(name))}" for name in names)
            table.add_row(printable(label(point)), *cells)
    if table.rows:
        plain_console().print(table)


def show_point(point: Figures) -> None:
    console = plain_console()
    speed = f"{point['frames_per_s']:.1f} frames/s"
    found = f"{point['faces_per_frame'] or 0:.2f} faces found a frame"
    console.print(f"{label(point)}: {speed}, {found}", style="bold")
    console.print(
        "{sent} sent: {protected_frames} protected, {unprotected_frames} with no protected face, "
        "{dropped} dropped, {failed} failed; {faces_per_s:.1f} protected faces/s".format(**point)
    )
    if point["ended_visits"]:
        console.print(f"{counted(point['ended_visits'], 'visit')} ended")
    if point["frames_per_s"] and not point["protected_frames"]:
        console.print("No face was protected, and frames with one take longer.", style="yellow")
    marks = ("mean", *PERCENTILES)
    table = _table("ms", *marks)
    for name, spread in {"latency": point["latency_ms"], **point["stages_ms"]}.items():
        table.add_row(printable(name), *(_number(spread[mark]) for mark in marks))
    console.print(table)
    if 0 < (frames := point["protected_frames"] + point["unprotected_frames"]) < FRAMES_FOR_P99:
        few = f"{counted(frames, 'frame')}: too few for a p99, which needs {FRAMES_FOR_P99}"
        console.print(f"{few}. Lengthen --duration.", style="yellow")
    notes = {
        "overhead_share": "waiting and transport {:.0%} of latency",
        "server_cpu_ms_per_frame": "server CPU {:.1f} ms a frame",
        "server_peak_memory_mb": "peak {:.0f} MB",
    }
    known = (note.format(point[name]) for name, note in notes.items() if point[name] is not None)
    console.print("; ".join(known), end="\n\n")


def show_layers(profiles: Sequence[GraphProfile]) -> None:
    if not profiles:
        return
    graphs = _table("graph", "runs a frame", "ms a run")
    for profile in profiles:
        ms = sum(layer.ms for layer in profile.layers)
        graphs.add_row(printable(profile.title), f"{profile.runs_per_frame:.2f}", f"{ms:.2f}")
    layers = _table("costliest layers", "kind", "graph", "ms a frame")
    for profile, (name, kind, ms) in islice(costliest(profiles), 12):
        cells = map(printable, (name, kind, profile.title))
        layers.add_row(*cells, f"{ms * profile.runs_per_frame:.2f}")
    plain_console().print(graphs, layers)


def show_comparison(old: Figures, new: Figures) -> None:
    console = plain_console()
    common = changes(old, new)
    if not common:
        raise CommandError("the two runs have no load in common, so nothing can be compared")
    for difference in differences(old, new):
        console.print(printable(f"Differs in {difference}"))
    for load, rows in common.items():
        table = _table("", "old", "new", "change", "")
        for name, before, after, noise in rows:
            change = f"{after / before - 1:+.0%}" if before and after is not None else "-"
            table.add_row(printable(name), _number(before), _number(after), change, _NOISE[noise])
        console.print(printable(load), style="bold")
        console.print(table)
    if all(noise is None for rows in common.values() for *_, noise in rows):
        console.print("To tell a change from noise, give both runs --repeats 3 or more.")


def _table(first: str, *others: str) -> Table:
    table = Table(first, box=box.SIMPLE_HEAD, show_edge=False)
    for name in others:
        table.add_column(name, justify="right")
    return table


def _number(value: float | None) -> str:
    return "-" if value is None else f"{value:.1f}"
