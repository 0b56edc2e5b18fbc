"""One worker process, as the front sees it."""

import asyncio
import os
import pickle
import socket
import sys
from contextlib import suppress
from pathlib import Path
from typing import Any

from sfumato.pipeline import InputError
from sfumato.pipeline.engine import EngineInfo
from sfumato.runtime.errors import BackendError
from sfumato.server.settings import Settings
from sfumato.server.workers.link import Link

COMMAND: tuple[str, ...] = (sys.executable, "-P", "-m", "sfumato.server.workers")
_EXIT_S = 10.0


class WorkerProcess:
    """It can be started again after it has ended.

    Attributes:
        calls: How many stills and streams it is serving.
    """

    def __init__(self, settings: Settings, path: Path, device: int | None) -> None:
        self.ready = False
        self.calls = 0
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
