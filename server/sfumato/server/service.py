"""The three calls, from admission to the last response, apart from any transport."""

import asyncio
import secrets
from collections.abc import AsyncGenerator, Callable
from contextlib import aclosing
from importlib.metadata import version

from sfumato.pipeline.engine import Engine, EngineInfo
from sfumato.pipeline.errors import InputError
from sfumato.pipeline.options import Mode
from sfumato.runtime.errors import BackendError
from sfumato.server.admission import Admission, CallKind
from sfumato.server.auth import Gate, Rights
from sfumato.server.memory import Read
from sfumato.server.metrics import Metrics
from sfumato.server.refusals import stopping
from sfumato.server.settings import Settings
from sfumato.server.worker import Worker
from sfumato.server.workers.pool import Pool
from sfumato.v1 import sfumato_pb2 as pb


class Service:
    """Create it inside its event loop. Calls that come before `start` has finished wait for it.

    Attributes:
        fault: What made the back end unusable. `failed` is set with it.
        on_ready: Told whether new work is taken, whenever that may have changed.
    """

    def __init__(self, settings: Settings, engine: Engine | None = None) -> None:
        self._lasting_secret = bool(settings.secret) or engine is not None
        if not self._lasting_secret:
            settings = settings.model_copy(update={"secret": secrets.token_bytes(32)})
        self.gate = Gate(settings, self._lasting_secret)
        self.metrics = Metrics()
        self.engine_info: EngineInfo
        self.fault: BackendError | None = None
        self.failed = asyncio.Event()
        self.on_ready: Callable[[bool], object] = lambda _: None
        self._settings = settings
        self._admission = Admission(settings, self.metrics)
        self._worker: Worker | Pool
        if not settings.worker_count:
            self._worker = Worker(settings, self.metrics, self._fail, engine)
        elif engine is None:
            self._worker = Pool(settings, self.metrics, self._fail, self._set_ready)
        else:
            raise InputError("workers open their own engines, so none can be passed in")
        self._version = version("sfumato")
        self._started = asyncio.Event()
        self._stopping = False

    async def start(self) -> None:
        self.engine_info = await self._worker.open()
        self.metrics.announce(self._version, self.engine_info)
        self._set_ready(True)
        self._started.set()

    def replace_tokens(self, settings: Settings) -> None:
        """An open stream whose token has gone ends at its next frame."""
        tokens = {"tokens": settings.tokens, "member_tokens": settings.member_tokens}
        self.gate = Gate(self._settings.model_copy(update=tokens), self._lasting_secret)

    def drain(self) -> None:
        """Refuses new work. What was accepted is still answered."""
        self._stopping = True
        self._started.set()
        self._set_ready(False)
        self._worker.drain()

    async def idle(self) -> None:
        await self._admission.idle.wait()

    async def close(self) -> None:
        self.drain()
        await self._worker.close()

    async def info(self, rights: Rights) -> pb.GetServerInfoResponse:
        await self._serving()
        settings, info = self._settings, self.engine_info
        modes = [mode for mode in info.modes if rights.pseudonyms or mode is not Mode.PSEUDONYM]
        return pb.GetServerInfoResponse(
            server_version=self._version,
            bundle_name=info.bundle_name,
            bundle_version=info.bundle_version,
            profile=info.profile,
            backend=info.backend,
            modes=[pb.Mode.Value(f"MODE_{mode.name}") for mode in modes],
            pseudonym_space=info.pseudonym_space,
            high_effort=info.refines and rights.high_effort,
            members=info.members,
            may_choose_members=rights.chooses_members,
            limits=pb.Limits(
                max_image_bytes=settings.max_image_bytes,
                max_pixels=settings.max_pixels,
                max_faces=info.max_faces,
                max_streams=settings.max_streams,
                min_strength=settings.min_strength,
            ),
        )

    async def answers(
        self, kind: CallKind, rights: Rights, read: Read
    ) -> AsyncGenerator[bytes, None]:
        """The responses of Protect or ProtectStream. Nothing is read until there is room."""
        read = self._admission.watched(kind, read)
        with self._admission.admitted(kind):
            await self._serving()
            async with aclosing(self._worker.answers(kind, rights, read)) as answers:
                async for answer in answers:
                    yield answer
                    del answer  # or an idle stream would keep its last reply

    async def _serving(self) -> None:
        await self._started.wait()
        if self._stopping:
            raise stopping()

    def _set_ready(self, ready: bool) -> None:
        self.metrics.ready.set(ready and not self._stopping)
        self.on_ready(ready and not self._stopping)

    def _fail(self, fault: BackendError) -> None:
        self.fault = fault
        self.failed.set()
        self.drain()
