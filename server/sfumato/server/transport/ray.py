"""The same service as a Ray Serve deployment. Each stream stays on one replica."""

import logging
import math
import os
import signal
import threading
from collections.abc import AsyncIterator, Iterator, Mapping
from contextlib import ExitStack, aclosing, contextmanager
from tempfile import TemporaryDirectory
from typing import Any, TypeVar

import grpc
import ray
from google.protobuf.message import Message
from grpc_health.v1 import health_pb2
from ray import serve
from ray.serve._private.constants import DEFAULT_GRPC_SERVER_OPTIONS
from ray.serve.grpc_util import RayServegRPCContext

from sfumato.media.core_dumps import forbid_core_dumps
from sfumato.pipeline.errors import InputError
from sfumato.runtime.backends import ON_HOST
from sfumato.runtime.errors import BackendError
from sfumato.server.calls import Method, Read, Responses
from sfumato.server.messages.refusals import Cause, Refusal
from sfumato.server.service import Service
from sfumato.server.settings import Settings, split_address
from sfumato.server.telemetry.traces import export_traces
from sfumato.server.transport import ray_store
from sfumato.server.transport.grpc import KEEPALIVE
from sfumato.server.transport.status import CODES, set_status
from sfumato.v1 import sfumato_pb2 as pb

_Response = TypeVar("_Response", bound=Message)
_log = logging.getLogger(__name__)
_APPLICATION = "sfumato"
# Just over half: no two replicas share a card needlessly, and other work can still have the rest.
_MOST_OF_A_GPU = 0.51
_SERVICERS = [
    "sfumato.v1.sfumato_pb2_grpc.add_SfumatoServiceServicer_to_server",
    "grpc_health.v1.health_pb2_grpc.add_HealthServicer_to_server",
]


class Replica:
    """Ray calls the method that has the RPC's name, and passes `grpc_context` by that name."""

    async def __init__(self, settings: Settings) -> None:  # type: ignore[misc]
        forbid_core_dumps()
        if fault := ray_store.node_fault():  # Its node may have joined since the start.
            raise InputError(fault)
        export_traces()
        self._service = Service(settings)
        await self._service.start()

    async def Protect(
        self, request: pb.ProtectRequest, grpc_context: RayServegRPCContext
    ) -> pb.ProtectResponse:
        return await self._unary(Method.STILL, request, pb.ProtectResponse(), grpc_context)

    async def GetServerInfo(
        self, request: pb.GetServerInfoRequest, grpc_context: RayServegRPCContext
    ) -> pb.GetServerInfoResponse:
        return await self._unary(Method.INFO, request, pb.GetServerInfoResponse(), grpc_context)

    async def ProtectStream(
        self, requests: AsyncIterator[pb.ProtectStreamRequest], grpc_context: RayServegRPCContext
    ) -> AsyncIterator[pb.ProtectStreamResponse]:
        async def read() -> bytes | None:
            request = await anext(requests, None)
            return None if request is None else request.SerializeToString()

        try:
            async with aclosing(self._responses(Method.STREAM, read, grpc_context)) as responses:
                async for response in responses:
                    yield pb.ProtectStreamResponse.FromString(response)
        except Refusal as refusal:
            # Ray passes on only the code and message of a failed stream, and RESOURCE_EXHAUSTED
            # alone would not tell a client to try again.
            busy = refusal.cause is Cause.BUSY
            grpc_context.set_code(grpc.StatusCode.UNAVAILABLE if busy else CODES[refusal.cause])
            grpc_context.set_details(refusal.message)
            raise RuntimeError(refusal.message) from None

    async def Check(self, _: health_pb2.HealthCheckRequest) -> health_pb2.HealthCheckResponse:
        failed = self._service.fault is not None
        return health_pb2.HealthCheckResponse(status="NOT_SERVING" if failed else "SERVING")

    async def check_health(self) -> None:
        """Ray replaces a replica for which this raises."""
        if self._service.fault is not None:
            raise self._service.fault

    async def _unary(
        self, method: Method, request: Message, response: _Response, context: Any
    ) -> _Response:
        async def read() -> bytes:
            return request.SerializeToString()

        try:
            async for data in self._responses(method, read, context):
                response.ParseFromString(data)
        except Refusal as refusal:
            set_status(context, refusal)
        return response

    async def _responses(
        self, method: Method, read: Read, context: RayServegRPCContext
    ) -> Responses:
        headers = dict(context.invocation_metadata())
        with self._service.call(method, context.peer(), headers) as call:
            async with aclosing(self._service.responses(call, read)) as responses:
                async for response in responses:
                    yield response


def serve_cluster(settings: Settings) -> None:
    """Deploys the replicas, and removes them on SIGTERM or SIGINT."""
    forbid_core_dumps()  # for a raylet that we start, which holds the object store
    stop = threading.Event()
    with _joined_to_ray(settings.ray_address):
        ray_store.check_cluster()
        for number in (signal.SIGTERM, signal.SIGINT):
            signal.signal(number, lambda *_: stop.set())
        signal.signal(signal.SIGHUP, lambda *_: _log.warning("replicas_cannot_reload"))
        _deploy(settings)
        facts = {"listen": settings.listen, "replicas": settings.replicas}
        _log.info("ready", extra={"facts": facts})
        stop.wait()
        _log.info("draining")
        serve.delete(_APPLICATION)


def set_up_process() -> None:
    """Runs first in each of Ray's processes, its proxy too, which has no setting for pings."""
    forbid_core_dumps()
    DEFAULT_GRPC_SERVER_OPTIONS.extend(KEEPALIVE)


@contextmanager
def _joined_to_ray(address: str | None) -> Iterator[None]:
    """Without an address, it starts a Ray whose object store stays in memory."""
    os.environ["RAY_USAGE_STATS_ENABLED"] = "0"
    hook = {"worker_process_setup_hook": f"{__name__}.{set_up_process.__name__}"}
    with ExitStack() as stack:
        own: dict[str, Any] = {}
        try:
            if address is None:
                fallback = TemporaryDirectory(prefix="sfumato-", dir=ray_store.MEMORY_FOLDER)
                own["object_spilling_directory"] = stack.enter_context(fallback)
                own |= {"include_dashboard": False, "_system_config": dict(ray_store.NO_SPILLING)}
            ray.init(address or "local", log_to_driver=False, runtime_env=hook, **own)
        except Exception as error:  # Ray raises the base class itself.
            raise BackendError(f"Ray did not start: {error}") from None
        stack.callback(ray.shutdown)
        yield


def reservation(settings: Settings, present: Mapping[str, float]) -> dict[str, float]:
    """The CPUs and the part of a GPU for each replica, in a cluster with these resources."""
    replicas, gpus = settings.replicas or 1, present.get("GPU", 0)
    needs: dict[str, float] = {"CPU": settings.threads or 1, "GPU": 0}
    if settings.backend in ("cuda", "tensorrt") or (settings.backend not in ON_HOST and gpus):
        # Ray fills one card before the next, so a share is as large as spreads them evenly. It
        # counts in ten-thousandths.
        per_card = math.ceil(replicas / gpus) if gpus else 1
        needs["GPU"] = settings.gpu_share or min(10_000 // per_card / 10_000, _MOST_OF_A_GPU)
    if settings.ray_address is None:
        # Ray would wait for ever for nodes that cannot come.
        for kind, each in needs.items():
            if (needed := each * replicas) > (there := present.get(kind, 0)) + 1e-9:
                raise InputError(
                    f"the replicas need {needed:g} {kind}s; this machine has {there:g}"
                )
    return needs


def _deploy(settings: Settings) -> None:
    _, port = split_address(settings.listen)
    serve.start(
        proxy_location="EveryNode",
        http_options={"host": "127.0.0.1"},
        grpc_options={"port": port, "grpc_servicer_functions": _SERVICERS},
    )
    needs = reservation(settings, ray.cluster_resources())
    deployment = serve.deployment(
        num_replicas=settings.replicas,
        # Above our own limits, so that a full replica refuses and Ray does not queue.
        max_ongoing_requests=2 * (settings.max_streams + settings.max_stills),
        max_queued_requests=settings.max_stills,
        graceful_shutdown_timeout_s=settings.drain_timeout_s,
        health_check_period_s=2,
        ray_actor_options={"num_cpus": needs["CPU"], "num_gpus": needs["GPU"]},
        logging_config={"encoding": "JSON", "enable_access_log": False},
    )(Replica)
    try:
        serve.run(
            deployment.bind(settings.model_copy(update={"threads": needs["CPU"]})),
            name=_APPLICATION,
        )
    except RuntimeError as error:
        cause = str(error).strip().rpartition("\n")[2]
        raise BackendError(f"the replicas did not start: {cause}") from None
