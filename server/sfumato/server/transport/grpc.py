"""The service on a gRPC port, with health and reflection."""

import asyncio
from collections import Counter
from contextlib import aclosing
from functools import partial

import grpc
from grpc.aio import ServicerContext
from grpc_health.v1 import health, health_pb2, health_pb2_grpc
from grpc_reflection.v1alpha import reflection

from sfumato.server.calls import Method
from sfumato.server.messages.refusals import Cause, Refusal
from sfumato.server.service import Call, Service
from sfumato.server.settings import Settings
from sfumato.server.transport.status import set_status
from sfumato.server.transport.tls import Certificates
from sfumato.v1 import sfumato_pb2 as pb

_SERVICE_NAME = pb.DESCRIPTOR.services_by_name["SfumatoService"].full_name
KEEPALIVE = (
    ("grpc.keepalive_time_ms", 20_000),
    ("grpc.keepalive_timeout_ms", 10_000),
    ("grpc.http2.ping_timeout_ms", 10_000),
    ("grpc.keepalive_permit_without_calls", 1),
    ("grpc.http2.max_pings_without_data", 0),
    # Half of the ten seconds that clients are promised, since their timers drift.
    ("grpc.http2.min_ping_interval_without_data_ms", 5_000),
)
_OPTIONS = (
    # Otherwise a second server shares the port without a word, with another secret.
    ("grpc.so_reuseport", 0),
    # Left to size its own windows, gRPC takes in some 50 MB that we have not asked for from each
    # fast stream. A fixed 2 MiB still carries 160 Mbit/s over a round trip of 100 ms.
    ("grpc.http2.bdp_probe", 0),
    ("grpc.http2.lookahead_bytes", 2 << 20),
    ("grpc.http2.max_frame_size", 1 << 20),
)
# An image up to this much over the limit gets our own refusal, and leaves its stream open.
_OVERSIZE_BYTES = 33 << 20
# For the last replies to leave. A health watch would hold the server for all of it.
_FLUSH_S = 2.0


class GrpcTransport:
    """Every method is registered as if it were a stream, which is the same on the wire.

    gRPC would otherwise take in and parse a whole photo before we could look at the caller's token
    or at our load, and would not tell when a reply has left.
    """

    def __init__(
        self, service: Service, settings: Settings, certificates: Certificates | None
    ) -> None:
        self._service = service
        self._settings = settings
        self._certificates = certificates
        self._health = health.aio.HealthServicer()
        # gRPC keeps a reply that is never read for as long as its connection lasts.
        self._unread_bytes: Counter[str] = Counter()
        largest = ("grpc.max_receive_message_length", settings.max_image_bytes + _OVERSIZE_BYTES)
        self._server = grpc.aio.server(options=(*KEEPALIVE, *_OPTIONS, largest))

    async def start(self) -> int:
        """Listens, as not yet ready, and gives the port."""
        server, address = self._server, self._settings.listen
        handlers = {
            method.value: grpc.stream_stream_rpc_method_handler(partial(self._handle, method))
            for method in Method
        }
        server.add_generic_rpc_handlers(
            [grpc.method_handlers_generic_handler(_SERVICE_NAME, handlers)]
        )
        await self.set_ready(False)
        health_pb2_grpc.add_HealthServicer_to_server(self._health, server)
        names = (_SERVICE_NAME, health.SERVICE_NAME, reflection.SERVICE_NAME)
        reflection.enable_server_reflection(names, server)
        try:
            if self._certificates is None:
                port = server.add_insecure_port(address)
            else:
                port = server.add_secure_port(address, self._certificates.credentials())
        except RuntimeError:
            problem = "the port is in use, or the address is not this machine's"
            raise OSError(f"cannot listen on {address}: {problem}") from None
        await server.start()
        return port

    async def set_ready(self, ready: bool) -> None:
        statuses = health_pb2.HealthCheckResponse
        for name in ("", _SERVICE_NAME):
            await self._health.set(name, statuses.SERVING if ready else statuses.NOT_SERVING)

    async def stop(self) -> None:
        await self._server.stop(_FLUSH_S)

    async def _handle(self, method: Method, _requests: object, context: ServicerContext) -> None:
        headers = dict(context.invocation_metadata() or ())
        try:
            with self._service.call(method, peer := context.peer(), headers) as call:
                if self._unread_bytes[peer] > self._settings.max_image_bytes:
                    raise Refusal(Cause.STALLED, "read or cancel this connection's earlier calls")
                await self._relay(call, peer, context)
        except Refusal as refusal:
            set_status(context, refusal)

    async def _relay(self, call: Call, peer: str, context: ServicerContext) -> None:
        async def read() -> bytes | None:
            data = await context.read()
            return None if data is grpc.aio.EOF else data

        greeted = False
        try:
            async with aclosing(self._service.responses(call, read)) as responses:
                async for response in responses:
                    if not greeted:
                        # Left to a first write that then stalls, gRPC would never send the status.
                        await context.send_initial_metadata(())
                        greeted = True
                    # A still's reply is left with gRPC, so that a slow link gets it in the end.
                    if (
                        not await self._write(response, peer, context)
                        and call.method is Method.STREAM
                    ):
                        stall_s = self._settings.stall_timeout_s
                        raise Refusal(Cause.STALLED, f"no response was read for {stall_s:g} s")
                    del response  # or an idle stream would keep its last reply
        except (grpc.aio.InternalError, asyncio.InvalidStateError):
            raise ConnectionResetError from None

    async def _write(self, response: bytes, peer: str, context: ServicerContext) -> bool:
        """Whether the response has left within the stall timeout."""
        size, write = len(response), asyncio.ensure_future(context.write(response))
        write.add_done_callback(lambda done: done.cancelled() or done.exception())
        await asyncio.wait([write], timeout=self._settings.stall_timeout_s)
        if write.done():
            write.result()
            return True

        def forget(_: object) -> None:
            self._unread_bytes -= Counter({peer: size})

        self._unread_bytes[peer] += size
        write.add_done_callback(forget)
        return False
