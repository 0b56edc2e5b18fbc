"""Lifelike inputs for every graph, with the answers of ONNX Runtime on the CPU."""

from collections.abc import Mapping
from typing import NamedTuple

import cv2
import numpy as np

from sfumato.runtime.backends.cpu import CpuBackend
from sfumato.runtime.bundle import Bundle
from sfumato.runtime.gpu.buckets import Canvas

ROWS = 2
TOLERANCE = 0.03
_FIRST = ("styles", "generator")  # They draw the faces that the other graphs are shown.


class Probe(NamedTuple):
    inputs: dict[str, np.ndarray]
    outputs: dict[str, np.ndarray]


def relative_error(found: np.ndarray, wanted: np.ndarray) -> float:
    """The worst row's mean error, as a share of the mean size; infinite if anything is NaN.

    A mean, since one rounding can flip a cell of an output that follows a threshold.
    """
    errors = np.abs(found - wanted).reshape(len(found), -1).mean(1)
    error = float(errors.max() / max(np.abs(wanted).mean(), 0.01))
    return np.inf if np.isnan(error) else error


def in_order(bundle: Bundle) -> list[str]:
    """The graphs, each after those that make its inputs."""
    return sorted(bundle.manifest.graphs, key=lambda name: name not in _FIRST)


class Probes:
    """Ask for graphs `in_order`: an input is taken from an earlier tensor of its name and shape."""

    def __init__(self, bundle: Bundle) -> None:
        self._graphs = bundle.manifest.graphs
        self._reference = CpuBackend(bundle.without_int8())
        self._known: dict[tuple[str, tuple[int, ...]], np.ndarray] = {}
        self._noise = np.random.default_rng(0)
        self._faces: np.ndarray | None = None

    def probe(self, graph: str, canvas: Canvas = ()) -> Probe:
        inputs = {}
        for name, declared in self._graphs[graph].inputs.items():
            shape = (ROWS, *(size for size in declared if isinstance(size, int)), *canvas)
            known = self._known.get((name, shape))
            inputs[name] = self._invent(name, shape) if known is None else known
        outputs = self._reference.run(graph, inputs)
        self._remember(inputs | outputs)
        return Probe(inputs, outputs)

    def _remember(self, tensors: Mapping[str, np.ndarray]) -> None:
        for name, tensor in tensors.items():
            self._known.setdefault((name, tensor.shape), tensor)
        self._faces = tensors.get("virtual", self._faces)

    def _invent(self, name: str, shape: tuple[int, ...]) -> np.ndarray:
        if name == "look":
            return self._noise.standard_normal(shape, np.float32)
        if self._faces is None or len(shape) != 4 or shape[1] > 3 or shape[2] == 1:
            return self._noise.random(shape, np.float32)
        # In reverse, so that a graph which takes a real and a virtual face sees two people.
        faces = self._faces[::-1, : shape[1]]
        return np.array([[cv2.resize(plane, shape[:1:-1]) for plane in face] for face in faces])
