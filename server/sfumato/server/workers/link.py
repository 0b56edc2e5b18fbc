"""One call between the front and a worker: a private Unix socket that carries whole messages.

A socket for each call gives order, back-pressure and cancellation for free. Requests and responses
pass as the bytes that gRPC gave or takes. All else is pickled.
"""

import asyncio
import pickle
import socket
import struct
from typing import Any, Self

_HEADER = struct.Struct("!?Q")  # whether the body is pickled, and its size
_JOIN_BYTES = 1 << 20  # up to here, a copy costs less than a second send


class Link:
    """Its methods raise ConnectionError once the other side has gone."""

    def __init__(self, connected: socket.socket) -> None:
        connected.setblocking(False)
        self._socket = connected
        self._loop = asyncio.get_running_loop()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        # A cancelled task stops watching the socket only later, when the number may be another's.
        self._loop.remove_reader(self._socket)
        self._loop.remove_writer(self._socket)
        self._socket.close()

    async def send(self, message: Any) -> None:
        pickled = not isinstance(message, bytes)
        body = pickle.dumps(message) if pickled else message
        header = _HEADER.pack(pickled, len(body))
        for part in (header, body) if len(body) > _JOIN_BYTES else (header + body,):
            await self._loop.sock_sendall(self._socket, part)

    async def receive(self) -> Any:
        """An exception that was sent is raised."""
        pickled, size = _HEADER.unpack(await self._read(_HEADER.size))
        body = await self._read(size)
        if isinstance(message := pickle.loads(body) if pickled else bytes(body), Exception):
            raise message
        return message

    async def _read(self, size: int) -> memoryview:
        rest = whole = memoryview(bytearray(size))
        while rest:
            if not (count := await self._loop.sock_recv_into(self._socket, rest)):
                raise ConnectionResetError
            rest = rest[count:]
        return whole
