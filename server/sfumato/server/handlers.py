"""Translates between grpc.aio and the service."""

import asyncio
import logging
import time
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import aclosing
from functools import partial
from typing import Any, TypeVar

import grpc
from google.protobuf.message import DecodeError, Message
from grpc.aio import ServicerContext

from sfumato.server.auth import Rights
from sfumato.server.refusals import Cause, Refusal, refusal_for
from sfumato.server.service import Service
from sfumato.v1 import sfumato_pb2 as pb

SERVICE_NAME = pb.DESCRIPTOR.services_by_name["SfumatoService"].full_name

_log = logging.getLogger(__name__)
_M = TypeVar("_M", bound=Message)


class Handlers:
    """Every method is registered as if its requests were a stream, which is the same on the wire.

    gRPC would otherwise take in and parse a whole photo before we could look at the caller's token
    or at our load.
    """

    def __init__(self, service: Service, stall_timeout_s: float) -> None:
        self._service = service
        self._stall_timeout_s = stall_timeout_s

    def add_to(self, server: grpc.aio.Server) -> None:
        kinds = {
            "Protect": (self._protect, grpc.stream_unary_rpc_method_handler),
            "ProtectStream": (self._stream, grpc.stream_stream_rpc_method_handler),
            "GetServerInfo": (self._info, grpc.stream_unary_rpc_method_handler),
        }
        handlers = {
            name: kind(partial(self._guarded, name, method))
            for name, (method, kind) in kinds.items()
        }
        server.add_generic_rpc_handlers(
            [grpc.method_handlers_generic_handler(SERVICE_NAME, handlers)]
        )

    async def _guarded(
        self,
        name: str,
        method: Callable[[Rights, ServicerContext], Awaitable[Any]],
        _requests: object,
        context: ServicerContext,
    ) -> bytes | None:
        started_at, outcome, peer = time.monotonic(), "cancelled", context.peer()
        try:
            reply = await method(self._service.gate.admit(context.invocation_metadata()), context)
            outcome = "ok"
            return None if reply is None else reply.SerializeToString()
        except _Gone:
            return None
        except Exception as error:
            refusal = refusal_for(error)
            outcome = refusal.cause.name.lower()
        finally:
            self._service.metrics.calls.labels(name, outcome).inc()
            routine = outcome == "ok" and name != "ProtectStream"
            facts = {"method": name, "outcome": outcome, "peer": peer}
            facts["seconds"] = round(time.monotonic() - started_at, 3)
            _log.log(logging.DEBUG if routine else logging.INFO, "call", extra={"facts": facts})
        status = refusal.status()
        context.set_code(status.code)
        context.set_details(status.details)
        context.set_trailing_metadata(status.trailing_metadata)
        return None

    async def _info(self, rights: Rights, _: ServicerContext) -> pb.GetServerInfoResponse:
        return await self._service.info(rights)

    async def _protect(self, rights: Rights, context: ServicerContext) -> pb.ProtectResponse:
        async def read() -> tuple[pb.ProtectRequest | None, int]:
            return _parse(pb.ProtectRequest, await context.read())

        return await self._service.protect(rights, read)

    async def _stream(self, rights: Rights, context: ServicerContext) -> None:
        async with aclosing(self._service.stream(rights, _Arrivals(context))) as answers:
            async for answer in answers:
                try:
                    async with asyncio.timeout(self._stall_timeout_s):
                        await context.write(answer.SerializeToString())
                except TimeoutError:
                    message = f"no response was read for {self._stall_timeout_s:g} s"
                    raise Refusal(Cause.STALLED, message) from None
                except (grpc.aio.InternalError, asyncio.InvalidStateError):
                    raise _Gone from None


class _Gone(Exception):
    """A write failed because the caller had left."""


class _Arrivals(AsyncIterator[tuple[pb.ProtectStreamRequest | None, int]]):
    """Not a generator, which would hold on to the last request while it waited."""

    def __init__(self, context: ServicerContext) -> None:
        self._context = context

    async def __anext__(self) -> tuple[pb.ProtectStreamRequest | None, int]:
        if (data := await self._context.read()) is grpc.aio.EOF:
            raise StopAsyncIteration
        return _parse(pb.ProtectStreamRequest, data)


def _parse(kind: type[_M], data: Any) -> tuple[_M | None, int]:
    if data is grpc.aio.EOF:
        return None, 0
    try:
        return kind.FromString(data), len(data)
    except DecodeError:
        return None, len(data)
