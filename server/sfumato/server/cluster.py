"""The same service as a Ray Serve deployment. Each stream stays on one replica."""

import logging
import math
import os
import signal
import threading
from collections.abc import AsyncIterator, Mapping
from contextlib import aclosing
from typing import Any, NoReturn

import grpc
import ray
from grpc_health.v1 import health_pb2
from ray import serve
from ray.serve._private.constants import DEFAULT_GRPC_SERVER_OPTIONS
from ray.serve.grpc_util import RayServegRPCContext

from sfumato.pipeline.errors import InputError
from sfumato.runtime.errors import BackendError
from sfumato.server.auth import Rights
from sfumato.server.refusals import Cause, Refusal
from sfumato.server.server import KEEPALIVE
from sfumato.server.service import Service
from sfumato.server.settings import Settings, split_address
from sfumato.v1 import sfumato_pb2 as pb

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
        self._service = Service(settings)
        await self._service.start()

    async def Protect(
        self, request: pb.ProtectRequest, grpc_context: RayServegRPCContext
    ) -> pb.ProtectResponse:
        async def read() -> bytes:
            return request.SerializeToString()

        try:
            answers = self._service.answers("stills", self._admit(grpc_context), read)
            async with aclosing(answers):
                return pb.ProtectResponse.FromString(await anext(answers))
        except Refusal as refusal:
            _set_status(grpc_context, refusal)
            return pb.ProtectResponse()

    async def GetServerInfo(
        self, _: pb.GetServerInfoRequest, grpc_context: RayServegRPCContext
    ) -> pb.GetServerInfoResponse:
        try:
            return await self._service.info(self._admit(grpc_context))
        except Refusal as refusal:
            _set_status(grpc_context, refusal)
            return pb.GetServerInfoResponse()

    async def ProtectStream(
        self, requests: AsyncIterator[pb.ProtectStreamRequest], grpc_context: RayServegRPCContext
    ) -> AsyncIterator[pb.ProtectStreamResponse]:
        async def read() -> bytes | None:
            request = await anext(requests, None)
            return None if request is None else request.SerializeToString()

        try:
            answers = self._service.answers("streams", self._admit(grpc_context), read)
            async with aclosing(answers):
                async for answer in answers:
                    yield pb.ProtectStreamResponse.FromString(answer)
        except Refusal as refusal:
            _end_stream(grpc_context, refusal)

    async def Check(self, _: health_pb2.HealthCheckRequest) -> health_pb2.HealthCheckResponse:
        failed = self._service.fault is not None
        return health_pb2.HealthCheckResponse(status="NOT_SERVING" if failed else "SERVING")

    async def check_health(self) -> None:
        """Ray replaces a replica for which this raises."""
        if self._service.fault is not None:
            raise self._service.fault

    def _admit(self, context: RayServegRPCContext) -> Rights:
        return self._service.gate.admit(context.invocation_metadata())


def _set_status(context: RayServegRPCContext, refusal: Refusal) -> None:
    status = refusal.status()
    context.set_code(status.code)
    context.set_details(status.details)
    context.set_trailing_metadata(list(status.trailing_metadata))


def _end_stream(context: RayServegRPCContext, refusal: Refusal) -> NoReturn:
    # Ray passes on only the code and message of a failed stream, and RESOURCE_EXHAUSTED alone
    # would not tell a client to try again.
    busy = refusal.cause is Cause.BUSY
    context.set_code(grpc.StatusCode.UNAVAILABLE if busy else refusal.cause.code)
    context.set_details(refusal.message)
    raise RuntimeError(refusal.message) from None


def serve_cluster(settings: Settings) -> None:
    """Deploys the replicas, and removes them on SIGTERM or SIGINT."""
    stop = threading.Event()
    _join_ray(settings.ray_address)
    try:
        for number in (signal.SIGTERM, signal.SIGINT):
            signal.signal(number, lambda *_: stop.set())
        signal.signal(signal.SIGHUP, lambda *_: _log.warning("replicas_cannot_reload"))
        _deploy(settings)
        facts = {"listen": settings.listen, "replicas": settings.replicas}
        _log.info("ready", extra={"facts": facts})
        stop.wait()
        _log.info("draining")
        serve.delete(_APPLICATION)
    finally:
        ray.shutdown()


def allow_pings() -> None:
    """Runs first in each of Ray's processes. Its proxy has no setting for gRPC's options."""
    DEFAULT_GRPC_SERVER_OPTIONS.extend(KEEPALIVE)


def _join_ray(address: str | None) -> None:
    os.environ["RAY_USAGE_STATS_ENABLED"] = "0"
    # Spilling would write frames with real faces to disk.
    own: dict[str, Any] = {
        "include_dashboard": False,
        "_system_config": {"automatic_object_spilling_enabled": False},
    }
    try:
        ray.init(
            address or "local",
            log_to_driver=False,
            runtime_env={"worker_process_setup_hook": f"{__name__}.{allow_pings.__name__}"},
            **({} if address else own),
        )
    except Exception as error:  # Ray raises the base class itself.
        raise BackendError(f"Ray did not start: {error}") from None
    # Ray has no public way to read this setting.
    if ray._private.state.state.get_system_config().get("automatic_object_spilling_enabled", True):
        ray.shutdown()
        raise InputError(
            "this Ray cluster may spill frames to disk: start its head with "
            """--system-config='{"automatic_object_spilling_enabled": false}'"""
        )


def reservation(settings: Settings, present: Mapping[str, float]) -> dict[str, float]:
    """The CPUs and the part of a GPU for each replica, in a cluster with these resources."""
    replicas, gpus = settings.replicas or 1, present.get("GPU", 0)
    needs: dict[str, float] = {"CPU": settings.threads or 1, "GPU": 0}
    if settings.backend in ("cuda", "tensorrt") or (settings.backend != "cpu" and gpus):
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
