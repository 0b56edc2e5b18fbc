"""The first visible GPU, through pycuda."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
from pycuda import driver

from sfumato.kernels.driver import Launcher
from sfumato.kernels.launch import Launch
from sfumato.runtime.gpu.device import Device, DeviceArray


class PycudaDevice(Device):
    def __init__(self) -> None:
        super().__init__()
        driver.init()
        card = driver.Device(0)
        self.name, self.capability = card.name(), card.compute_capability()
        # TensorRT and ONNX Runtime work in the primary context, and in no other.
        self._context = card.retain_primary_context()
        self._launcher = Launcher(0, self.capability)
        with self._current():
            self._stream = driver.Stream()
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
        for launch in launches:
            self._launcher.launch(launch, self.stream_handle)

    def synchronize(self) -> None:
        self._stream.synchronize()

    def used_bytes(self) -> int:
        free, total = driver.mem_get_info()
        return total - free

    def _allocate(self, nbytes: int) -> tuple[Any, int]:
        # Not pycuda's own pool, which aborts the process if a block is dropped with no context.
        owner = driver.mem_alloc(nbytes)
        return owner, int(owner)

    def _pin(self, nbytes: int) -> np.ndarray:
        return driver.pagelocked_empty(nbytes, np.uint8)

    def _send(self, staged: np.ndarray, target: DeviceArray, offset: int) -> None:
        driver.memcpy_htod_async(target.address + offset, staged, self._stream)

    def _receive(self, staged: np.ndarray, source: DeviceArray, offset: int) -> None:
        driver.memcpy_dtoh_async(staged, source.address + offset, self._stream)

    def _release(self) -> None:
        del self._stream
