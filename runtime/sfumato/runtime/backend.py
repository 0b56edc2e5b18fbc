"""The interface between the pipeline and whatever does its arithmetic."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from typing import Any, TypeVar

import numpy as np

from sfumato.kernels.candidates import Candidates
from sfumato.runtime.errors import BackendError
from sfumato.runtime.layers import Layer

# Opaque to everything but the back end that made it. There are two kinds: a frame is
# H x W x 3 uint8, and a tensor is float32 with the batch first.
Buffer = Any
T = TypeVar("T")


class Backend(ABC):
    """Used from one thread at a time. A buffer lives for as long as something refers to it.

    On a GPU only downloads and `candidates` wait for the device, once for each call.
    Transforms are 2 x 3 similarities from frame pixels to the tensor's pixels.
    """

    name: str
    graphs: frozenset[str]  # Those of the bundle that it can run.
    on_gpu = False
    shares_threads = False  # Whether `two_at_once` lets a second thread in.
    compiles_each_size = False  # Whether a new size of picture is dear for the detector.
    max_batch: int  # The most rows that `warp` and `run` are given at once.
    max_pixels: int  # The most in one run of the detector, unless one picture has more.

    def frame_memory(self, nbytes: int) -> np.ndarray | None:
        """Bytes to decode a frame into, from which `upload` need not copy; `None` if any will do.

        Any thread may call this.
        """
        return None

    @abstractmethod
    def upload(self, array: np.ndarray) -> Buffer:
        """The buffer may share the array's memory; only a `copy` of it is ever written to."""

    @abstractmethod
    def download_all(self, buffers: Sequence[Buffer]) -> list[np.ndarray]:
        """Arrays that later calls on other buffers leave unchanged."""

    def download(self, buffer: Buffer) -> np.ndarray:
        return self.download_all([buffer])[0]

    @abstractmethod
    def copy(self, frame: Buffer) -> Buffer: ...

    @abstractmethod
    def stack(self, rows: Sequence[Buffer]) -> Buffer:
        """Join tensors along the batch."""

    @abstractmethod
    def split(self, batch: Buffer) -> list[Buffer]:
        """One tensor of batch 1 for each row."""

    @abstractmethod
    def warp(
        self,
        frames: Sequence[Buffer],
        transforms: Sequence[np.ndarray],
        size: tuple[int, int],
        black_border: bool = False,
    ) -> Buffer:
        """N x 3 x height x width in [-1, 1], for a `size` of (width, height)."""

    @abstractmethod
    def run(self, graph: str, inputs: Mapping[str, Buffer]) -> dict[str, Buffer]:
        """Raises `ModelError` if this run failed, and `BackendError` if all later ones will."""

    def later(self, work: Callable[[], T]) -> Callable[[], T]:
        """Starts `work`, which writes to no buffer, and gives a call that waits for its result.

        A GPU does it at once: there it is short, and one thread must own the device.
        """
        result = work()
        return lambda: result

    def two_at_once(self) -> AbstractContextManager[None]:
        """Within this, two threads may use a back end that `shares_threads`."""
        return nullcontext()

    def profile(self, graph: str, inputs: Mapping[str, Buffer]) -> list[Layer]:
        """The layers of one such `run`. It may leave the back end slower."""
        raise BackendError(f"the {self.name} back end has no profiler")

    @abstractmethod
    def candidates(self, runs: Sequence[Sequence[Buffer]], least_score: float) -> list[Candidates]:
        """For each run of the detector, given as its maps from fine to coarse, the likely cells.

        Raises `ModelError` if any value of any map is not finite.
        """

    @abstractmethod
    def quantise_all(self, batch: Buffer) -> Buffer:
        """An N x 3 x H x W tensor as N x H x W x 3 uint8, which can only be downloaded."""

    @abstractmethod
    def quantise(self, patch: Buffer) -> Buffer:
        """A 1 x 3 x H x W tensor as a new frame."""

    @abstractmethod
    def compose(
        self, frame: Buffer, patch: Buffer, alpha: Buffer, transform: np.ndarray, opacity: float = 1
    ) -> None:
        """Blend a 1 x 3 x S x S patch into a frame, through a 1 x 1 x s x s alpha that spans it."""

    def paint(
        self, frame: Buffer, pixels: np.ndarray, alpha: np.ndarray, transform: np.ndarray
    ) -> None:
        """As `compose`, from the host's S x S x 3 uint8 `pixels` and s x s `alpha`."""
        patch = self.warp([self.upload(pixels)], [np.eye(2, 3)], (len(pixels), len(pixels)))
        self.compose(frame, patch, self.upload(alpha[None, None]), transform)

    @abstractmethod
    def fill(self, frame: Buffer, box: tuple[int, int, int, int], grey: int) -> None:
        """Paint an (x, y, width, height) box that lies inside the frame."""

    def close(self) -> None:  # noqa: B027
        """Release the device."""
