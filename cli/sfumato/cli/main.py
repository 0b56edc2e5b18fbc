"""The `sfumato` command. Each subcommand lives in the module of its name and imports lazily."""

import sys
import warnings
from collections.abc import Iterator
from importlib import import_module
from itertools import pairwise
from typing import Annotated

import typer

from sfumato.cli.errors import CommandError
from sfumato.clients.edge.passwords import hide_from_process_list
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
_SEE_REAL_FACES = ("protect", "stream", "rekey", "bench", "evaluate")
_KEY_FLAGS = ("--key", "--new-key")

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
        hide_from_process_list(_secret_arguments(sys.argv))
        forbid_core_dumps()


def _secret_arguments(arguments: list[str]) -> Iterator[str]:
    """Keys, and URLs, which may hold passwords."""
    words = [part for word in arguments for part in _flag_and_value(word)]
    return (word for flag, word in pairwise(words) if flag in _KEY_FLAGS or "://" in word)


def _flag_and_value(word: str) -> list[str]:
    return word.split("=", 1) if word.startswith("--") else [word]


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
