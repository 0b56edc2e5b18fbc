"""Prints, as JSON, the flags of each command of whichever Sfumato is on the path."""

import enum
import inspect
import json
import sys
import typing

import typer

from sfumato.cli.main import app


def choices(hint):
    if isinstance(hint, enum.EnumType | str):
        return [hint] if isinstance(hint, str) else [member.value for member in hint]
    return [choice for part in typing.get_args(hint) for choice in choices(part)]


def flags():
    for name, command in typer.main.get_command(app).commands.items():
        hints = typing.get_type_hints(inspect.unwrap(command.callback))
        for position, p in enumerate(command.params):
            is_argument = p.param_type_name == "argument"
            for flag in [position] if is_argument else (*p.opts, *p.secondary_opts):
                default = None if p.default is None else str(p.default)
                facts = {"default": default, "required": p.required}
                yield f"{name} {flag}", facts | {"choices": choices(hints[p.name])}


if __name__ == "__main__":
    json.dump(dict(flags()), sys.stdout)
