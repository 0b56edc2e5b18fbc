"""The asyncio client."""

import asyncio
import contextlib
from collections.abc import AsyncGenerator, AsyncIterable, AsyncIterator, Callable, Iterable
from typing import Any, Self

import grpc
import numpy as np

from sfumato.clients.connection import Attempts, Connection, Tls
from sfumato.clients.errors import UnavailableError
from sfumato.clients.ledger import TICK_S, Ledger, prepare
from sfumato.clients.requests import (
    Frame,
    Options,
    Picture,
    StreamOptions,
    info_request,
    still_request,
)
from sfumato.clients.results import Answer, Result, ServerInfo, Visit, read_info, read_result
from sfumato.v1 import sfumato_pb2 as pb
from sfumato.v1.sfumato_pb2_grpc import SfumatoServiceStub

_Source = AsyncIterable[Frame | Picture] | Iterable[Frame | Picture]


class AsyncClient(Connection):
    """`Client` for asyncio. Create it inside the event loop that uses it."""

    def _open(self, tls: Tls | None) -> None:
        self._grpc = self._channel(grpc.aio, tls)
        self._stub: Any = SfumatoServiceStub(self._grpc)

    async def info(self, options: Options | None = None) -> ServerInfo:
        """As `Client.info`."""
        return read_info(await self._call(self._stub.GetServerInfo, info_request(options), None))

    async def protect(
        self,
        image: Picture,
        options: Options | None = None,
        *,
        landmarks_xy: np.ndarray | None = None,
        aligned: bool = False,
        timeout_s: float | None = None,
    ) -> Result:
        """As `Client.protect`."""
        frame = Frame(image, landmarks_xy=landmarks_xy, aligned=aligned)
        response = await self._call(self._stub.Protect, still_request(frame, options), timeout_s)
        return read_result(response.result)

    def stream(
        self,
        frames: _Source,
        options: Options | None = None,
        delivery: StreamOptions | None = None,
        *,
        on_visit: Callable[[Visit], None] | None = None,
    ) -> AsyncGenerator[Answer, None]:
        """As `Client.stream`. `frames` is read on the event loop, so it must not block."""
        ledger = Ledger(options, delivery, visits=on_visit is not None)
        return _Stream(self, ledger).answers(frames, on_visit)

    async def close(self) -> None:
        await self._grpc.close()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()

    async def _call(
        self, method: Callable[..., Any], request: object, limit_s: float | None
    ) -> Any:
        attempts = Attempts(self, self._timeout_s if limit_s is None else limit_s)
        while True:
            call = method(request, timeout=attempts.remaining_s, metadata=self._metadata)
            try:
                response = await call
            except grpc.RpcError as error:
                await asyncio.sleep(attempts.delay_after(error))
            else:
                attempts.succeed()
                return response


class _Stream:
    """Drives a ledger with tasks: the source's, the link's, and a reader and writer per call."""

    def __init__(self, client: AsyncClient, ledger: Ledger) -> None:
        self._client = client
        self._ledger = ledger
        self._changed = asyncio.Event()

    def _notify(self) -> None:
        self._changed.set()
        self._changed.clear()

    async def answers(
        self, frames: _Source, on_visit: Callable[[Visit], None] | None
    ) -> AsyncGenerator[Answer, None]:
        ledger = self._ledger
        source = asyncio.create_task(self._read_source(frames))
        link = asyncio.create_task(self._keep_link())
        try:
            while not ledger.finished:
                if (answer := ledger.take_answer()) is not None:
                    self._notify()
                    if isinstance(answer, Answer):
                        yield answer
                    elif on_visit:
                        on_visit(answer)
                    continue
                with contextlib.suppress(TimeoutError):
                    async with asyncio.timeout(TICK_S):
                        await self._changed.wait()
            # A call that is fully answered ends by itself, and cleanly.
            await asyncio.wait([link], timeout=TICK_S)
        finally:
            source.cancel()
            link.cancel()
            await asyncio.wait([source, link])
        if ledger.failure is not None:
            raise ledger.failure

    async def _read_source(self, frames: _Source) -> None:
        index, failure = 0, None
        try:
            async for item in frames if isinstance(frames, AsyncIterable) else _paced(frames):
                self._ledger.add(prepare(item, index))
                index += 1
                self._notify()
                while not self._ledger.wants_frame:
                    await self._changed.wait()
                if self._ledger.failure:
                    break
        except Exception as error:
            failure = error
        self._ledger.end_input(failure)
        self._notify()

    async def _keep_link(self) -> None:
        attempts = Attempts(self._client)
        try:
            while not self._ledger.all_answered:
                try:
                    await self._exchange(attempts)
                except (grpc.RpcError, UnavailableError) as error:
                    await asyncio.sleep(attempts.delay_after(error))
        except Exception as error:
            self._ledger.give_up(error)
            self._notify()

    async def _exchange(self, attempts: Attempts) -> None:
        client, ledger = self._client, self._ledger
        info = await client._stub.GetServerInfo(
            pb.GetServerInfoRequest(), timeout=client._timeout_s, metadata=client._metadata
        )
        attempts.connect()
        ledger.connect(info.limits.max_image_bytes)
        call = client._stub.ProtectStream(metadata=client._metadata)
        writer = asyncio.create_task(self._write(call))
        reader = asyncio.create_task(self._read(call, attempts))
        try:
            while not reader.done() and ledger.silent_s <= client._timeout_s:
                await asyncio.wait([reader], timeout=TICK_S)
            if reader.done() and not reader.cancelled():
                reader.result()
        finally:
            writer.cancel()
            reader.cancel()
            call.cancel()
            attempts.disconnect(idle=not ledger.silent_s)
            ledger.disconnect()
            self._notify()
        if not ledger.all_answered:
            raise UnavailableError(f"{client.target} stopped answering")

    async def _read(self, call: Any, attempts: Attempts) -> None:
        async for response in call:
            if self._ledger.receive(response):
                attempts.succeed()
            self._notify()

    async def _write(self, call: Any) -> None:
        # A write fails once the call has ended, and the reader learns why.
        with contextlib.suppress(grpc.RpcError, asyncio.InvalidStateError):
            while True:
                if (request := self._ledger.take_request()) is not None:
                    await call.write(request)
                elif self._ledger.all_sent:
                    self._notify()
                    return await call.done_writing()
                else:
                    await self._changed.wait()


async def _paced(frames: Iterable[Frame | Picture]) -> AsyncIterator[Frame | Picture]:
    for frame in frames:
        yield frame
        await asyncio.sleep(0)
