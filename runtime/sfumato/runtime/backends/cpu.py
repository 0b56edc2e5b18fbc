"""ONNX Runtime in fp32 on the CPU: the reference for every other back end."""

from collections.abc import Callable, Mapping
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from sfumato.runtime.backends.host import HostBackend, Tensors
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
        # Threads that outnumber the cores wait for each other at every layer. Results are the same.
        self._shared_threads = threads or default_threads(at_once=2)
        self._sessions: dict[tuple[str, int], Any] = {}
        for graph in () if lazy else self.graphs:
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

    def run(self, graph: str, inputs: Mapping[str, np.ndarray]) -> Tensors:
        run = partial(self._run, graph)
        return self._row_by_row(run, inputs) if graph == "generator" else run(inputs)

    def _run(self, graph: str, inputs: Mapping[str, np.ndarray]) -> Tensors:
        names, session = list(self._bundle.manifest.graphs[graph].outputs), self._session(graph)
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
        self._sessions.clear()
