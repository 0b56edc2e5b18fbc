"""One worker process, as the front sees it."""

import asyncio
import logging
import os
import pickle
import socket
import sys
import time
from contextlib import suppress
from pathlib import Path
from typing import Any

from sfumato.pipeline import InputError
from sfumato.pipeline.engine import EngineInfo
from sfumato.runtime.errors import BackendError
from sfumato.server.settings import Settings
from sfumato.server.workers.link import Link

COMMAND: tuple[str, ...] = (sys.executable, "-P", "-m", "sfumato.server.workers")
_log = logging.getLogger(__name__)
_EXIT_S = 10.0
# A process whose engine is busy still answers pings, so it gets a third of the engine's timeout.
# Counting pings, not seconds, spares the workers of a server that was suspended as a whole.
_PINGS_IN_TIMEOUT, _FATAL_PINGS = 30, 10


class WorkerProcess:
    """It can be started again after it has ended.

    Attributes:
        calls: How many it is serving.
        missed_pings: How many in a row it has not answered in time.
    """

    def __init__(self, settings: Settings, path: Path, device: int | None) -> None:
        self.ready = False
        self.calls = self.missed_pings = 0
        self.device = device
        self._settings = settings
        self._path = path
        self._environment = os.environ | ({} if device is None else _showing_only(device))
        self._process: asyncio.subprocess.Process | None = None

    @property
    def pid(self) -> int | None:
        return self._process.pid if self._process else None

    async def start(self) -> EngineInfo:
        self._path.unlink(missing_ok=True)
        with socket.socket(socket.AF_UNIX) as listener:
            listener.bind(str(self._path))
            listener.listen(socket.SOMAXCONN)
            self._process = await asyncio.create_subprocess_exec(
                *COMMAND,
                stdin=asyncio.subprocess.PIPE,
                pass_fds=[listener.fileno()],
                env=self._environment,
                start_new_session=True,
            )
            assert self._process.stdin is not None
            self._process.stdin.write(pickle.dumps((self._settings, listener.fileno())))
        try:
            info = await self.ask("open")
        except ConnectionError:
            raise BackendError(f"a worker ended with {await self.wait()} as it started") from None
        self.ready = True
        return info

    def connect(self) -> Link:
        connection = socket.socket(socket.AF_UNIX)
        link = Link(connection)
        if code := connection.connect_ex(str(self._path)):
            connection.close()
            raise ConnectionRefusedError(code, os.strerror(code))
        return link

    async def ask(self, question: str) -> Any:
        with self.connect() as link:
            await link.send(question)
            return await link.receive()

    async def watch(self) -> int:
        """Waits for it to end, and kills it if it stops answering. Gives its exit code."""
        pinging = asyncio.create_task(self._kill_when_silent())
        try:
            return await self.wait()
        finally:
            pinging.cancel()

    async def _kill_when_silent(self) -> None:
        assert self._process is not None
        period_s, self.missed_pings = self._settings.hang_timeout_s / _PINGS_IN_TIMEOUT, 0
        while self.missed_pings < _FATAL_PINGS:
            due, missed = time.monotonic() + period_s, self.missed_pings + 1
            with suppress(TimeoutError, ConnectionError):
                await asyncio.wait_for(self.ask("ping"), period_s)
                missed = 0
            self.missed_pings = missed
            await asyncio.sleep(due - time.monotonic())
        _log.error("worker_hung", extra={"facts": {"pid": self.pid}})
        self.ready = False
        with suppress(ProcessLookupError):
            self._process.kill()

    async def wait(self) -> int:
        assert self._process is not None
        code = await self._process.wait()
        self.ready = False
        return code

    async def stop(self) -> None:
        if (process := self._process) is None:
            return
        assert process.stdin is not None
        process.stdin.close()
        with suppress(TimeoutError):
            # One that is still loading has nothing to finish.
            await asyncio.wait_for(process.wait(), _EXIT_S if self.ready else 0)
        with suppress(ProcessLookupError):
            process.kill()
        await self.wait()


def _showing_only(device: int) -> dict[str, str]:
    """Devices count among those that this process may see."""
    if (visible := os.environ.get("CUDA_VISIBLE_DEVICES")) is None:
        return {"CUDA_VISIBLE_DEVICES": str(device)}
    names = [name.strip() for name in visible.split(",") if name.strip()]
    if device >= len(names):
        raise InputError(f"there is no device {device}: CUDA_VISIBLE_DEVICES shows {len(names)}")
    return {"CUDA_VISIBLE_DEVICES": names[device]}
