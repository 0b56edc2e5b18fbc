"""How a command stops with a one-line message."""

from importlib.util import find_spec


class CommandError(Exception):
    """The message names the cause and, where there is one, the fix."""


def require_extra(extra: str, *modules: str) -> None:
    if missing := [module for module in modules if find_spec(module) is None]:
        raise CommandError(
            f"this needs {', '.join(missing)}: run `pip install '.[{extra}]'` in a checkout"
        )
