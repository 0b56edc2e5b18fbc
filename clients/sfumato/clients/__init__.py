"""Python clients for a Sfumato server. They load no networks.

with Client("127.0.0.1:50051") as client:
    result = client.protect("photo.jpg", Options(key="secret"))
"""

from sfumato.clients.aio import AsyncClient
from sfumato.clients.connection import Retry, Tls
from sfumato.clients.errors import AccessError, RequestError, ServiceError, UnavailableError
from sfumato.clients.requests import Frame, Options, StreamOptions
from sfumato.clients.results import Answer, Face, Image, Result, ServerInfo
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
]
