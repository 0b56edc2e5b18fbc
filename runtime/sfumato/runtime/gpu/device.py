"""One GPU: its memory, its one stream, and what a fault on it means."""

import math
import threading
from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator
from contextlib import AbstractContextManager, contextmanager
from typing import Any, NamedTuple

import numpy as np

from sfumato.kernels.launch import Launch
from sfumato.runtime.errors import BackendError, ModelError

STAGING_BYTES = 64 * 2**20
FLOAT32 = np.dtype(np.float32)


def padded(nbytes: int) -> int:
    """TensorRT wants its tensors 256 bytes apart, and the copy kernel moves whole words."""
    return max(256, -(-nbytes // 256) * 256)


class DeviceArray(NamedTuple):
    """A dense array inside `block`, whose memory is reused once nothing refers to it."""

    block: Any
    address: int
    shape: tuple[int, ...]
    dtype: np.dtype = FLOAT32

    @property
    def nbytes(self) -> int:
        return math.prod(self.shape) * self.dtype.itemsize

    @property
    def row_words(self) -> int:
        return math.prod(self.shape[1:])

    def row_address(self, row: int) -> int:
        return self.address + 4 * row * self.row_words


class Device(ABC):
    """Every other method is called inside `owned`.

    All work goes through one stream, so memory can be handed out again as soon as it is dropped.
    """

    name: str
    capability: tuple[int, int]
    _staging: np.ndarray  # Pinned bytes, through which every transfer passes.

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._staged = 0
        self._death: str | None = None

    @contextmanager
    def owned(self, task: str) -> Iterator[None]:
        """Makes this thread the device's one owner, and sorts faults by whether it survives."""
        with self._lock:
            if self._death:
                raise BackendError(self._death)
            fault = None
            try:
                with self._current():
                    try:
                        yield
                    except Exception as error:
                        fault = error
                        self.synchronize()  # Fails for good once a kernel has faulted.
            except Exception as error:
                self._death = f"the GPU was lost during {task}: {error}"
                raise BackendError(self._death) from error
            if isinstance(fault, BackendError):
                raise fault
            if fault:
                raise ModelError(f"{task} failed: {fault}") from fault

    def empty(self, shape: tuple[int, ...], dtype: np.dtype = FLOAT32) -> DeviceArray:
        block, address = self._allocate(padded(math.prod(shape) * dtype.itemsize))
        return DeviceArray(block, address, shape, dtype)

    def upload(self, array: np.ndarray) -> DeviceArray:
        """Returns before the transfer ends. `array` itself is free again at once."""
        target = self.empty(array.shape, array.dtype)
        content = np.ascontiguousarray(array).reshape(-1).view(np.uint8)
        for offset, staged in self._stage(content.size):
            staged[:] = content[offset : offset + staged.size]
            self._send(staged, target, offset)
        return target

    def download(self, source: DeviceArray) -> np.ndarray:
        content = np.empty(source.nbytes, np.uint8)
        for offset, staged in self._stage(content.size):
            self._receive(staged, source, offset)
            self.synchronize()
            content[offset : offset + staged.size] = staged
            self._staged = 0
        return content.view(source.dtype).reshape(source.shape)

    def _stage(self, nbytes: int) -> Iterator[tuple[int, np.ndarray]]:
        """Offsets into a transfer, each with pinned bytes that no earlier transfer still reads."""
        capacity = self._staging.size
        for offset in range(0, nbytes, capacity):
            size = min(capacity, nbytes - offset)
            if self._staged + size > capacity:
                self.synchronize()
                self._staged = 0
            start, self._staged = self._staged, self._staged + padded(size)
            yield offset, self._staging[start : start + size]

    def retire(self) -> None:
        """Frees what can be freed. Later calls fail."""
        self._death = "the back end is closed"
        self._release()

    @abstractmethod
    def launch(self, launches: Iterable[Launch]) -> None: ...

    @abstractmethod
    def synchronize(self) -> None: ...

    @abstractmethod
    def _current(self) -> AbstractContextManager[object]: ...

    @abstractmethod
    def _allocate(self, nbytes: int) -> tuple[Any, int]: ...

    @abstractmethod
    def _send(self, staged: np.ndarray, target: DeviceArray, offset: int) -> None: ...

    @abstractmethod
    def _receive(self, staged: np.ndarray, source: DeviceArray, offset: int) -> None: ...

    @abstractmethod
    def _release(self) -> None: ...
