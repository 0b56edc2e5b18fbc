"""Python clients for a Sfumato server. They load no networks.

with Client("127.0.0.1:50051") as client:
    result = client.protect("photo.jpg", Options(key="secret"))
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from sfumato.clients.aio import AsyncClient
    from sfumato.clients.connection import Retry, Tls
    from sfumato.clients.errors import AccessError, RequestError, ServiceError, UnavailableError
    from sfumato.clients.requests import Frame, Options, StreamOptions
    from sfumato.clients.results import Answer, Face, Image, Result, ServerInfo, Visit
    from sfumato.clients.sync import Client

__all__ = [
    "AccessError",
    "Answer",
    "AsyncClient",
    "Client",
    "Face",
    "Frame",
    "Image",
    "Options",
    "RequestError",
    "Result",
    "Retry",
    "ServerInfo",
    "ServiceError",
    "StreamOptions",
    "Tls",
    "UnavailableError",
    "Visit",
]


def __getattr__(name: str) -> Any:
    """gRPC loads on first use, so that a run over files in one process starts without it."""
    if name in __all__:
        for module in ("errors", "requests", "results", "connection", "sync", "aio"):
            if found := getattr(import_module(f"{__name__}.{module}"), name, None):
                return found
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
