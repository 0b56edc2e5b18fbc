"""Compares any way of running a bundle's graphs with ONNX Runtime in fp32 on the CPU.

Export, the `openvino` and GPU back ends and `make gpu-check` all judge by this.
"""

from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import NamedTuple

import cv2
import numpy as np

from sfumato.runtime.alignment import MATCHER_SIZE
from sfumato.runtime.backends.cpu import CpuBackend
from sfumato.runtime.backends.host import Tensors
from sfumato.runtime.bundle import Bundle

ROWS = 2
TOLERANCE = 0.03  # For fp16 and bfloat16.
_FIRST = ("styles", "generator")  # They draw the faces that the other graphs are shown.
_MATCHER_VIEW = slice(26, 230)  # What a matcher sees of an aligned crop.


class Probe(NamedTuple):
    """Lifelike inputs of one graph, and the reference's outputs."""

    inputs: Tensors
    outputs: Tensors


class Comparison(NamedTuple):
    subject: str
    error: float
    tolerance: float

    @property
    def passed(self) -> bool:
        return self.error <= self.tolerance

    @property
    def complaint(self) -> str:
        return f"it differs from ONNX Runtime by {self.error:.1%} ({self.subject})"


def relative_error(found: np.ndarray, wanted: np.ndarray) -> float:
    """The worst row's mean error, as a share of the mean size. NaN or a wrong shape is infinite.

    A mean, since one rounding can flip a cell of an output that follows a threshold.
    """
    if found.shape != wanted.shape:
        return np.inf
    errors = np.abs(found - wanted).reshape(len(found), -1).mean(1)
    error = float(errors.max() / max(np.abs(wanted).mean(), 0.01))
    return np.inf if np.isnan(error) else error


def worst(comparisons: Iterator[Comparison]) -> Comparison:
    return max(comparisons, key=lambda each: each.error / each.tolerance)


def in_order(bundle: Bundle) -> list[str]:
    """The graphs, each after those that make its inputs."""
    return sorted(bundle.manifest.graphs, key=lambda name: name not in _FIRST)


def _resized(faces: np.ndarray, sides: Sequence[int]) -> np.ndarray:
    return np.array([[cv2.resize(plane, sides[::-1]) for plane in face] for face in faces])


class Reference:
    """Ask for graphs `in_order`: an input is taken from an earlier tensor of its name and shape."""

    def __init__(self, bundle: Bundle) -> None:
        self._graphs = bundle.manifest.graphs
        self._backend = CpuBackend(bundle.without_int8(), lazy=True)
        self._known: dict[tuple[str, tuple[int, ...]], np.ndarray] = {}
        self._noise = np.random.default_rng(0)
        self._faces: np.ndarray | None = None

    def probe(self, graph: str, sides: Sequence[int] = (96, 160)) -> Probe:
        """`sides` are the height and width for a graph that takes any."""
        inputs = {}
        for name, (_, *declared) in self._graphs[graph].inputs.items():
            free = iter(sides)
            shape = (ROWS, *(size if isinstance(size, int) else next(free) for size in declared))
            known = self._known.get((name, shape))
            if known is None and (other := (name.removeprefix("own_"), shape)) in self._known:
                known = self._known[other][::-1].copy()
            inputs[name] = self._invent(name, shape) if known is None else known
        outputs = self._backend.run(graph, inputs)
        for name, tensor in (inputs | outputs).items():
            self._known.setdefault((name, tensor.shape), tensor)
        self._faces = outputs.get("virtual", self._faces)
        return Probe(inputs, outputs)

    def _invent(self, name: str, shape: tuple[int, ...]) -> np.ndarray:
        if name == "look":
            return self._noise.standard_normal(shape, np.float32)
        if name == "views":  # Each nearly the whole of what it is taken from.
            return (np.eye(2, 3) * self._noise.uniform(0.7, 0.9, shape)).astype(np.float32)
        if name == "more":
            return self._noise.uniform(-0.02, 0.02, shape).astype(np.float32)
        if name in ("front", "places"):  # Nothing in front; a plate, and nothing shunned.
            return np.zeros(shape, np.float32) + np.arange(shape[1], dtype="f")[:, None, None]
        if name == "turn":
            return np.linalg.qr(self._noise.standard_normal(shape)).Q.astype(np.float32)
        if self._faces is None or len(shape) != 4 or shape[1] > 3 or shape[2] == 1:
            return self._noise.uniform(0.5, 1, shape).astype(np.float32)
        # Only a crop keeps the order, so that a real and a virtual face are two people.
        return _resized(self._faces[:: 1 if name == "crop" else -1, : shape[1]], shape[2:])

    def compare(
        self,
        probe: Probe,
        run: Callable[[Tensors], Mapping[str, np.ndarray]],
        rows: int,
        tolerance: float = TOLERANCE,
    ) -> Iterator[Comparison]:
        """Gives `run` the probe's rows, repeated up to `rows`, and judges each output.

        A protected crop is mostly its input, which would hide a wrong change. So the change is
        judged too, and the identity that the result carries.
        """
        order = np.arange(rows) % ROWS
        inputs, wanted = ({name: t[order] for name, t in tensors.items()} for tensors in probe)
        found = dict(run(inputs))
        if "protected" in wanted and found["protected"].shape == wanted["protected"].shape:
            for outputs in (found, wanted):
                outputs["change to the crop"] = outputs["protected"] - inputs["crop"]
                if "encoder" in self._graphs:
                    outputs["embedding of the result"] = self.embed(outputs["protected"][-ROWS:])
        for name, tensor in wanted.items():
            yield Comparison(name, relative_error(found[name], tensor), tolerance)

    def embed(self, crops: np.ndarray) -> np.ndarray:
        faces = _resized(crops[:, :, _MATCHER_VIEW, _MATCHER_VIEW], (MATCHER_SIZE, MATCHER_SIZE))
        return self._backend.run("encoder", {"face": faces})["embedding"]
