"""What a client raises."""

import re

import grpc
from google.rpc import error_details_pb2, status_pb2


class ServiceError(Exception):
    """A call failed. The subclasses cover every cause but a fault inside the server.

    Attributes:
        reason: An `ErrorReason` of the contract, in lower case and without its prefix.
    """

    def __init__(self, message: str, reason: str = "internal") -> None:
        super().__init__(message)
        self.reason = reason


class RequestError(ServiceError, ValueError):
    """This picture or these options cannot be used. The connection is still good."""

    def __init__(self, message: str, reason: str = "invalid_input") -> None:
        super().__init__(message, reason)


class AccessError(ServiceError):
    """The token is missing or wrong, or the server does not allow these options."""


class UnavailableError(ServiceError):
    """The server is out of reach, busy, or did not answer in time."""

    def __init__(self, message: str, reason: str = "unavailable") -> None:
        super().__init__(message, reason)


_KINDS: dict[str, type[ServiceError]] = {
    **dict.fromkeys(("invalid_input", "over_limit", "unsupported"), RequestError),
    **dict.fromkeys(("not_allowed", "unauthenticated"), AccessError),
    **dict.fromkeys(("busy", "unavailable", "stalled", "expired"), UnavailableError),
}

# For statuses that come from gRPC itself or from a proxy, and so carry no ErrorInfo.
_REASONS = {
    grpc.StatusCode.CANCELLED: "unavailable",
    grpc.StatusCode.DEADLINE_EXCEEDED: "expired",
    grpc.StatusCode.INTERNAL: "unavailable",  # how proxies report a replica that died
    grpc.StatusCode.INVALID_ARGUMENT: "invalid_input",
    grpc.StatusCode.PERMISSION_DENIED: "not_allowed",
    grpc.StatusCode.RESOURCE_EXHAUSTED: "over_limit",
    grpc.StatusCode.UNAUTHENTICATED: "unauthenticated",
    grpc.StatusCode.UNAVAILABLE: "unavailable",
}
# gRPC tells these apart only in its text.
_UNREACHABLE = {
    "Connection refused|connect failed.*No such file": (
        "nothing is listening at {}: start a server with `sfumato serve`, or check the address"
    ),
    "WRONG_VERSION_NUMBER": "the server at {} does not use TLS",
    "CERTIFICATE_VERIFY_FAILED": "the certificate of {} is not trusted: give its CA (--tls-ca)",
}


def error_for(reason: str, message: str) -> ServiceError:
    return _KINDS.get(reason, ServiceError)(message, reason)


def from_rpc(error: grpc.RpcError, target: str) -> ServiceError:
    # Not through grpcio-status, each release of which demands the newest grpcio and protobuf.
    trailers = dict(tuple(pair) for pair in error.trailing_metadata() or ())
    status = status_pb2.Status.FromString(trailers.get("grpc-status-details-bin", b""))
    info = error_details_pb2.ErrorInfo()
    if any(detail.Unpack(info) for detail in status.details):
        return error_for(info.reason.lower(), status.message)
    reason = _REASONS.get(error.code(), "internal")
    for pattern, sentence in _UNREACHABLE.items():
        if reason == "unavailable" and re.search(pattern, error.details() or ""):
            return error_for(reason, sentence.format(target))
    return error_for(reason, f"no result from {target} ({error.code().name}): {error.details()}")
