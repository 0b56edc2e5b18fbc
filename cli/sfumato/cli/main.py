"""The `sfumato` command. Each subcommand lives in the module of its name and imports lazily."""

import sys
import warnings
from importlib import import_module
from typing import Annotated

import typer

from sfumato.cli.errors import CommandError
from sfumato.media.core_dumps import forbid_core_dumps
from sfumato.runtime.errors import BackendError, BundleError, ModelError

_COMMANDS = (
    "demo",
    "serve",
    "protect",
    "stream",
    "edge",
    "rekey",
    "bench",
    "evaluate",
    "train",
    "export",
    "doctor",
)
# `serve` and `edge` see to this themselves, since they can also be started in other ways.
_SEE_REAL_FACES = ("protect", "stream", "rekey", "bench", "evaluate", "train")

# Typer's own tracebacks can print local variables, which here are pixels and keys.
app = typer.Typer(
    help="Hide faces from people while face recognizers keep working.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
)


def _show_version(asked: bool) -> None:
    if asked:
        from importlib.metadata import version

        print(f"sfumato {version('sfumato')}")
        raise typer.Exit


@app.callback()
def _before_any_command(
    context: typer.Context,
    version: Annotated[
        bool,
        typer.Option("--version", callback=_show_version, is_eager=True, help="Show the version."),
    ] = False,
) -> None:
    if context.invoked_subcommand in _SEE_REAL_FACES:
        forbid_core_dumps()


for _name in _COMMANDS:
    app.command(_name)(getattr(import_module(f"sfumato.cli.{_name}"), _name))


def _show_warning(message: Warning | str, *_: object, **__: object) -> None:
    print(f"sfumato: warning: {message}", file=sys.stderr)


def main() -> None:
    from sfumato.pipeline.errors import InputError

    try:
        with warnings.catch_warnings():
            warnings.showwarning = _show_warning
            app()
    except (CommandError, InputError, BundleError, BackendError, ModelError, OSError) as error:
        sys.exit(f"sfumato: {error}")
