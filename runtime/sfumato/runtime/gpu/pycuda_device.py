"""The first visible GPU, through pycuda."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
from pycuda import driver

from sfumato.kernels.compiler import cubin
from sfumato.kernels.launch import Launch
from sfumato.runtime.gpu.device import STAGING_BYTES, Device, DeviceArray


class PycudaDevice(Device):
    def __init__(self) -> None:
        super().__init__()
        driver.init()
        card = driver.Device(0)
        self.name, self.capability = card.name(), card.compute_capability()
        # TensorRT and ONNX Runtime work in the primary context, and in no other.
        self._context = card.retain_primary_context()
        self._modules: dict[str, Any] = {}
        self._functions: dict[str, Any] = {}
        with self._current():
            self._stream = driver.Stream()
            # A block returns to the pool with no call to CUDA, so any thread may drop a buffer.
            self._pool = driver.DeviceMemoryPool()
            self._staging = driver.pagelocked_empty(STAGING_BYTES, np.uint8)
        self.stream_handle: int = self._stream.handle

    @contextmanager
    def _current(self) -> Iterator[None]:
        # Never left pushed between calls: pycuda aborts the process if a thread ends that way.
        self._context.push()
        try:
            yield
        finally:
            self._context.pop()

    def launch(self, launches: Iterable[Launch]) -> None:
        for source, kernel, grid, block, arguments in launches:
            if source not in self._modules:
                self._modules[source] = driver.module_from_buffer(cubin(source, self.capability))
            if kernel not in self._functions:
                function = self._modules[source].get_function(kernel)
                self._functions[kernel] = function.prepare([f"{len(arguments)}s"])
            self._functions[kernel].prepared_async_call(grid, block, self._stream, arguments)

    def synchronize(self) -> None:
        self._stream.synchronize()

    def _allocate(self, nbytes: int) -> tuple[Any, int]:
        block = self._pool.allocate(nbytes)
        return block, int(block)

    def _send(self, staged: np.ndarray, target: DeviceArray, offset: int) -> None:
        driver.memcpy_htod_async(target.address + offset, staged, self._stream)

    def _receive(self, staged: np.ndarray, source: DeviceArray, offset: int) -> None:
        driver.memcpy_dtoh_async(staged, source.address + offset, self._stream)

    def _release(self) -> None:
        self._functions.clear()
        self._modules.clear()
        self._pool.free_held()
        del self._staging, self._pool, self._stream
