"""The `sfumato` command. Each subcommand lives in the module of its name and imports lazily."""

import sys
import warnings
from importlib import import_module
from importlib.util import find_spec

import typer

from sfumato.cli.errors import CommandError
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

# Typer's own tracebacks can print local variables, which here are pixels and keys.
app = typer.Typer(
    help="Hide faces from people while face recognizers keep working.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
)
app.callback()(lambda: None)
for _name in _COMMANDS:
    if find_spec(f"sfumato.cli.{_name}"):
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
