"""Running the command in this process, as its entry point does."""

import contextlib
import io
import json
import sys
from dataclasses import dataclass
from pathlib import Path
from unittest import mock

from sfumato.cli.main import main


@dataclass
class Ended:
    code: int
    text: str


def sfumato(*arguments):
    """`text` is everything that a user would see."""
    screen = io.StringIO()
    with (
        mock.patch.object(sys, "argv", ["sfumato", *map(str, arguments)]),
        # These two would change the process that runs the tests, for good.
        mock.patch("sfumato.cli.main.forbid_core_dumps"),
        mock.patch("sfumato.cli.main.hide_from_process_list"),
        contextlib.redirect_stdout(screen),
        contextlib.redirect_stderr(screen),
    ):
        try:
            main()
        except SystemExit as ended:
            if isinstance(ended.code, str):
                return Ended(1, screen.getvalue() + ended.code)
            return Ended(ended.code or 0, screen.getvalue())
    return Ended(0, screen.getvalue())


def report_lines(path="report.jsonl"):
    return [json.loads(line) for line in Path(path).read_text().splitlines()]


def visible_files(folder):
    files = (path for path in Path(folder).rglob("*") if path.is_file())
    return sorted(str(f.relative_to(folder)) for f in files if not f.name.startswith("."))
