"""Every way in which a call or a frame can go without a result, and its status."""

import logging
from enum import Enum

import grpc
from google.protobuf.duration_pb2 import Duration
from google.rpc import error_details_pb2, status_pb2
from grpc_status import rpc_status

from sfumato.pipeline.errors import InputError, LimitError, UnsupportedError
from sfumato.v1 import sfumato_pb2 as pb

_log = logging.getLogger(__name__)
_Code = grpc.StatusCode

# A long message would overflow the trailers and arrive as RESOURCE_EXHAUSTED.
_MAX_MESSAGE = 400
_RETRY_AFTER = Duration(nanos=500_000_000)


class Cause(Enum):
    """The contract's ErrorReason, with the status of a call and of a frame."""

    INVALID_INPUT = _Code.INVALID_ARGUMENT, pb.FRAME_STATUS_REJECTED
    OVER_LIMIT = _Code.RESOURCE_EXHAUSTED, pb.FRAME_STATUS_REJECTED
    UNSUPPORTED = _Code.FAILED_PRECONDITION, pb.FRAME_STATUS_REJECTED
    NOT_ALLOWED = _Code.PERMISSION_DENIED, pb.FRAME_STATUS_REJECTED
    UNAUTHENTICATED = _Code.UNAUTHENTICATED, pb.FRAME_STATUS_REJECTED
    BUSY = _Code.RESOURCE_EXHAUSTED, pb.FRAME_STATUS_FAILED
    UNAVAILABLE = _Code.UNAVAILABLE, pb.FRAME_STATUS_FAILED
    STALLED = _Code.ABORTED, pb.FRAME_STATUS_FAILED
    EXPIRED = _Code.DEADLINE_EXCEEDED, pb.FRAME_STATUS_EXPIRED
    SUPERSEDED = _Code.ABORTED, pb.FRAME_STATUS_DROPPED
    INTERNAL = _Code.INTERNAL, pb.FRAME_STATUS_FAILED

    def __init__(self, code: grpc.StatusCode, frame_status: pb.FrameStatus.ValueType) -> None:
        self.code = code
        self.frame_status = frame_status


class Refusal(Exception):
    """The message goes to the caller."""

    def __init__(self, cause: Cause, message: str) -> None:
        super().__init__(cause, message)
        self.cause = cause
        self.message = message[:_MAX_MESSAGE]

    def error(self) -> pb.Error:
        reason = pb.ErrorReason.Value(f"ERROR_REASON_{self.cause.name}")
        return pb.Error(reason=reason, message=self.message)

    def status(self) -> grpc.Status:
        status = status_pb2.Status(code=self.cause.code.value[0], message=self.message)
        info = error_details_pb2.ErrorInfo(reason=self.cause.name, domain="sfumato")
        status.details.add().Pack(info)
        if self.cause in (Cause.BUSY, Cause.UNAVAILABLE):
            status.details.add().Pack(error_details_pb2.RetryInfo(retry_delay=_RETRY_AFTER))
        return rpc_status.to_status(status)


def refusal_for(error: BaseException) -> Refusal:
    """A fresh refusal, with no traceback that would keep a frame's pixels alive.

    The text of our own faults stays out of it, since it could hold anything.
    """
    if isinstance(error, Refusal):
        return Refusal(error.cause, error.message)
    if isinstance(error, LimitError):
        return Refusal(Cause.OVER_LIMIT, str(error))
    if isinstance(error, UnsupportedError):
        return Refusal(Cause.UNSUPPORTED, str(error))
    if isinstance(error, InputError):
        return Refusal(Cause.INVALID_INPUT, str(error))
    _log.error("picture_failed", exc_info=error)
    return Refusal(Cause.INTERNAL, f"the server failed on this picture ({type(error).__name__})")


def stopping() -> Refusal:
    return Refusal(Cause.UNAVAILABLE, "the server is stopping")


def out_of_memory() -> Refusal:
    return Refusal(Cause.BUSY, "the server's memory budget is used up")
