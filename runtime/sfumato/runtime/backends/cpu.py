"""ONNX Runtime and OpenCV on the CPU. Buffers are NumPy arrays."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from functools import cache, cached_property
from pathlib import Path
from typing import Any

import numpy as np

from sfumato.kernels.candidates import Candidates, decode
from sfumato.kernels.compose import compose, paint, quantise
from sfumato.kernels.warp import warp
from sfumato.runtime.backend import Backend, T
from sfumato.runtime.bundle import Bundle
from sfumato.runtime.errors import BackendError, ModelError
from sfumato.runtime.layers import Layer, session_layers
from sfumato.runtime.sessions import default_threads, open_session

# Fresh pages would cost these a third of their time, so they keep their memory. Tiles bound the
# detector's, and the generator draws one face at a time.
_HUNGRY = "detector", "generator"


class CpuBackend(Backend):
    name = "cpu"
    shares_threads = True
    max_batch = 4  # Larger batches fall out of the cache and run slower.
    max_pixels = max_batch * 320 * 320

    def __init__(self, bundle: Bundle, threads: int | None = None, lazy: bool = False) -> None:
        self._bundle, self._graphs = bundle, bundle.manifest.graphs
        self.graphs = frozenset(self._graphs)
        self._threads = threads or default_threads()
        # Threads that outnumber the cores wait for each other at every layer. Results are the same.
        self._shared_threads = threads or default_threads(at_once=2)
        self._sharers: set[object] = set()
        self._sessions: dict[tuple[str, int], Any] = {}
        for graph in () if lazy else self._graphs:
            self._session(graph)

    def _session(self, graph: str) -> Any:
        key = graph, self._shared_threads if self._sharers else self._threads
        if key not in self._sessions:
            try:
                path = self._bundle.graph_path(graph, int8=True)
                self._sessions[key] = open_session(path, key[1], keeps_memory=graph in _HUNGRY)
            except Exception as error:
                raise BackendError(f"ONNX Runtime cannot load the bundle: {error}") from error
        return self._sessions[key]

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

    def run(self, graph: str, inputs: Mapping[str, np.ndarray]) -> dict[str, np.ndarray]:
        if graph != "generator" or len(inputs["styles"]) == 1:
            return self._run(graph, inputs)
        faces = [self._run(graph, {"styles": row}) for row in self.split(inputs["styles"])]
        return {name: self.stack([face[name] for face in faces]) for name in faces[0]}

    def _run(self, graph: str, inputs: Mapping[str, np.ndarray]) -> dict[str, np.ndarray]:
        names, session = list(self._graphs[graph].outputs), self._session(graph)
        try:
            return dict(zip(names, session.run(names, dict(inputs)), strict=True))
        except Exception as error:  # ONNX Runtime's exceptions share no narrower base.
            raise ModelError(f"the {graph} failed: {error}") from error

    @cached_property
    def _aside(self) -> ThreadPoolExecutor:
        return ThreadPoolExecutor(1, "sfumato-aside")

    def later(self, work: Callable[[], T]) -> Callable[[], T]:
        self._sharers.add(token := object())
        future = self._aside.submit(work)
        future.add_done_callback(lambda _: self._sharers.remove(token))
        # Work that has not begun is done by whoever needs it: a crowd's may be queued before it.
        return cache(lambda: work() if future.cancel() else future.result())

    def profile(self, graph: str, inputs: Mapping[str, np.ndarray]) -> list[Layer]:
        path = self._bundle.graph_path(graph, int8=True)

        def start(prefix: Path) -> tuple[object, Callable[[], object]]:
            session = open_session(path, self._threads, profile_to=prefix)
            return session, lambda: session.run(None, dict(inputs))

        return session_layers(path, start)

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
        self, frame: np.ndarray, patch: np.ndarray, alpha: np.ndarray, transform: np.ndarray
    ) -> None:
        compose(frame, patch[0], alpha[0], transform)

    def paint(
        self, frame: np.ndarray, pixels: np.ndarray, alpha: np.ndarray, transform: np.ndarray
    ) -> None:
        paint(frame, pixels, alpha, transform)

    def fill(self, frame: np.ndarray, box: tuple[int, int, int, int], grey: int) -> None:
        x, y, width, height = box
        frame[y : y + height, x : x + width] = grey

    def close(self) -> None:
        self._aside.shutdown(cancel_futures=True)
        self._sessions.clear()
