"""Keeping passwords out of files and command lines."""

import ctypes
import os
import re
import sys
from collections.abc import Iterable
from pathlib import Path
from urllib.parse import quote

from sfumato.clients.text import printable
from sfumato.media.errors import InputError

_ARGUMENTS_START = 45  # of the fields in /proc/PID/stat that follow the program's name


def with_secrets(text: str) -> str:
    """Fills in ${VARIABLE} and ${file:PATH}. Inside a URL they are percent-encoded."""

    def secret(match: re.Match[str]) -> str:
        name = match[1]
        if name.startswith("file:"):
            path = Path(os.path.expanduser(name.removeprefix("file:")))
            try:
                value = path.read_text("utf-8-sig", "replace").strip()
            except (OSError, ValueError):
                raise InputError(f"cannot read the file {printable(path)}") from None
        elif (value := os.environ.get(name, "")) == "":
            raise InputError(f"the environment variable {name} is not set")
        return quote(os.fsencode(value), safe="") if "://" in text[: match.start()] else value

    return re.sub(r"\$\{([^}]+)\}", secret, text)


def hide_from_process_list(secrets: Iterable[str]) -> None:
    """On Linux, overwrites with x's each argument's end that is one of these, as `ps` shows it."""
    if sys.platform != "linux":
        return
    fields = Path("/proc/self/stat").read_bytes().rpartition(b")")[2].split()
    start, end = map(int, fields[_ARGUMENTS_START : _ARGUMENTS_START + 2])
    if not start:  # a sandbox may not tell
        return
    line = ctypes.string_at(start, end - start)
    for secret in map(os.fsencode, filter(None, secrets)):
        line = line.replace(secret + b"\0", b"x" * len(secret) + b"\0")
    ctypes.memmove(start, line, len(line))
