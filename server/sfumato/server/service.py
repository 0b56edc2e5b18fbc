"""The three calls, from the token to the last response, apart from any transport."""

import asyncio
import logging
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import aclosing, contextmanager
from dataclasses import dataclass, field
from typing import Any

from sfumato.pipeline.engine import Engine, EngineInfo
from sfumato.pipeline.errors import InputError
from sfumato.runtime.errors import BackendError
from sfumato.server.access.admission import Admission
from sfumato.server.access.rights import Rights
from sfumato.server.access.tokens import Tokens
from sfumato.server.calls import Method, Read, Responses
from sfumato.server.messages.refusals import Cause, Refusal, refusal_for, stopping
from sfumato.server.messages.replies import VERSION
from sfumato.server.settings import Settings
from sfumato.server.telemetry.metrics import Metrics
from sfumato.server.telemetry.traces import CallTrace
from sfumato.server.workers.pool import Pool
from sfumato.server.workers.worker import Worker

_log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Call:
    method: Method
    rights: Rights
    trace: CallTrace
    authorization: str = field(repr=False)


class Service:
    """Create it inside its event loop. Calls that come before `start` has finished wait for it.

    A transport does this for each call, and turns a `Refusal` into its own kind of status:

        with service.call(method, peer, headers) as call:
            async with aclosing(service.responses(call, read)) as responses:
                async for response in responses:
                    await write(response)

    Attributes:
        fault: What made the back end unusable. `failed` is set with it.
        ready: Whether new work is taken. `on_ready` is told whenever that may have changed.
    """

    def __init__(self, settings: Settings, engine: Engine | None = None) -> None:
        self.tokens = Tokens(settings, engine)
        self.metrics = Metrics()
        self.engine_info: EngineInfo
        self.fault: BackendError | None = None
        self.failed = asyncio.Event()
        self.ready = False
        self.on_ready: Callable[[bool], object] = lambda _: None
        settings = settings.model_copy(update={"secret": self.tokens.secret})
        self._admission = Admission(settings, self.metrics)
        self._worker: Worker | Pool
        if not settings.worker_count:
            self._worker = Worker(settings, self.metrics, self._fail, engine)
        elif engine is None:
            self._worker = Pool(settings, self.metrics, self._fail, self._set_ready)
        else:
            raise InputError("workers open their own engines, so none can be passed in")
        self._started = asyncio.Event()
        self._stopping = False

    async def start(self) -> None:
        self.engine_info = await self._worker.open()
        self.metrics.announce(VERSION, self.engine_info)
        self._set_ready(True)
        self._started.set()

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

    @contextmanager
    def call(self, method: Method, peer: str, headers: Mapping[str, Any]) -> Iterator[Call]:
        """Checks the token, and logs, counts and traces the call. Any fault leaves as a `Refusal`.

        Raise ConnectionError in it to say that the caller has left.
        """
        started_at, outcome, tenant = time.monotonic(), "cancelled", ""
        authorization = str(headers.get("authorization", ""))
        trace = CallTrace(method, str(headers.get("traceparent", "")))
        try:
            rights = self.tokens.rights(authorization)
            tenant = rights.tenant
            yield Call(method, rights, trace, authorization)
            outcome = "ok"
        except ConnectionError:
            pass
        except Exception as error:
            outcome = (refusal := refusal_for(error)).cause.name.lower()
            raise refusal_for(refusal) from None
        finally:
            trace.end(outcome, tenant)
            self.metrics.calls.labels(method, outcome, tenant).inc()
            routine = outcome == "ok" and method is not Method.STREAM
            facts: dict[str, object] = {"method": method, "outcome": outcome, "peer": peer}
            facts |= {"tenant": tenant} if tenant else {}
            facts["seconds"] = round(time.monotonic() - started_at, 3)
            _log.log(logging.DEBUG if routine else logging.INFO, "call", extra={"facts": facts})

    async def responses(self, call: Call, read: Read) -> Responses:
        begun = False

        async def guarded_read() -> bytes | None:
            nonlocal begun
            data = await (read() if begun else self._admission.first_request(call.method, read))
            begun = True
            if self.tokens.rights(call.authorization) != call.rights:
                raise Refusal(Cause.UNAVAILABLE, "this token's rights have changed")
            return data

        with self._admission.admitted(call.method, call.rights):
            await self._started.wait()
            if self._stopping:
                raise stopping()
            responses = self._worker.responses(call.method, call.rights, guarded_read)
            async with aclosing(responses):
                async for response in responses:
                    call.trace.add_picture(response)
                    yield response
                    del response  # or an idle stream would keep its last reply

    def _set_ready(self, ready: bool) -> None:
        self.ready = ready and not self._stopping
        self.metrics.ready.set(self.ready)
        self.on_ready(self.ready)

    def _fail(self, fault: BackendError) -> None:
        self.fault = fault
        self.failed.set()
        self.drain()
