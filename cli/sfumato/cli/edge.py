"""`sfumato edge`."""

from pathlib import Path
from typing import Annotated

import typer


def edge(
    config: Annotated[
        Path, typer.Argument(metavar="CONFIG.toml", help="The cameras, and the server to use.")
    ],
    check: Annotated[
        bool, typer.Option("--check", help="Only look for mistakes in the file.")
    ] = False,
    probe: Annotated[
        bool, typer.Option("--probe", help="Only try the server, the token and each camera.")
    ] = False,
) -> None:
    """Run a site's cameras through a server: record them, publish them and log visits."""
    from sfumato.clients.edge.command import run_site

    if check and probe:
        raise typer.BadParameter("give --check or --probe, not both")
    if not run_site(config, check, probe):
        raise typer.Exit(1)
