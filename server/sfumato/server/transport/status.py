"""A refusal as the status of a gRPC call."""

import grpc
from google.protobuf.duration_pb2 import Duration
from google.rpc import error_details_pb2, status_pb2
from grpc_status import rpc_status

from sfumato.server.messages.refusals import Cause, Refusal

CODES = {
    Cause.INVALID_INPUT: grpc.StatusCode.INVALID_ARGUMENT,
    Cause.OVER_LIMIT: grpc.StatusCode.RESOURCE_EXHAUSTED,
    Cause.UNSUPPORTED: grpc.StatusCode.FAILED_PRECONDITION,
    Cause.NOT_ALLOWED: grpc.StatusCode.PERMISSION_DENIED,
    Cause.UNAUTHENTICATED: grpc.StatusCode.UNAUTHENTICATED,
    Cause.BUSY: grpc.StatusCode.RESOURCE_EXHAUSTED,
    Cause.UNAVAILABLE: grpc.StatusCode.UNAVAILABLE,
    Cause.STALLED: grpc.StatusCode.ABORTED,
    Cause.EXPIRED: grpc.StatusCode.DEADLINE_EXCEEDED,
    Cause.SUPERSEDED: grpc.StatusCode.ABORTED,
    Cause.INTERNAL: grpc.StatusCode.INTERNAL,
}
_RETRY_AFTER = Duration(nanos=500_000_000)


def set_status(context: grpc.aio.ServicerContext, refusal: Refusal) -> None:
    details = status_pb2.Status(code=CODES[refusal.cause].value[0], message=refusal.message)
    info = error_details_pb2.ErrorInfo(reason=refusal.cause.name, domain="sfumato")
    details.details.add().Pack(info)
    if refusal.cause in (Cause.BUSY, Cause.UNAVAILABLE):
        details.details.add().Pack(error_details_pb2.RetryInfo(retry_delay=_RETRY_AFTER))
    status = rpc_status.to_status(details)
    context.set_code(status.code)
    context.set_details(status.details)
    context.set_trailing_metadata(list(status.trailing_metadata))
