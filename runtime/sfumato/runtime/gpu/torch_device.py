"""The first visible GPU, through torch."""

from collections.abc import Iterable
from contextlib import AbstractContextManager

import numpy as np
import torch
from torch import Tensor

from sfumato.kernels import tensors
from sfumato.kernels.launch import Launch
from sfumato.runtime.gpu.device import Device, DeviceArray

PLACE = torch.device("cuda", 0)


class TorchDevice(Device):
    def __init__(self) -> None:
        super().__init__()
        self.place = PLACE
        self.name = torch.cuda.get_device_name(PLACE)
        self.capability = torch.cuda.get_device_capability(PLACE)
        self.stream = torch.cuda.Stream(PLACE)

    def _bytes(self, array: DeviceArray, offset: int, size: int) -> Tensor:
        start = array.address - array.block.address + offset
        return self._pool.owners[array.block.address][start : start + size]

    def as_tensor(self, array: DeviceArray) -> Tensor:
        """The same memory."""
        return self._bytes(array, 0, array.nbytes).view(torch.float32).view(array.shape)

    def _current(self) -> AbstractContextManager[object]:
        return torch.cuda.stream(self.stream)

    def launch(self, launches: Iterable[Launch]) -> None:
        for launch in launches:
            tensors.enqueue(launch, self.place)

    def synchronize(self) -> None:
        self.stream.synchronize()

    def used_bytes(self) -> int:
        free, total = torch.cuda.mem_get_info(self.place)
        return total - free

    def _allocate(self, nbytes: int) -> tuple[Tensor, int]:
        block = torch.empty(nbytes, dtype=torch.uint8, device=self.place)
        return block, block.data_ptr()

    def _pin(self, nbytes: int) -> np.ndarray:
        return torch.empty(nbytes, dtype=torch.uint8).pin_memory().numpy()

    def _send(self, staged: np.ndarray, target: DeviceArray, offset: int) -> None:
        self._bytes(target, offset, staged.size).copy_(torch.from_numpy(staged), non_blocking=True)

    def _receive(self, staged: np.ndarray, source: DeviceArray, offset: int) -> None:
        torch.from_numpy(staged).copy_(self._bytes(source, offset, staged.size), non_blocking=True)

    def _release(self) -> None:
        torch.cuda.empty_cache()
