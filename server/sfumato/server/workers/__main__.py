"""A worker process. Its standard input holds its settings, and ends when it is to exit."""

import asyncio
import pickle
import signal
import socket
import sys
from contextlib import aclosing, suppress

from sfumato.pipeline.engine import EngineInfo
from sfumato.runtime.errors import BackendError
from sfumato.server.admission import CallKind
from sfumato.server.auth import Rights
from sfumato.server.logs import log_as_json
from sfumato.server.metrics import Metrics
from sfumato.server.refusals import refusal_for
from sfumato.server.settings import Settings
from sfumato.server.worker import Worker
from sfumato.server.workers.link import Link

_LAST_WORDS_S = 1.0


class _Host:
    def __init__(self, settings: Settings) -> None:
        self._ended = asyncio.Event()
        self._metrics = Metrics()
        self._worker = Worker(settings, self._metrics, self._fail)
        self._failed = False

    async def serve(self, listener: socket.socket) -> int:
        loop, calls = asyncio.get_running_loop(), set()

        def end() -> None:
            loop.remove_reader(sys.stdin)
            self._ended.set()

        def accept() -> None:
            calls.add(call := asyncio.create_task(self._call(Link(listener.accept()[0]))))
            call.add_done_callback(calls.discard)

        loop.add_reader(sys.stdin, end)
        loop.add_reader(listener, accept)
        await self._ended.wait()
        await self._worker.close()
        if calls:
            await asyncio.wait(calls, timeout=_LAST_WORDS_S)
        return self._failed

    def _fail(self, _: BackendError) -> None:
        self._failed = True
        self._ended.set()

    async def _call(self, link: Link) -> None:
        with link, suppress(ConnectionError):
            match await link.receive():
                case "open":
                    await link.send(await self._open())
                case "drain":
                    self._worker.drain()
                case "metrics":
                    await link.send(list(self._metrics.own.collect()))
                case (kind, rights):
                    await self._answer(link, kind, rights)

    async def _open(self) -> EngineInfo | BackendError:
        try:
            return await self._worker.open()
        except Exception as error:
            return BackendError(str(error))

    async def _answer(self, link: Link, kind: CallKind, rights: Rights) -> None:
        call, watch = asyncio.current_task(), None
        assert call is not None

        async def cancel_when_gone() -> None:
            with suppress(ConnectionError):
                await link.receive()
            call.cancel()

        async def read() -> memoryview | None:
            nonlocal watch
            try:
                data = await link.receive()
            except ConnectionError:
                call.cancel()
                return None
            if data is None or kind == "stills":
                watch = asyncio.create_task(cancel_when_gone())
            return data

        try:
            async with aclosing(self._worker.answers(kind, rights, read)) as answers:
                async for answer in answers:
                    await link.send(answer)
                    del answer  # or an idle stream would keep its last reply
            await link.send(None)
        except ConnectionError:
            raise
        except Exception as error:
            await link.send(refusal_for(error))
        finally:
            if watch is not None:
                watch.cancel()


def main() -> None:
    # A terminal or a service manager may signal every process, but the front alone decides.
    for number in (signal.SIGTERM, signal.SIGINT, signal.SIGHUP):
        signal.signal(number, signal.SIG_IGN)
    settings, descriptor = pickle.load(sys.stdin.buffer)
    log_as_json(settings.log_level)
    sys.exit(asyncio.run(_Host(settings).serve(socket.socket(fileno=descriptor))))


if __name__ == "__main__":
    main()
