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
) -> None:
    """Run a site's cameras through a server: record them, publish them and log visits."""
    from sfumato.clients.edge.command import run_site

    if not run_site(config, check):
        raise typer.Exit(1)
