"""Prints, as JSON, what programs may rely on in whichever Sfumato is on the path."""

import dataclasses
import enum
import inspect
import json
import re
import runpy
import sys
import typing
from importlib import import_module
from unittest import mock

import typer

PACKAGES = ("sfumato.pipeline", "sfumato.clients", "sfumato.server")
DOCUMENTED = (
    "sfumato.benchmarks.quality.leak:leak",
    "sfumato.clients.camera:capture",
    "sfumato.runtime.alignment:ARCFACE_XY",
    "sfumato.runtime.sessions:open_session",
)
PROGRAMS = ("soak", "recall", "quality.make_judge")


def shown(value):
    return re.sub(r" at 0x\w+", "", repr(value))


def parameters(function):
    """Each name's position, or None if it goes by keyword alone, and its default, if it has one."""
    return {
        p.name: [
            n if p.kind is p.POSITIONAL_OR_KEYWORD else None,
            None if p.default is p.empty or "VAR" in p.kind.name else shown(p.default),
            p.default is p.empty and "VAR" not in p.kind.name,
        ]
        for n, p in enumerate(inspect.signature(function).parameters.values())
    }


def describe(name, thing, calls, facts):
    if inspect.isfunction(thing) or inspect.ismethod(thing):
        calls[name] = parameters(thing)
        facts.add(f"{name} is {'async' if inspect.iscoroutinefunction(thing) else 'plain'}")
    elif not inspect.isclass(thing):
        facts.add(f"{name} exists")
    elif issubclass(thing, enum.Enum):
        facts.update(f"{name}.{member.name} = {member.value}" for member in thing)
    else:
        facts.update(f"{name} is a {base.__name__}" for base in thing.__mro__ if base is not object)
        fields = getattr(thing, "model_fields", {})
        if dataclasses.is_dataclass(thing):
            fields = [field.name for field in dataclasses.fields(thing)]
        facts.update(f"{name}.{field} exists" for field in fields)
        if hasattr(thing, "model_fields"):
            facts.update(f"{name}.{key} = {shown(f.default)}" for key, f in fields.items())
            facts.discard(f"{name} is a BaseModel")
        elif inspect.isfunction(thing.__init__):
            calls[name] = parameters(thing.__init__)
        for base in (base for base in thing.__mro__ if base.__module__.startswith("sfumato")):
            for member in vars(base):
                if not member.startswith("_") or re.fullmatch("__a?(enter|exit|iter)__", member):
                    describe(f"{name}.{member}", getattr(thing, member, None), calls, facts)


def choices(hint):
    if isinstance(hint, enum.EnumType | str):
        return [hint] if isinstance(hint, str) else [member.value for member in hint]
    return [choice for part in typing.get_args(hint) for choice in choices(part)]


def describe_command(name, command, calls, facts):
    calls[name], hints = {}, typing.get_type_hints(inspect.unwrap(command.callback))
    for position, p in enumerate(command.params):
        argument = p.param_type_name == "argument"
        for flag in [f"argument {position}"] if argument else (*p.opts, *p.secondary_opts):
            default = None if p.default is None else shown(p.default)
            calls[name][flag] = [None, default, p.required]
            facts.update(f"{name} {flag} takes {c}" for c in choices(hints[p.name]))


def surface():
    calls, facts = {}, set()
    names = [f"{package}:{name}" for package in PACKAGES for name in import_module(package).__all__]
    for name in (*names, *DOCUMENTED):
        module, attribute = name.split(":")
        describe(name, getattr(import_module(module), attribute), calls, facts)
    app = typer.main.get_command(import_module("sfumato.cli.main").app)
    for name, command in app.commands.items():
        describe_command(f"sfumato {name}", command, calls, facts)
    for program in PROGRAMS:
        with mock.patch("typer.run") as run:
            runpy.run_module(f"sfumato.benchmarks.{program}", run_name="__main__")
        single = typer.Typer(add_completion=False)
        single.command()(run.call_args.args[0])
        describe_command(program, typer.main.get_command(single), calls, facts)
    return {"calls": calls, "facts": sorted(facts), "from": import_module(PACKAGES[0]).__file__}


if __name__ == "__main__":
    json.dump(surface(), sys.stdout)
