"""The figures of `sfumato bench` on the terminal."""

from rich import box
from rich.table import Table

from sfumato.benchmarks.speed.comparison import changes, differences
from sfumato.benchmarks.speed.summary import PERCENTILES, Figures, label
from sfumato.cli.errors import CommandError
from sfumato.cli.terminal import counted, plain_console, printable
from sfumato.clients import ServerInfo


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


def show_point(point: Figures) -> None:
    console = plain_console()
    console.print(f"{label(point)}: {point['frames_per_s']:.1f} frames/s", style="bold")
    console.print(
        "{sent} sent: {protected_frames} protected, {unprotected_frames} with no protected face, "
        "{dropped} dropped, {failed} failed; {faces_per_s:.1f} faces/s".format(**point)
    )
    marks = ("mean", *PERCENTILES)
    table = _table("ms", *marks)
    for name, spread in {"latency": point["latency_ms"], **point["stages_ms"]}.items():
        table.add_row(printable(name), *(_number(spread[mark]) for mark in marks))
    console.print(table)
    notes = {
        "overhead_share": "waiting and transport {:.0%} of latency",
        "server_cpu_ms_per_frame": "server CPU {:.1f} ms a frame",
        "server_peak_memory_mb": "peak {:.0f} MB",
    }
    known = (note.format(point[name]) for name, note in notes.items() if point[name] is not None)
    console.print("; ".join(known), end="\n\n")


def show_comparison(old: Figures, new: Figures) -> None:
    console = plain_console()
    common = changes(old, new)
    if not common:
        raise CommandError("the two runs have no load in common, so nothing can be compared")
    for difference in differences(old, new):
        console.print(printable(f"Differs in {difference}"))
    for load, rows in common.items():
        table = _table("", "old", "new", "change")
        for name, before, after in rows:
            change = f"{after / before - 1:+.0%}" if before and after is not None else "-"
            table.add_row(printable(name), _number(before), _number(after), change)
        console.print(printable(load), style="bold")
        console.print(table)


def _table(first: str, *others: str) -> Table:
    table = Table(first, box=box.SIMPLE_HEAD, show_edge=False)
    for name in others:
        table.add_column(name, justify="right")
    return table


def _number(value: float | None) -> str:
    return "-" if value is None else f"{value:.1f}"
