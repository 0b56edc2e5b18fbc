"""`sfumato export`."""

from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, TypeVar

import typer

from sfumato.cli.errors import CommandError, require_extra
from sfumato.export.order import BuildOrder

T = TypeVar("T")


def export(
    out: Annotated[
        Path | None, typer.Option(help="The bundle's folder. A bundle already there is replaced.")
    ] = None,
    work: Annotated[Path, typer.Option(help="Folder of checkpoints from `sfumato train`.")] = Path(
        "runs"
    ),
    name: Annotated[str, typer.Option(help="The bundle's name, which servers report.")] = "compact",
    tensorrt: Annotated[
        bool,
        typer.Option(
            "--tensorrt", help="Build TensorRT engines for this GPU, of --out or of --bundle."
        ),
    ] = False,
    bundle: Annotated[
        str | None,
        typer.Option(
            help="For --tensorrt: a folder or a Hugging Face repo id. Default: the packaged one.",
        ),
    ] = None,
    modes: Annotated[
        str, typer.Option(help="For --tensorrt: the modes to build. `identity` always is.")
    ] = "all",
    high_effort: Annotated[bool, typer.Option(help="For --tensorrt: build high effort.")] = True,
    batches: Annotated[
        str, typer.Option(help="For --tensorrt: of 1,4,8,16,32,64, or all. 1 is always built.")
    ] = "1,16",
    canvases: Annotated[
        str,
        typer.Option(
            help="For --tensorrt: the detector's picture sizes, as in 512x384,1024x576. "
            "The largest is always built."
        ),
    ] = "all",
    level: Annotated[
        int,
        typer.Option(
            min=0, max=5, help="For --tensorrt: a higher level builds faster engines, more slowly."
        ),
    ] = 1,
) -> None:
    """Export trained networks to an ONNX bundle, or a bundle to TensorRT, and check the result."""
    if out is None and not tensorrt:
        raise CommandError("give --out FOLDER to export a bundle, or --tensorrt to build engines")
    if out and bundle:
        raise CommandError("--bundle names an existing bundle and --out a new one: give only one")
    from sfumato.pipeline.options import Mode
    from sfumato.runtime.gpu import buckets
    from sfumato.runtime.gpu.features import HIGH_EFFORT

    features = _chosen("--modes", modes, {mode.value: mode.value for mode in Mode})
    order = BuildOrder(
        frozenset([*features, *[HIGH_EFFORT] * high_effort]),
        _chosen("--batches", batches, {str(rows): rows for rows in buckets.BATCHES}),
        _chosen("--canvases", canvases, {f"{c[1]}x{c[0]}": c for c in buckets.CANVASES}),
        level,
    )
    if out:
        _export_bundle(work, out, name)
    if tensorrt:
        _build_engines(out or bundle, order)


def _chosen(flag: str, given: str, choices: Mapping[str, T]) -> tuple[T, ...]:
    names = list(choices) if given == "all" else [name.strip() for name in given.split(",")]
    if not choices.keys() >= set(names):
        raise CommandError(f"{flag} takes `all` or some of {','.join(choices)}, not {given!r}")
    return tuple(choices[name] for name in names)


def _export_bundle(work: Path, out: Path, name: str) -> None:
    require_extra("train", "torch", "onnx", "onnxscript")
    from sfumato.export.bundling import export_bundle

    for graph, error in export_bundle(work, out, name).items():
        typer.echo(f"{graph:<12} differs from torch by {error:.1e}")
    typer.echo(f"wrote {out}")


def _build_engines(source: str | Path | None, order: BuildOrder) -> None:
    from sfumato.runtime.backends import starting
    from sfumato.runtime.bundle import open_bundle

    bundle = open_bundle(source)
    with starting("tensorrt"):
        require_extra("gpu", "onnx")
        from sfumato.export.engines import build_engines

        results, failed = build_engines(bundle, order, typer.echo)
    for graph, (precision, error) in results.items():
        typer.echo(f"{graph:<12} {precision}  differs from ONNX Runtime by {error:.2%}")
    typer.echo("the engines are ready for --backend tensorrt")
    if failed:
        raise CommandError("; ".join(f"but not for {name}: {why}" for name, why in failed.items()))
