"""`sfumato export`."""

from pathlib import Path
from typing import Annotated

import typer

from sfumato.cli.errors import require_extra


def export(
    out: Annotated[
        Path, typer.Option(help="The bundle's folder. A bundle already there is replaced.")
    ],
    work: Annotated[Path, typer.Option(help="Folder of checkpoints from `sfumato train`.")] = Path(
        "runs"
    ),
    name: Annotated[str, typer.Option(help="The bundle's name, which servers report.")] = "compact",
) -> None:
    """Export trained networks to an ONNX bundle, and check it against torch."""
    require_extra("train", "torch", "onnx", "onnxscript")
    from sfumato.export.bundling import export_bundle

    for graph, error in export_bundle(work, out, name).items():
        typer.echo(f"{graph:<12} differs from torch by at most {error:.1e}")
    typer.echo(f"wrote {out}")
