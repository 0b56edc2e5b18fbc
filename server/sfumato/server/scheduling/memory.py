"""The memory budget: who may hold how many bytes.

Half of it is for requests, and half for decoded pictures and unsent replies, so that a request
that has been read can always be worked on. Each half keeps large and small claims apart, so that
huge pictures cannot crowd out cameras.
"""

from collections import Counter
from collections.abc import Callable, Hashable

# Raw 1080p is small by both measures, and raw 4K is large.
_LARGE_REQUEST, _LARGE_PICTURE = 8 << 20, 32 << 20


class Account:
    """One half of the budget. An owner is a stream, or one kind of still."""

    def __init__(self, limit_bytes: int, large_bytes: int) -> None:
        self.on_release: Callable[[], object] = lambda: None
        self._part_bytes = limit_bytes / 2
        self._large_bytes = large_bytes
        self._used = {False: 0, True: 0}
        self._held: Counter[Hashable] = Counter()

    @property
    def used_bytes(self) -> int:
        return sum(self._used.values())

    def is_large(self, size: int) -> bool:
        return size > self._large_bytes

    def holds(self, owner: Hashable) -> bool:
        return owner in self._held

    def has_room(self, owner: Hashable, size: int) -> bool:
        """Any size fits while its part is not full, so none is starved.

        An owner that already holds something gets more only while the part is half empty.
        """
        return self._used[self.is_large(size)] < self._part_bytes / (1 + self.holds(owner))

    def change(self, owner: Hashable, old_size: int, new_size: int) -> None:
        self._used[self.is_large(old_size)] -= old_size
        self._used[self.is_large(new_size)] += new_size
        self._held[owner] += new_size - old_size
        if not self._held[owner]:
            del self._held[owner]
        if old_size:
            self.on_release()


class Claim:
    """The bytes that one request or picture holds."""

    def __init__(self, account: Account, owner: Hashable) -> None:
        self._account = account
        self._owner = owner
        self._size = 0

    def set(self, size: int) -> None:
        old_size, self._size = self._size, size
        self._account.change(self._owner, old_size, size)

    def take(self, size: int) -> bool:
        """Sets the size if there is room for it."""
        if fits := self._account.has_room(self._owner, size):
            self.set(size)
        return fits

    def release(self) -> None:
        self.set(0)


class Budget:
    def __init__(self, limit_bytes: int) -> None:
        self.requests = Account(limit_bytes // 2, _LARGE_REQUEST)
        self.pictures = Account(limit_bytes // 2, _LARGE_PICTURE)

    @property
    def used_bytes(self) -> int:
        return self.requests.used_bytes + self.pictures.used_bytes

    def takes_request(self, owner: Hashable, size: int) -> bool:
        """An owner's only request always fits: gRPC tells its size only once it holds all of it."""
        return not self.requests.holds(owner) or self.requests.has_room(owner, size)
