"""`sfumato serve` in a process of its own, on loopback, for as long as a command needs it."""

import os
import signal
import socket
import subprocess
import sys
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from tempfile import TemporaryFile

from sfumato.cli.errors import CommandError

_POLL_S, _EXIT_S = 0.05, 10.0


@dataclass(frozen=True)
class ChildServer:
    """`ready_s` runs from the start of the process until its health check says SERVING."""

    target: str
    pid: int
    ready_s: float


@contextmanager
def child_server(backend: str = "auto", bundle: str | None = None) -> Iterator[ChildServer]:
    with socket.create_server(("127.0.0.1", 0)) as probe:
        target = f"127.0.0.1:{probe.getsockname()[1]}"
    command = [sys.executable, "-P", "-m", __name__, "serve", f"--listen={target}"]
    command += [f"--backend={backend}", *([f"--bundle={bundle}"] if bundle else [])]
    # The user's settings are meant for their own server, and may ask for tokens or fixed ports.
    environment = {name: v for name, v in os.environ.items() if not name.startswith("SFUMATO_")}
    started = time.monotonic()
    with (
        TemporaryFile("w+", errors="replace") as log,
        subprocess.Popen(
            command, stdin=subprocess.PIPE, stdout=log, stderr=log, env=environment
        ) as process,
    ):
        try:
            if not _wait_until_serving(target, process):
                log.seek(0)
                cause = log.read().strip().rpartition("\n")[2].removeprefix("sfumato: ")
                raise CommandError(f"the server did not start: {cause}")
            yield ChildServer(target, process.pid, time.monotonic() - started)
        finally:
            process.terminate()
            try:
                process.wait(_EXIT_S)
            except subprocess.TimeoutExpired:
                process.kill()


def _wait_until_serving(target: str, process: subprocess.Popen[bytes]) -> bool:
    """There is no time limit: a GPU back end may build its engines for minutes."""
    import grpc
    from grpc_health.v1.health_pb2 import HealthCheckRequest, HealthCheckResponse
    from grpc_health.v1.health_pb2_grpc import HealthStub

    while process.poll() is None:
        # A new channel each time, since one that has failed backs off for a second.
        with grpc.insecure_channel(target, [("grpc.use_local_subchannel_pool", 1)]) as channel:
            try:
                health = HealthStub(channel).Check(HealthCheckRequest(), timeout=5)
            except grpc.RpcError:
                health = HealthCheckResponse()
        if health.status == HealthCheckResponse.SERVING:
            return True
        time.sleep(_POLL_S)
    return False


def _stop_with_parent() -> None:
    """Standard input ends when the parent does, even if it was killed."""
    os.read(0, 1)
    os.kill(os.getpid(), signal.SIGTERM)


if __name__ == "__main__":
    from sfumato.cli.main import main

    threading.Thread(target=_stop_with_parent, daemon=True).start()
    main()
