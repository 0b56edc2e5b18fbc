"""ONNX Runtime in fp32 on the CPU: the reference for every other back end."""

import threading
from collections.abc import Callable, Mapping
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from sfumato.runtime.backends.host import HostBackend, Tensors, claimed
from sfumato.runtime.bundle import Bundle
from sfumato.runtime.errors import BackendError, ModelError
from sfumato.runtime.layers import Layer, session_layers
from sfumato.runtime.sessions import default_threads, open_session

# Fresh pages would cost these a third of their time, so they keep their memory. Tiles bound the
# detector's, the generator draws one face at a time, and the others take a few.
_HUNGRY = "detector", "generator", "mesh", "compose", "compose_small"


class CpuBackend(HostBackend):
    name = "cpu"
    shares_threads = True

    def __init__(self, bundle: Bundle, threads: int | None = None, lazy: bool = False) -> None:
        super().__init__(bundle)
        self._threads = threads or default_threads()
        self.max_batch = HostBackend.max_batch * self._threads
        # Threads that outnumber the cores wait for each other at every layer. Results are the same.
        self._shared_threads = threads or default_threads(at_once=2)
        self._helpers = ThreadPoolExecutor(max(1, self._threads - 1), "sfumato-rows")
        self._sessions: dict[tuple[str, int], Any] = {}
        self._opening = threading.Lock()
        for graph in () if lazy else self.graphs:
            self._session(graph, self._threads)

    def _session(self, graph: str, threads: int) -> Any:
        key = graph, threads
        if key not in self._sessions:
            with self._opening:
                self._sessions[key] = self._sessions.get(key) or self._open(*key)
        return self._sessions[key]

    def _open(self, graph: str, threads: int) -> Any:
        try:
            path = self._bundle.graph_path(graph, int8=True)
            return open_session(path, threads, keeps_memory=graph in _HUNGRY)
        except Exception as error:
            raise BackendError(f"ONNX Runtime cannot load the bundle: {error}") from error

    def run(self, graph: str, inputs: Mapping[str, np.ndarray]) -> Tensors:
        """Threads take rows of their own if they can. Sharing small layers gains them little."""
        rows = len(next(iter(inputs.values())))
        if rows == 1:
            return self._run(
                graph, self._shared_threads if self._sharers else self._threads, inputs
            )
        run = partial(self._run, graph, 1)
        run = partial(self._row_by_row, run) if graph == "generator" else run
        size = -(-rows // self._threads)
        first, *others = (
            partial(run, {name: tensor[start : start + size] for name, tensor in inputs.items()})
            for start in range(0, rows, size)
        )
        futures = list(map(self._helpers.submit, others))
        parts = [first(), *map(claimed, futures, others)]
        return {name: self.stack([part[name] for part in parts]) for name in parts[0]}

    def _run(self, graph: str, threads: int, inputs: Mapping[str, np.ndarray]) -> Tensors:
        names = list(self._bundle.manifest.graphs[graph].outputs)
        session = self._session(graph, threads)
        try:
            return dict(zip(names, session.run(names, dict(inputs)), strict=True))
        except Exception as error:  # ONNX Runtime's exceptions share no narrower base.
            raise ModelError(f"the {graph} failed: {error}") from error

    def profile(self, graph: str, inputs: Mapping[str, np.ndarray]) -> list[Layer]:
        path = self._bundle.graph_path(graph, int8=True)

        def start(prefix: Path) -> tuple[object, Callable[[], object]]:
            session = open_session(path, self._threads, profile_to=prefix)
            return session, lambda: session.run(None, dict(inputs))

        return session_layers(path, start)

    def close(self) -> None:
        super().close()
        self._helpers.shutdown(cancel_futures=True)
        self._sessions.clear()
