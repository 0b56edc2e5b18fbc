"""Every way in which a call or a frame can go without a result."""

import logging
from enum import Enum

from sfumato.pipeline.errors import InputError, LimitError, UnsupportedError
from sfumato.v1 import sfumato_pb2 as pb

_log = logging.getLogger(__name__)
# A long message would overflow gRPC's trailers and arrive as RESOURCE_EXHAUSTED.
_MAX_MESSAGE = 400


class Cause(Enum):
    """The contract's ErrorReason, and the status of a frame that meets it."""

    INVALID_INPUT = pb.ERROR_REASON_INVALID_INPUT, pb.FRAME_STATUS_REJECTED
    OVER_LIMIT = pb.ERROR_REASON_OVER_LIMIT, pb.FRAME_STATUS_REJECTED
    UNSUPPORTED = pb.ERROR_REASON_UNSUPPORTED, pb.FRAME_STATUS_REJECTED
    NOT_ALLOWED = pb.ERROR_REASON_NOT_ALLOWED, pb.FRAME_STATUS_REJECTED
    UNAUTHENTICATED = pb.ERROR_REASON_UNAUTHENTICATED, pb.FRAME_STATUS_REJECTED
    BUSY = pb.ERROR_REASON_BUSY, pb.FRAME_STATUS_FAILED
    UNAVAILABLE = pb.ERROR_REASON_UNAVAILABLE, pb.FRAME_STATUS_FAILED
    STALLED = pb.ERROR_REASON_STALLED, pb.FRAME_STATUS_FAILED
    EXPIRED = pb.ERROR_REASON_EXPIRED, pb.FRAME_STATUS_EXPIRED
    SUPERSEDED = pb.ERROR_REASON_SUPERSEDED, pb.FRAME_STATUS_DROPPED
    INTERNAL = pb.ERROR_REASON_INTERNAL, pb.FRAME_STATUS_FAILED

    def __init__(
        self, reason: pb.ErrorReason.ValueType, frame_status: pb.FrameStatus.ValueType
    ) -> None:
        self.reason = reason
        self.frame_status = frame_status


class Refusal(Exception):
    """The message goes to the caller."""

    def __init__(self, cause: Cause, message: str) -> None:
        super().__init__(cause, message)
        self.cause = cause
        self.message = message[:_MAX_MESSAGE]


Outcome = bytes | Refusal
"""A picture's whole response, or why there is none."""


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
