"""A worker process. Its standard input holds its settings, and ends when it is to exit."""

import asyncio
import pickle
import signal
import socket
import sys
from contextlib import aclosing, suppress

from sfumato.media.core_dumps import forbid_core_dumps
from sfumato.pipeline.engine import EngineInfo
from sfumato.runtime.errors import BackendError
from sfumato.server.access.rights import Rights
from sfumato.server.calls import Method
from sfumato.server.messages.refusals import refusal_for
from sfumato.server.settings import Settings
from sfumato.server.telemetry.logs import log_as_json
from sfumato.server.telemetry.metrics import Metrics
from sfumato.server.workers.link import Link
from sfumato.server.workers.worker import Worker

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
                case "ping":
                    await link.send(None)
                case (method, rights):
                    await self._answer(link, method, rights)

    async def _open(self) -> EngineInfo | BackendError:
        try:
            return await self._worker.open()
        except Exception as error:
            return BackendError(str(error))

    async def _answer(self, link: Link, method: Method, rights: Rights) -> None:
        call, watch = asyncio.current_task(), None
        assert call is not None

        async def cancel_when_gone() -> None:
            with suppress(ConnectionError):
                await link.receive()
            call.cancel()

        async def read() -> bytes | None:
            nonlocal watch
            try:
                data = await link.receive()
            except ConnectionError:
                call.cancel()
                return None
            if data is None or method is not Method.STREAM:
                watch = asyncio.create_task(cancel_when_gone())
            return data

        try:
            async with aclosing(self._worker.responses(method, rights, read)) as responses:
                async for response in responses:
                    await link.send(response)
                    del response  # or an idle stream would keep its last reply
            await link.send(None)
        except ConnectionError:
            raise
        except Exception as error:
            await link.send(refusal_for(error))
        finally:
            if watch is not None:
                watch.cancel()


def main() -> None:
    forbid_core_dumps()
    # A terminal or a service manager may signal every process, but the front alone decides.
    for number in (signal.SIGTERM, signal.SIGINT, signal.SIGHUP):
        signal.signal(number, signal.SIG_IGN)
    settings, descriptor = pickle.load(sys.stdin.buffer)
    log_as_json(settings.log_level)
    sys.exit(asyncio.run(_Host(settings).serve(socket.socket(fileno=descriptor))))


if __name__ == "__main__":
    main()
