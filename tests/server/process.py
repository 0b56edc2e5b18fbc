"""`sfumato serve` as a real process."""

import json
import os
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path

from tests.server.toys import eventually

ROOT = Path(__file__).parents[2]
TOY = (sys.executable, "-m", "tests.server.toy_serve", "serve")
REAL = (sys.executable, "-c", "from sfumato.cli.main import main; main()", "serve")


class Process:
    def __init__(self, popen, log):
        self.popen = popen
        self._log = log

    @property
    def output(self):
        return self._log.read_text()

    def events(self, name):
        lines = self.output.split("\n")[:-1]
        records = [json.loads(line) for line in lines if line.startswith("{")]
        return [record for record in records if record.get("event") == name]

    def ready(self, patience_s=60):
        eventually(lambda: self.events("ready") or self.popen.poll() is not None, patience_s)
        assert self.events("ready"), self.output
        return self.events("ready")[0]


@contextmanager
def serving(folder, *flags, command=TOY, **environment):
    log = folder / "serve.log"
    inherited = {k: v for k, v in os.environ.items() if not k.startswith("SFUMATO_")}
    with log.open("w") as file:
        popen = subprocess.Popen(
            [*command, "--listen=127.0.0.1:0", *flags],
            stdout=file,
            stderr=file,
            cwd=ROOT,
            env=inherited | environment,
        )
    try:
        yield Process(popen, log)
    finally:
        popen.kill()
        popen.wait()
