"""`sfumato serve` in a process of its own, on one loopback port across restarts."""

import json
import os
import runpy
import signal
import socket
import subprocess
import sys
import threading
import time
from tempfile import TemporaryFile
from typing import Self

from sfumato.runtime.errors import BackendError

_POLL_S, _EXIT_S = 0.02, 30.0


class ChildServer:
    """Starts on entering a `with` block, and stops on leaving it or when this process dies.

    With `costless`, its networks cost nothing and protect nobody.

    Attributes:
        ready: The facts of the server's `ready` log line.
        ready_s: From the start of the process until that line.
    """

    def __init__(self, *flags: str, costless: bool = False) -> None:
        with socket.create_server(("127.0.0.1", 0)) as probe:
            self.target = f"127.0.0.1:{probe.getsockname()[1]}"
        self._command = [sys.executable, "-P", "-m", __name__, *(["costless"] * costless)]
        self._command += ["serve", *flags, f"--listen={self.target}"]

    def __enter__(self) -> Self:
        self.start()
        return self

    def __exit__(self, *_: object) -> None:
        self.stop()

    def start(self) -> None:
        """There is no time limit: a GPU back end may build its engines for minutes."""
        # The user's settings are meant for their own server, and may ask for tokens or fixed ports.
        environment = {k: v for k, v in os.environ.items() if not k.startswith("SFUMATO_")}
        started_at = time.monotonic()
        with TemporaryFile() as log:
            self._process = subprocess.Popen(
                self._command, stdin=subprocess.PIPE, stdout=log, stderr=log, env=environment
            )
            self.pid = self._process.pid
            while True:
                ended = self._process.poll() is not None
                *lines, _ = os.pread(log.fileno(), 1 << 24, 0).decode(errors="replace").split("\n")
                if ready := [line for line in lines if '"event": "ready"' in line]:
                    self.ready, self.ready_s = json.loads(ready[0]), time.monotonic() - started_at
                    return
                if ended:
                    cause = "".join(lines[-1:]).removeprefix("sfumato: ")
                    raise BackendError(f"the server did not start: {cause}")
                time.sleep(_POLL_S)

    def stop(self) -> int:
        """Returns the exit code."""
        with self._process as process:
            process.terminate()
            try:
                process.wait(_EXIT_S)
            except subprocess.TimeoutExpired:
                process.kill()
            return process.wait()


def _stop_with_parent() -> None:
    """Standard input ends when the parent does, even if it was killed."""
    os.read(0, 1)
    os.kill(os.getpid(), signal.SIGTERM)


def _without_cost() -> None:
    from sfumato.benchmarks.costless import costless_engine
    from sfumato.server.scheduling import runner
    from sfumato.server.workers import process

    runner.Engine = costless_engine  # type: ignore[assignment, misc]
    process.COMMAND = (sys.executable, "-P", "-m", "sfumato.benchmarks.child", "costless", "worker")


if __name__ == "__main__":
    if sys.argv[1] == "costless":
        del sys.argv[1]
        _without_cost()
    if sys.argv[1] == "worker":
        runpy.run_module("sfumato.server.workers", run_name="__main__")
    threading.Thread(target=_stop_with_parent, daemon=True).start()
    runpy.run_module("sfumato.cli", run_name="__main__")
