"""Pinned memory that is lent out, so that frames go up and down with no copy on the host."""

import threading
from collections.abc import Callable

import numpy as np

from sfumato.runtime.gpu.pool import Block, Pool

MOST_BYTES = 2**30
_LARGEST_BYTES = 2**25  # Holds 4K. Anything larger is a still, which is in no hurry.


class _Loan:
    """The base of a lent array and of its views. The block is free once they are all gone."""

    def __init__(self, block: Block, pinned: np.ndarray) -> None:
        self._held, self.__array_interface__ = (block, pinned), pinned.__array_interface__


class PinnedFrames:
    """Any thread may borrow."""

    def __init__(self, pin: Callable[[int], np.ndarray]) -> None:
        self._pin, self._lock = pin, threading.Lock()
        self._pool = Pool(self._allocate)

    def _allocate(self, nbytes: int) -> tuple[np.ndarray, int]:
        if nbytes + sum(owner.size for owner in self._pool.owners.values()) > MOST_BYTES:
            raise MemoryError
        pinned = self._pin(nbytes)
        return pinned, pinned.ctypes.data

    def lend(self, nbytes: int) -> np.ndarray | None:
        """`None` if no more can be pinned. Call it with the device's context current."""
        if nbytes > _LARGEST_BYTES:
            return None
        with self._lock:
            try:
                block = self._pool.take(nbytes)
            except Exception:  # Ours, or a driver's. Ordinary memory will do.
                return None
            return np.asarray(_Loan(block, self._pool.owners[block.address][:nbytes]))

    def has_lent(self, array: np.ndarray) -> bool:
        return array.ctypes.data in self._pool.owners

    def clear(self) -> None:
        with self._lock:
            self._pool.owners.clear()
            self._pool = Pool(self._allocate)  # A loan that returns later finds the old one.
