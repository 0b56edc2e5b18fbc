"""The memory budget: who may hold how many bytes, and who must wait.

Half of it is for requests, and half for decoded pictures and unsent replies, so that a request
that has been read can always be worked on. Each half keeps large and small claims apart, so that
huge pictures cannot crowd out cameras. A claim of any size is granted while its quarter has room,
which starves nobody and overshoots by one claim at most.
"""

import asyncio
from collections import Counter
from collections.abc import Awaitable, Callable

from sfumato.server.wire import Buffer

Read = Callable[[], Awaitable[Buffer | None]]
"""Fetches a call's next request, or None at the end."""

# Raw 1080p is small by both measures, and raw 4K is large.
LARGE_REQUEST, _LARGE_PICTURE = 8 << 20, 32 << 20
# How full a quarter may be for a stream's next claim, if it already has one; and for the first
# claim of a caller that can wait, which leaves room for those that cannot.
_FURTHER, _PATIENT = 0.5, 0.75
# Room that was set aside for a stream's next frame is given back if none comes for this long.
_LAPSE_S = 1.0


class Share:
    """One half of the budget."""

    def __init__(self, limit_bytes: int, large_bytes: int) -> None:
        self.on_release: Callable[[], object] = lambda: None
        self._quarter = limit_bytes / 2
        self._large_bytes = large_bytes
        self._used = {False: 0, True: 0}
        self._owners: Counter[object] = Counter()
        self._waiting: dict[Claim, tuple[int, asyncio.Future[None]]] = {}

    @property
    def used_bytes(self) -> int:
        return sum(self._used.values())

    def is_large(self, size: int) -> bool:
        return size > self._large_bytes

    def has_room(self, size: int, owner: object = None, level: float = 1.0) -> bool:
        level = _FURTHER if owner is not None and owner in self._owners else level
        return self._used[self.is_large(size)] < level * self._quarter

    async def wait_for(self, claim: "Claim", size: int) -> None:
        """Sets the claim to `size` once there is room, in order of arrival."""
        if self.has_room(size, claim.owner, _PATIENT):
            return claim.set(size)
        granted = asyncio.get_running_loop().create_future()
        self._waiting[claim] = size, granted
        try:
            await granted
        finally:
            self._waiting.pop(claim, None)

    def _move(self, owner: object, old: int, new: int) -> None:
        self._used[self.is_large(old)] -= old
        self._used[self.is_large(new)] += new
        self._owners[owner] += bool(new) - bool(old)
        if not self._owners[owner]:
            del self._owners[owner]
        if not old or (new > old and self.is_large(new) == self.is_large(old)):
            return
        for claim, (size, granted) in list(self._waiting.items()):
            if not granted.done() and self.has_room(size, claim.owner, _PATIENT):
                granted.set_result(None)
                claim.set(size)
        self.on_release()


class Claim:
    """Bytes held for one request or picture. `owner` stands for its stream, if it has one."""

    def __init__(self, share: Share, owner: object = None) -> None:
        self.owner = owner
        self.share = share
        self._size = 0

    def set(self, size: int) -> None:
        old, self._size = self._size, size
        if size != old:
            self.share._move(self.owner, old, size)

    def release(self) -> None:
        self.set(0)

    async def read(self, read: Read, expected: int) -> Buffer | None:
        """Waits for room, and reads. gRPC tells a request's size only once it holds all of it."""
        if not expected:
            data = await read()
        else:
            await self.share.wait_for(self, expected)
            lapse = asyncio.get_running_loop().call_later(_LAPSE_S, self.release)
            try:
                data = await read()
            finally:
                lapse.cancel()
        self.set(len(data or b""))
        return data

    def is_affordable(self) -> bool:
        """Whether there was room before this claim, for a request that could not wait for it."""
        share = self.share
        return share._used[share.is_large(self._size)] - self._size < share._quarter


class Budget:
    def __init__(self, limit_bytes: int) -> None:
        self.requests = Share(limit_bytes // 2, LARGE_REQUEST)
        self.pictures = Share(limit_bytes // 2, _LARGE_PICTURE)

    @property
    def used_bytes(self) -> int:
        return self.requests.used_bytes + self.pictures.used_bytes
