"""Keeps device memory for reuse, since the driver's own allocation is slow and synchronises."""

from collections import defaultdict
from collections.abc import Callable
from typing import Any

Allocate = Callable[[int], tuple[Any, int]]


class Block:
    """Returns to its free list when dropped. That calls no driver, so any thread may drop one."""

    __slots__ = ("_free", "address")

    def __init__(self, address: int, free: list[int]) -> None:
        self.address, self._free = address, free

    def __del__(self) -> None:
        self._free.append(self.address)


class Pool:
    """`allocate` gives an object that owns some bytes, and their address.

    Only the pool refers to those objects, so they die only inside its methods, where the caller
    has made the context current.
    """

    def __init__(self, allocate: Allocate) -> None:
        self._allocate = allocate
        self._free: dict[int, list[int]] = defaultdict(list)
        self.owners: dict[int, Any] = {}

    def take(self, nbytes: int) -> Block:
        # Four sizes to an octave, so that similar requests share blocks.
        step = 1 << max(8, nbytes.bit_length() - 3)
        size = max(1, -(-nbytes // step)) * step
        free = self._free[size]
        return Block(free.pop() if free else self._grow(size), free)

    def _grow(self, size: int) -> int:
        try:
            owner, address = self._allocate(size)
        except Exception:  # Each library has its own for a full device.
            for free in self._free.values():
                while free:
                    del self.owners[free.pop()]
            owner, address = self._allocate(size)
        self.owners[address] = owner
        return address
