"""`sfumato bench`."""

import json
import os
from collections.abc import Callable, Sequence
from importlib.util import find_spec
from pathlib import Path
from typing import Annotated, Any, TypeVar

from typer import Option

from sfumato.cli import flags
from sfumato.cli.errors import CommandError
from sfumato.pipeline.options import Effort, Mode, Options, Output

T = TypeVar("T")
_LOAD = "Load (a LIST such as 1,2,4 sweeps)"
_KEY = "for measuring only"  # Pseudonyms need one, and nothing that it draws is kept.


def _list(text: str) -> object:
    return Option(metavar="LIST", help=text, rich_help_panel=_LOAD)


def _single(text: str, least: float | None = None) -> object:
    return Option(min=least, metavar="N", help=text, rich_help_panel=_LOAD)


def bench(
    clip: Annotated[
        Path | None, Option("--input", metavar="CLIP", help="A video or a photo with a face in it.")
    ] = None,
    json_file: Annotated[
        Path | None,
        Option("--json", metavar="FILE", help="Write the figures, hardware and versions."),
    ] = None,
    plot: Annotated[Path | None, Option(help="Draw latency against throughput.")] = None,
    trace: Annotated[Path | None, Option(help="Write a trace for ui.perfetto.dev.")] = None,
    layers: Annotated[
        bool, Option("--layers", help="Also profile each network's layers, on this machine.")
    ] = False,
    compare: Annotated[
        list[Path] | None,
        Option(
            metavar="FILE",
            help="An earlier --json file. Twice, without --input, compares two files.",
        ),
    ] = None,
    streams: Annotated[str, _list("Streams at once.")] = "1",
    rate: Annotated[str | None, _list("Frames/s for each stream: open loop.")] = None,
    resolution: Annotated[str | None, _list("Such as 1280x720. Default: the clip's.")] = None,
    faces: Annotated[str | None, _list("Copies of the clip's face in each frame.")] = None,
    poisson: Annotated[
        bool, Option("--poisson", help="Random gaps, with --rate.", rich_help_panel=_LOAD)
    ] = False,
    unary: Annotated[
        bool,
        Option("--unary", help="Send each frame as a still, to Protect.", rich_help_panel=_LOAD),
    ] = False,
    visits: Annotated[
        bool, Option("--visits", help="Have streams ask for visits.", rich_help_panel=_LOAD)
    ] = False,
    window: Annotated[int, _single("Frames in flight for each stream, in closed loop.", 1)] = 1,
    duration: Annotated[float, _single("Seconds for each point.")] = 10.0,
    warm_up: Annotated[int, _single("Uncounted frames for each stream, first.", 0)] = 20,
    seed: Annotated[int, _single("For the streams' phases and Poisson gaps.")] = 0,
    cameras_at_p99: Annotated[
        float | None, _single("Find how many cameras at --rate stay within these milliseconds.", 0)
    ] = None,
    serve: Annotated[
        list[str] | None,
        Option(
            metavar="NAME=LIST",
            help="Values for a flag of `serve`, such as threads=1,2. Can be repeated.",
            rich_help_panel=_LOAD,
        ),
    ] = None,
    repeats: Annotated[int, _single("Rounds of everything, for 95% intervals.", 1)] = 1,
    mode: flags.Mode = Mode.IDENTITY,
    output: flags.Output = Output.FRAME,
    effort: flags.Effort = Effort.NORMAL,
    bundle: flags.Bundle = None,
    backend: flags.Backend = "auto",
    server: flags.Server = None,
    token_file: flags.TokenFile = None,
    tls: flags.Tls = False,
    tls_ca: flags.TlsCa = None,
    tls_cert: flags.TlsCert = None,
    tls_key: flags.TlsKey = None,
    allow_insecure: flags.AllowInsecure = False,
    proxy: flags.Proxy = None,
) -> None:
    """Measure frames/s, latency and stages through gRPC. Without --server, starts its own."""
    from sfumato.benchmarks.speed.comparison import read_run
    from sfumato.benchmarks.speed.layers import profile_layers
    from sfumato.benchmarks.speed.load import Load
    from sfumato.benchmarks.speed.plan import Plan
    from sfumato.benchmarks.speed.scene import parse_size
    from sfumato.cli import bench_tables as tables

    saved = compare or []
    if len(saved) not in ((0, 1) if clip else (2,)) or (
        not clip and (json_file or trace or layers)
    ):
        raise CommandError(
            "give --input CLIP and at most one --compare, or two --compare and no --json or --trace"
        )
    _check_outputs([json_file, plot, trace], [*saved, *([clip] if clip else [])], plot)
    if layers and server:
        raise CommandError("--layers profiles this machine's back end, so leave out --server")
    if layers and (unary or visits):
        raise CommandError("--layers profiles a plain stream, so leave out --unary and --visits")
    if layers and not find_spec("onnx"):
        raise CommandError("--layers needs onnx to name the layers: pip install onnx")
    runs = [(path.name, read_run(path)) for path in saved]
    if clip:
        loads = [
            Load(
                streams=number or 1,
                rate=each,
                poisson=poisson,
                window=window,
                duration_s=duration,
                warm_up=warm_up,
                seed=seed,
            )
            for number in _sweep("--streams", streams, _count)
            for each in _sweep("--rate", rate, float)
        ]
        sizes, crowds = (
            _sweep("--resolution", resolution, parse_size),
            _sweep("--faces", faces, _count),
        )
        remote = flags.Remote(
            server, token_file, tls, tls_ca, tls_cert, tls_key, allow_insecure, proxy
        )
        options = Options(mode=mode, output=output, effort=effort, key=_KEY)

        def on_server(info: Any, ready_s: float | None) -> None:
            flags.check_server(info, backend if server else "auto", server and bundle)
            tables.show_server(info, ready_s)

        if serve and server:
            raise CommandError("--serve sets up a server of our own, so leave out --server")
        asked, settings = flags.for_client(options), _settings(serve)
        plan = Plan(
            clip, asked, sizes, crowds, loads, cameras_at_p99, settings, repeats, unary, visits
        )
        own = [f"--backend={backend}", *([f"--bundle={bundle}"] if bundle else [])]
        connection = remote.client_arguments() if server else None
        profiles = profile_layers(clip, options, bundle, backend) if layers else []
        with flags.service_errors():
            run = plan.run(connection, own, trace, on_server, tables.show_point, profiles)
        tables.show_layers(profiles)
        tables.show_intervals(run)
        tables.show_cameras(run)
        runs.append(("this run", run))
        if json_file:
            json_file.write_text(json.dumps(run, indent=2) + "\n")
    if plot:
        from sfumato.benchmarks.speed.plot import write_plot

        write_plot(plot, runs)
    if len(runs) == 2:
        tables.show_comparison(runs[0][1], runs[1][1])
    if clip and not any(point["frames_per_s"] for point in run["points"]):
        raise CommandError("no frame came back with a result")


def _sweep(flag: str, text: str | None, parse: Callable[[str], T]) -> Sequence[T | None]:
    """The values of a comma-separated flag. One that was not given has the one value `None`."""
    try:
        return [None] if text is None else [parse(part.strip()) for part in text.split(",")]
    except ValueError as error:
        raise CommandError(f"cannot read {flag} {text!r}: {error}") from error


def _settings(given: Sequence[str] | None) -> dict[str, list[str]]:
    settings: dict[str, list[str]] = {}
    for text in given or ():
        name, _, values = text.partition("=")
        if not values:
            raise CommandError(f"--serve needs NAME=LIST, such as threads=1,2, not {text!r}")
        # The list of devices is itself one value.
        each = [values] if name == "devices" else [value.strip() for value in values.split(",")]
        settings.setdefault(name.replace("_", "-"), []).extend(each)
    return settings


def _count(text: str) -> int:
    if not text.isdecimal() or not int(text):
        raise ValueError("expected whole numbers from 1, such as 1,2,4")
    return int(text)


def _check_outputs(
    outputs: Sequence[Path | None], inputs: Sequence[Path], plot: Path | None
) -> None:
    """Finds now what would otherwise fail after minutes of measuring."""
    if plot and not find_spec("matplotlib"):
        raise CommandError("--plot needs matplotlib, which comes with the `evaluate` extra")
    if plot and plot.suffix.lower() not in (".png", ".svg", ".pdf"):
        raise CommandError("--plot must end in .png, .svg or .pdf")
    taken = {path.resolve() for path in inputs}
    for path in filter(None, outputs):
        if path.resolve() in taken:
            raise CommandError(f"{path} is named twice, and would be overwritten")
        taken.add(path.resolve())
        path.parent.mkdir(parents=True, exist_ok=True)
        if path.is_dir() or not os.access(path if path.exists() else path.parent, os.W_OK):
            raise CommandError(f"cannot write a file at {path}")
