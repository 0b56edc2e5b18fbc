"""Translates between grpc.aio and the service."""

import asyncio
import logging
import socket
import time
from collections.abc import Awaitable, Callable
from contextlib import aclosing, suppress
from functools import partial
from pathlib import Path
from urllib.parse import unquote

import grpc
from grpc.aio import ServicerContext

from sfumato.server.admission import CallKind
from sfumato.server.auth import Rights
from sfumato.server.refusals import Cause, Refusal, refusal_for
from sfumato.server.service import Service
from sfumato.server.settings import split_address
from sfumato.v1 import sfumato_pb2 as pb

SERVICE_NAME = pb.DESCRIPTOR.services_by_name["SfumatoService"].full_name

_Method = Callable[[Rights, ServicerContext], Awaitable[None]]
_log = logging.getLogger(__name__)
# gRPC keeps an unread reply for as long as the connection lasts, even once its call has ended. A
# caller that leaves one of this size unread for a further grace loses the connection.
_LARGE_REPLY_BYTES, _GRACE_S = 16 << 20, 5.0


class Handlers:
    """Every method is registered as if it were a stream, which is the same on the wire.

    gRPC would otherwise take in and parse a whole photo before we could look at the caller's token
    or at our load, and would not tell when a reply has left.

    Attributes:
        port: The server's own, once it is bound.
    """

    def __init__(self, service: Service, stall_timeout_s: float) -> None:
        self.port = 0
        self._service = service
        self._stall_timeout_s = stall_timeout_s

    def add_to(self, server: grpc.aio.Server) -> None:
        methods: dict[str, _Method] = {
            "Protect": partial(self._answer, "stills"),
            "ProtectStream": partial(self._answer, "streams"),
            "GetServerInfo": self._info,
        }
        handlers = {
            name: grpc.stream_stream_rpc_method_handler(partial(self._guarded, name, method))
            for name, method in methods.items()
        }
        server.add_generic_rpc_handlers(
            [grpc.method_handlers_generic_handler(SERVICE_NAME, handlers)]
        )

    async def _guarded(
        self,
        name: str,
        method: _Method,
        _requests: object,
        context: ServicerContext,
    ) -> None:
        started_at, outcome, peer, tenant = time.monotonic(), "cancelled", context.peer(), ""
        try:
            rights = self._service.gate.admit(context.invocation_metadata())
            tenant = rights.tenant
            await method(rights, context)
            outcome = "ok"
            return
        except (grpc.aio.InternalError, asyncio.InvalidStateError):
            return  # A write failed because the caller had left.
        except Exception as error:
            refusal = refusal_for(error)
            outcome = refusal.cause.name.lower()
        finally:
            self._service.metrics.calls.labels(name, outcome, tenant).inc()
            routine = outcome == "ok" and name != "ProtectStream"
            facts = {"method": name, "outcome": outcome, "peer": peer}
            facts |= {"tenant": tenant} if tenant else {}
            facts["seconds"] = round(time.monotonic() - started_at, 3)
            _log.log(logging.DEBUG if routine else logging.INFO, "call", extra={"facts": facts})
        status = refusal.status()
        context.set_code(status.code)
        context.set_details(status.details)
        context.set_trailing_metadata(status.trailing_metadata)

    async def _info(self, rights: Rights, context: ServicerContext) -> None:
        await context.write((await self._service.info(rights)).SerializeToString())

    async def _answer(self, kind: CallKind, rights: Rights, context: ServicerContext) -> None:
        gate, greeted = self._service.gate, False

        async def read() -> bytes | None:
            nonlocal gate
            data = await context.read()
            if gate is not self._service.gate:
                gate = self._service.gate
                if gate.admit(context.invocation_metadata()) != rights:
                    raise Refusal(Cause.UNAVAILABLE, "this token's rights have changed")
            return None if data is grpc.aio.EOF else data

        async with aclosing(self._service.answers(kind, rights, read)) as answers:
            async for answer in answers:
                if not greeted:
                    # Left to a first write that then stalls, gRPC would never send the status.
                    await context.send_initial_metadata(())
                    greeted = True
                if len(answer) > _LARGE_REPLY_BYTES:
                    await self._write_large(answer, context)
                # A small still is left with gRPC, so that a slow link gets it in the end.
                elif not await self._in_time(context.write(answer)) and kind == "streams":
                    raise self._stalled()
                del answer  # or an idle stream would keep its last reply

    async def _write_large(self, answer: bytes, context: ServicerContext) -> None:
        write = asyncio.ensure_future(context.write(answer))
        write.add_done_callback(lambda _: write.cancelled() or write.exception())
        if not await self._in_time(asyncio.shield(write)):
            loop, grace_s = asyncio.get_running_loop(), min(_GRACE_S, self._stall_timeout_s)
            hang_up = loop.call_later(grace_s, _hang_up, context.peer(), self.port)
            write.add_done_callback(lambda _: hang_up.cancel())
            raise self._stalled()

    async def _in_time(self, write: Awaitable[None]) -> bool:
        try:
            async with asyncio.timeout(self._stall_timeout_s):
                await write
        except TimeoutError:
            return False
        return True

    def _stalled(self) -> Refusal:
        return Refusal(Cause.STALLED, f"no response was read for {self._stall_timeout_s:g} s")


def _hang_up(peer: str, own_port: int) -> None:
    """grpc.aio cannot cancel a call or close a connection, so this finds the socket under it."""
    host, port = split_address(unquote(peer).partition(":")[2])
    for entry in filter(Path.is_socket, Path("/dev/fd").iterdir()):
        with suppress(OSError), socket.fromfd(int(entry.name), socket.AF_INET6, 0) as link:
            near, far = link.getsockname(), link.getpeername()
            ports_match = (near[1:2], far[1:2]) == ((own_port,), (port,))
            if ports_match and far[0].removeprefix("::ffff:") == host:
                _log.info("hung_up", extra={"facts": {"peer": peer}})
                link.shutdown(socket.SHUT_RDWR)
