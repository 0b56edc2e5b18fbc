"""The first visible GPU, through torch."""

from collections.abc import Iterable
from contextlib import AbstractContextManager

import numpy as np
import torch
from torch import Tensor

from sfumato.kernels import tensors
from sfumato.kernels.launch import Launch
from sfumato.runtime.gpu.device import STAGING_BYTES, Device, DeviceArray

PLACE = torch.device("cuda", 0)


def _bytes(array: DeviceArray, offset: int, size: int) -> Tensor:
    start = array.address - array.block.data_ptr() + offset
    return array.block[start : start + size]


def as_tensor(array: DeviceArray) -> Tensor:
    """The same memory."""
    return _bytes(array, 0, array.nbytes).view(torch.float32).view(array.shape)


class TorchDevice(Device):
    def __init__(self) -> None:
        super().__init__()
        self.place = PLACE
        self.name = torch.cuda.get_device_name(PLACE)
        self.capability = torch.cuda.get_device_capability(PLACE)
        self.stream = torch.cuda.Stream(PLACE)
        self._staging = torch.empty(STAGING_BYTES, dtype=torch.uint8).pin_memory().numpy()

    def _current(self) -> AbstractContextManager[object]:
        return torch.cuda.stream(self.stream)

    def launch(self, launches: Iterable[Launch]) -> None:
        for launch in launches:
            tensors.enqueue(launch, self.place)

    def synchronize(self) -> None:
        self.stream.synchronize()

    def _allocate(self, nbytes: int) -> tuple[Tensor, int]:
        block = torch.empty(nbytes, dtype=torch.uint8, device=self.place)
        return block, block.data_ptr()

    def _send(self, staged: np.ndarray, target: DeviceArray, offset: int) -> None:
        _bytes(target, offset, staged.size).copy_(torch.from_numpy(staged), non_blocking=True)

    def _receive(self, staged: np.ndarray, source: DeviceArray, offset: int) -> None:
        torch.from_numpy(staged).copy_(_bytes(source, offset, staged.size), non_blocking=True)

    def _release(self) -> None:
        del self._staging
        torch.cuda.empty_cache()
