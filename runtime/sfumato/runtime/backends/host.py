"""What the back ends on the CPU share: everything but the networks. Buffers are NumPy arrays."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager
from functools import cache, partial

import numpy as np

from sfumato.kernels.candidates import Candidates, decode
from sfumato.kernels.compose import compose, paint, quantise
from sfumato.kernels.warp import warp
from sfumato.runtime.backend import Backend, T
from sfumato.runtime.bundle import Bundle
from sfumato.runtime.errors import ModelError

Tensors = dict[str, np.ndarray]


def claimed(future: Future[T], work: Callable[[], T]) -> T:
    """Work that has not begun is done by whoever needs it: much else may be queued before it."""
    return work() if future.cancel() else future.result()


class HostBackend(Backend):
    max_batch = 4  # Larger batches fall out of the cache and run slower.
    max_pixels = max_batch * 320 * 320

    def __init__(self, bundle: Bundle) -> None:
        self._bundle, self.graphs = bundle, frozenset(bundle.manifest.graphs)
        self._sharers: set[object] = set()  # One for each other thread that is at work.
        self._aside = ThreadPoolExecutor(1, "sfumato-aside")

    @contextmanager
    def two_at_once(self) -> Iterator[None]:
        self._sharers.add(token := object())
        try:
            yield
        finally:
            self._sharers.remove(token)

    def upload(self, array: np.ndarray) -> np.ndarray:
        return np.ascontiguousarray(array)

    def download_all(self, buffers: Sequence[np.ndarray]) -> list[np.ndarray]:
        return list(buffers)

    def copy(self, frame: np.ndarray) -> np.ndarray:
        return frame.copy()

    def stack(self, rows: Sequence[np.ndarray]) -> np.ndarray:
        return rows[0] if len(rows) == 1 else np.concatenate(rows)

    def split(self, batch: np.ndarray) -> list[np.ndarray]:
        return list(batch[:, None])

    def warp(
        self,
        frames: Sequence[np.ndarray],
        transforms: Sequence[np.ndarray],
        size: tuple[int, int],
        black_border: bool = False,
    ) -> np.ndarray:
        batch = np.empty((len(frames), 3, size[1], size[0]), np.float32)
        for frame, transform, row in zip(frames, transforms, batch, strict=True):
            warp(frame, transform, row, black_border)
        return batch

    def _row_by_row(
        self, run: Callable[[Tensors], Tensors], inputs: Mapping[str, np.ndarray]
    ) -> Tensors:
        columns = map(self.split, inputs.values())
        rows = [run(dict(zip(inputs, row, strict=True))) for row in zip(*columns, strict=True)]
        return {name: self.stack([row[name] for row in rows]) for name in rows[0]}

    def later(self, work: Callable[[], T]) -> Callable[[], T]:
        self._sharers.add(token := object())
        future = self._aside.submit(work)
        future.add_done_callback(lambda _: self._sharers.remove(token))
        return cache(partial(claimed, future, work))

    def candidates(
        self, runs: Sequence[Sequence[np.ndarray]], least_score: float
    ) -> list[Candidates]:
        if not all(np.isfinite(level).all() for maps in runs for level in maps):
            raise ModelError("the detector returned values that are not finite")
        return [decode(maps, least_score) for maps in runs]

    def quantise_all(self, batch: np.ndarray) -> np.ndarray:
        return np.stack([quantise(patch) for patch in batch])

    def quantise(self, patch: np.ndarray) -> np.ndarray:
        return quantise(patch[0])

    def compose(
        self,
        frame: np.ndarray,
        patch: np.ndarray,
        alpha: np.ndarray,
        transform: np.ndarray,
        opacity: float = 1,
    ) -> None:
        compose(frame, patch[0], opacity * alpha[0], transform)

    def paint(
        self, frame: np.ndarray, pixels: np.ndarray, alpha: np.ndarray, transform: np.ndarray
    ) -> None:
        paint(frame, pixels, alpha, transform)

    def fill(self, frame: np.ndarray, box: tuple[int, int, int, int], grey: int) -> None:
        x, y, width, height = box
        frame[y : y + height, x : x + width] = grey

    def close(self) -> None:
        self._aside.shutdown(cancel_futures=True)
