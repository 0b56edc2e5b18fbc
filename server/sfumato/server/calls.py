"""What a call is, to every part of the server. Its requests and responses pass as bytes."""

from collections.abc import AsyncGenerator, Awaitable, Callable
from enum import StrEnum


class Method(StrEnum):
    STILL = "Protect"
    STREAM = "ProtectStream"
    INFO = "GetServerInfo"


Read = Callable[[], Awaitable[bytes | None]]
"""Fetches a call's next request, or None at the end. Nothing is taken in until it is called."""

Responses = AsyncGenerator[bytes, None]
"""Each counts against the memory budget until the next is asked for. It may raise a `Refusal`."""
