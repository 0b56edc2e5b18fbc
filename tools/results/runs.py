"""Runs a part's commands just as the page shows them."""

import json
import os
import shlex
import shutil
import subprocess
import sys
from pathlib import Path
from string import Template
from typing import Any

ROOT = Path(__file__).parents[2]


class Runs:
    """A command may name `$DATA`, `$MODELS` and `$OUT`, a folder that starts empty."""

    def __init__(self, data: Path, models: Path, out: Path) -> None:
        shutil.rmtree(out, ignore_errors=True)
        out.mkdir(parents=True)
        self.out, self.commands = out, list[str]()
        self._places = {"DATA": data.absolute(), "MODELS": models.absolute(), "OUT": out}

    def text(self, command: str, **environment: str) -> str:
        """What it prints."""
        self.commands.append(command)
        print(command, flush=True)
        words = [Template(word).substitute(self._places) for word in shlex.split(command)]
        path = os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])
        variables = os.environ | environment | {"PATH": path}
        return subprocess.run(
            words, cwd=ROOT, env=variables, check=True, capture_output=True, text=True
        ).stdout

    def json(self, command: str, name: str, judges: bool = False, **environment: str) -> Any:
        """The file that it writes in `$OUT`. One that `judges` exits with 1 if it misses an aim."""
        try:
            self.text(command, **environment)
        except subprocess.CalledProcessError:
            if not (judges and (self.out / name).exists()):
                raise
        return json.loads((self.out / name).read_text())
