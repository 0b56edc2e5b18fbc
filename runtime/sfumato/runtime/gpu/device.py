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
from sfumato.runtime.gpu.frames import PinnedFrames
from sfumato.runtime.gpu.pool import Block, Pool

# Transfers pass through pinned memory, which grows by chunks. Only when all are in use does an
# upload wait: after 380 frames of 720p.
CHUNK_BYTES, MOST_CHUNKS = 64 * 2**20, 16
FLOAT32, UINT8 = np.dtype(np.float32), np.dtype(np.uint8)


def padded(nbytes: int) -> int:
    """TensorRT wants its tensors 256 bytes apart."""
    return max(256, -(-nbytes // 256) * 256)


class DeviceArray(NamedTuple):
    """A dense array inside `block`, whose memory is reused once nothing refers to it."""

    block: Block
    address: int
    shape: tuple[int, ...]
    dtype: np.dtype
    nbytes: int

    @property
    def row_words(self) -> int:
        return self.nbytes // 4 // self.shape[0]

    def row_address(self, row: int) -> int:
        return self.address + self.nbytes // self.shape[0] * row


class Device(ABC):
    """Every other method but `frame_memory` is called inside `owned`.

    All work goes through one stream, so memory can be handed out again as soon as it is dropped.
    """

    name: str
    capability: tuple[int, int]

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._pool = Pool(self._allocate)
        self._frames = PinnedFrames(self._pin)
        self._leaving: list[np.ndarray] = []
        self._chunks: list[np.ndarray] = []
        self._staged = 0
        self._arriving: list[tuple[np.ndarray, np.ndarray]] = []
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
        nbytes = math.prod(shape) * dtype.itemsize
        block = self._pool.take(nbytes)
        return DeviceArray(block, block.address, shape, dtype, nbytes)

    def frame_memory(self, nbytes: int) -> np.ndarray | None:
        if self._death:
            return None
        with self._current():
            return self._frames.lend(nbytes)

    def upload(self, array: np.ndarray, target: DeviceArray | None = None) -> DeviceArray:
        """Into new memory, or the start of `target`. Only a lent `array` is read later."""
        target = target or self.empty(array.shape, array.dtype)
        content = np.ascontiguousarray(array).reshape(-1).view(np.uint8)
        if self._frames.has_lent(content):
            self._send(content, target, 0)
            self._leaving.append(content)
            return target
        for offset, staged in self._stage(content.size):
            staged[:] = content[offset : offset + staged.size]
            self._send(staged, target, offset)
        return target

    def download(self, sources: Iterable[DeviceArray]) -> list[np.ndarray]:
        """A frame arrives in lent memory, where there is some, and so needs no copy on the host."""
        arrays = []
        for source in sources:
            is_frame = source.dtype == UINT8 and len(source.shape) == 3
            content = self._frames.lend(source.nbytes) if is_frame else None
            if content is None:
                content = np.empty(source.nbytes, np.uint8)
                for offset, staged in self._stage(content.size):
                    self._receive(staged, source, offset)
                    self._arriving.append((content[offset : offset + staged.size], staged))
            else:
                self._leaving.append(content)  # No other may borrow it while the copy runs.
                self._receive(content, source, 0)
            arrays.append(content.view(source.dtype).reshape(source.shape))
        self._finish_transfers()
        return arrays

    def _stage(self, nbytes: int) -> Iterator[tuple[int, np.ndarray]]:
        """Offsets into a transfer, each with pinned bytes that no earlier transfer still uses."""
        for offset in range(0, nbytes, CHUNK_BYTES):
            size = min(CHUNK_BYTES, nbytes - offset)
            chunk, start = divmod(self._staged, CHUNK_BYTES)
            if start + size > CHUNK_BYTES:
                chunk, start = chunk + 1, 0
            if chunk == MOST_CHUNKS:
                self._finish_transfers()
                chunk = 0
            if chunk == len(self._chunks):
                self._chunks.append(self._pin(CHUNK_BYTES))
            self._staged = chunk * CHUNK_BYTES + start + padded(size)
            yield offset, self._chunks[chunk][start : start + size]

    def _finish_transfers(self) -> None:
        self.synchronize()
        for content, staged in self._arriving:
            content[:] = staged
        self._arriving.clear()
        self._leaving.clear()
        self._staged = 0

    def retire(self) -> None:
        """Frees all memory, even that of buffers which are still referred to. Later calls fail."""
        self._death = "the back end is closed"
        self._frames.clear()
        for held in (self._pool.owners, self._arriving, self._leaving, self._chunks):
            held.clear()
        self._release()

    @abstractmethod
    def launch(self, launches: Iterable[Launch]) -> None: ...

    @abstractmethod
    def synchronize(self) -> None: ...

    @abstractmethod
    def used_bytes(self) -> int:
        """Of the whole card, by every process."""

    @abstractmethod
    def _current(self) -> AbstractContextManager[object]: ...

    @abstractmethod
    def _allocate(self, nbytes: int) -> tuple[Any, int]: ...

    @abstractmethod
    def _pin(self, nbytes: int) -> np.ndarray: ...

    @abstractmethod
    def _send(self, staged: np.ndarray, target: DeviceArray, offset: int) -> None: ...

    @abstractmethod
    def _receive(self, staged: np.ndarray, source: DeviceArray, offset: int) -> None: ...

    @abstractmethod
    def _release(self) -> None: ...
