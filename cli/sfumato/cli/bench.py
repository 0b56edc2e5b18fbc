"""`sfumato bench`."""

import json
from pathlib import Path
from typing import Annotated

from typer import Option

from sfumato.cli import flags
from sfumato.cli.errors import CommandError
from sfumato.pipeline.options import Mode, Options, Output

_LOAD = "Load (a LIST such as 1,2,4 sweeps)"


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
    window: Annotated[int, _single("Frames in flight for each stream, in closed loop.", 1)] = 1,
    duration: Annotated[float, _single("Seconds for each point.")] = 10.0,
    warm_up: Annotated[int, _single("Uncounted frames for each stream, first.", 0)] = 20,
    seed: Annotated[int, _single("For the streams' phases and Poisson gaps.")] = 0,
    cameras_at_p99: Annotated[
        float | None, _single("Find how many cameras at --rate stay within these milliseconds.", 0)
    ] = None,
    mode: flags.Mode = Mode.IDENTITY,
    output: flags.Output = Output.FRAME,
    bundle: flags.Bundle = None,
    backend: flags.Backend = "auto",
    server: flags.Server = None,
    token_file: flags.TokenFile = None,
    tls: flags.Tls = False,
    tls_ca: flags.TlsCa = None,
    tls_cert: flags.TlsCert = None,
    tls_key: flags.TlsKey = None,
) -> None:
    """Measure frames/s, latency and stages through gRPC. Without --server, starts its own."""
    from sfumato.benchmarks.speed.comparison import read_run
    from sfumato.benchmarks.speed.load import Load
    from sfumato.benchmarks.speed.scene import parse_size
    from sfumato.cli.benching.plan import Plan, check_outputs, count, sweep
    from sfumato.cli.benching.tables import show_comparison

    saved = compare or []
    if len(saved) not in ((0, 1) if clip else (2,)) or (not clip and (json_file or trace)):
        raise CommandError(
            "give --input CLIP and at most one --compare, or two --compare and no --json or --trace"
        )
    check_outputs([json_file, plot, trace], [*saved, *([clip] if clip else [])], plot)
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
            for number in sweep("--streams", streams, count)
            for each in sweep("--rate", rate, float)
        ]
        sizes, crowds = (
            sweep("--resolution", resolution, parse_size),
            sweep("--faces", faces, count),
        )
        remote = flags.Remote(server, token_file, tls, tls_ca, tls_cert, tls_key)
        plan = Plan(clip, sizes, crowds, loads, cameras_at_p99)
        run = plan.run(remote, Options(mode=mode, output=output), backend, bundle, trace)
        runs.append(("this run", run))
        if json_file:
            json_file.write_text(json.dumps(run, indent=2) + "\n")
    if plot:
        from sfumato.benchmarks.speed.plot import write_plot

        write_plot(plot, runs)
    if len(runs) == 2:
        show_comparison(runs[0][1], runs[1][1])
    if clip and not any(point["protected_frames"] for point in run["points"]):
        raise CommandError(f"no face in {clip} was protected, so no frame counts")
