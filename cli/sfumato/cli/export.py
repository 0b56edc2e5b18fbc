"""`sfumato export`."""

from pathlib import Path
from typing import Annotated

import typer

from sfumato.cli.errors import CommandError, require_extra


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
) -> None:
    """Export trained networks to an ONNX bundle, or a bundle to TensorRT, and check the result."""
    if out is None and not tensorrt:
        raise CommandError("give --out FOLDER to export a bundle, or --tensorrt to build engines")
    if out and bundle:
        raise CommandError("--bundle names an existing bundle and --out a new one: give only one")
    if out:
        _export_bundle(work, out, name)
    if tensorrt:
        _build_engines(out or bundle)


def _export_bundle(work: Path, out: Path, name: str) -> None:
    require_extra("train", "torch", "onnx", "onnxscript")
    from sfumato.export.bundling import export_bundle

    for graph, error in export_bundle(work, out, name).items():
        typer.echo(f"{graph:<12} differs from torch by {error:.1e}")
    typer.echo(f"wrote {out}")


def _build_engines(source: str | Path | None) -> None:
    from sfumato.runtime.backends import starting
    from sfumato.runtime.bundle import open_bundle

    bundle = open_bundle(source)
    with starting("tensorrt"):
        require_extra("gpu", "onnx")
        from sfumato.export.engines import build_engines

        results = build_engines(bundle, typer.echo)
    for graph, (precision, error) in results.items():
        typer.echo(f"{graph:<12} {precision}  differs from ONNX Runtime by {error:.2%}")
    typer.echo("the engines are ready for --backend tensorrt")
