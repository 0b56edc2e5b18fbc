"""Runs a bundle's graphs on a device, at shapes that were all prepared and checked beforehand."""

import logging
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Literal, NamedTuple

import numpy as np

from sfumato.kernels.rows import Guard, copy_rows, paste
from sfumato.runtime.bundle import Bundle
from sfumato.runtime.errors import BackendError
from sfumato.runtime.gpu import buckets
from sfumato.runtime.gpu.buckets import CELL_PX, INSIDE, Bucket, Canvas
from sfumato.runtime.gpu.device import FLOAT32, UINT8, Device, DeviceArray, padded
from sfumato.runtime.layers import Layer
from sfumato.runtime.parity import ROWS, Probe, Reference, Tensors, in_order, worst

Arrays = dict[str, DeviceArray]
Enqueue = Callable[[], None]
Precision = Literal["fp16", "fp32"]
_log = logging.getLogger(__name__)


class Binding(NamedTuple):
    """Where a graph reads and writes at one bucket. All bindings share their memory."""

    inputs: Arrays
    outputs: Arrays


class Parity(NamedTuple):
    precision: Precision
    error: float


class Runner(ABC):
    """What the GPU back ends differ in."""

    name: str

    def precisions(self, graph: str) -> Sequence[Precision]:
        """The first that agrees with ONNX Runtime is used."""
        return ("fp16", "fp32")

    @abstractmethod
    def prepare(
        self, graph: str, bindings: Sequence[Binding], precision: Precision
    ) -> list[Enqueue]:
        """For each binding, a call that puts one run of the graph on the device's stream."""

    def profile(
        self, graph: str, precision: Precision, binding: Binding, enqueue: Enqueue
    ) -> list[Layer]:
        """The layers of a run that `prepare` gave."""
        raise BackendError(f"the {self.name} back end has no profiler")

    def accept(self, graph: str) -> None:  # noqa: B027
        """What was prepared last has passed its check."""

    def close(self) -> None:  # noqa: B027
        """Drop what lies on the device."""


def _inside(rows: int, sides: Sequence[int], canvas: Canvas) -> np.ndarray:
    cells = np.zeros((rows, 1, canvas[0] // CELL_PX, canvas[1] // CELL_PX), np.float32)
    cells[:, :, : sides[0] // CELL_PX, : sides[1] // CELL_PX] = 1
    return cells


def _extent(probe: Probe, rows: int) -> int:
    tensors = (*probe.inputs.values(), *probe.outputs.values())
    return sum(padded(tensor[0].nbytes * rows) for tensor in tensors)


def _bind(probe: Probe, rows: int, arena: DeviceArray) -> Binding:
    binding, address = Binding({}, {}), arena.address
    for arrays, tensors in zip(binding, probe, strict=True):
        for name, tensor in tensors.items():
            shape, nbytes = (rows, *tensor.shape[1:]), rows * tensor[0].nbytes
            arrays[name] = DeviceArray(arena.block, address, shape, FLOAT32, nbytes)
            address += padded(nbytes)
    return binding


class Networks:
    def __init__(self, bundle: Bundle, device: Device, runner: Runner) -> None:
        self._device, self._runner = device, runner
        self._graphs = bundle.manifest.graphs
        self._plans: dict[tuple[str, Canvas], dict[int, tuple[Binding, Enqueue]]] = {}
        self._marks = device.upload(np.zeros(max(buckets.BATCHES), np.int64))
        self._stamp = 0
        reference, cases = Reference(bundle), {}
        for graph in in_order(bundle):
            wanted = buckets.buckets_of(self._graphs[graph], bundle.manifest.profile)
            canvases = dict.fromkeys(bucket.canvas for bucket in wanted)
            by_canvas = {canvas: reference.probe(graph, canvas) for canvas in canvases}
            for canvas in filter(None, canvases):
                by_canvas[canvas].inputs[INSIDE] = _inside(ROWS, canvas, canvas)
            cases[graph] = {bucket: by_canvas[bucket.canvas] for bucket in wanted}
        size = max(_extent(probe, b.rows) for case in cases.values() for b, probe in case.items())
        arena = device.empty((size,), UINT8)
        self.parity = {
            graph: self._prepare(graph, case, arena, reference) for graph, case in cases.items()
        }

    def _prepare(
        self, graph: str, case: Mapping[Bucket, Probe], arena: DeviceArray, reference: Reference
    ) -> Parity:
        bindings = [_bind(probe, bucket.rows, arena) for bucket, probe in case.items()]
        faults: list[str] = []
        for precision in self._runner.precisions(graph):
            try:
                calls = self._runner.prepare(graph, bindings, precision)
                for (rows, canvas), binding, call in zip(case, bindings, calls, strict=True):
                    self._plans.setdefault((graph, canvas), {})[rows] = binding, call
                found = worst(
                    comparison
                    for (rows, canvas), probe in case.items()
                    for comparison in reference.compare(
                        probe, partial(self._round_trip, graph, canvas), rows
                    )
                )
            except BackendError:
                raise
            except Exception as fault:  # Each library has its own, with no common base.
                self._device.synchronize()
                faults.append(f"in {precision} it fails ({fault})")
                continue
            if found.passed:
                if faults and precision == "fp32":
                    _log.warning("the %s runs in %s, because %s", graph, precision, faults[-1])
                self._runner.accept(graph)
                return Parity(precision, found.error)
            faults.append(
                f"in {precision} it differs from the CPU by {found.error:.1%} ({found.subject})"
            )
        raise BackendError(f"{self._runner.name} cannot run the {graph}: {'; '.join(faults)}")

    def _round_trip(self, graph: str, canvas: Canvas, inputs: Tensors) -> Tensors:
        uploaded = {name: self._device.upload(tensor) for name, tensor in inputs.items()}
        outputs = self._run_batch(graph, uploaded, canvas)
        return dict(zip(outputs, self._device.download(outputs.values()), strict=True))

    def run(self, graph: str, inputs: Mapping[str, DeviceArray]) -> Arrays:
        """A row with NaN or infinity in any input or output is NaN in every output."""
        if not buckets.takes_any_size(self._graphs[graph]):
            return self._run_batch(graph, inputs, ())
        ((name, image),) = inputs.items()
        sides = image.shape[2:]
        if any(side % CELL_PX for side in sides):
            raise ValueError(f"the sides {sides} are not multiples of {CELL_PX}")
        canvas = buckets.canvas_for(*sides)
        inside = self._device.upload(_inside(image.shape[0], sides, canvas))
        if canvas != sides:
            image = self._resized(image, canvas)
        maps = self._run_batch(graph, {name: image, INSIDE: inside}, canvas)
        if canvas == sides:
            return maps
        return {
            key: self._resized(level, [side * level.shape[2] // canvas[0] for side in sides])
            for key, level in maps.items()
        }

    def profile(self, graph: str, inputs: Mapping[str, DeviceArray]) -> list[Layer]:
        """Of the first bucket that these inputs are run in."""
        self.run(graph, inputs)
        rows, _, *sides = next(iter(inputs.values())).shape
        any_size = buckets.takes_any_size(self._graphs[graph])
        plans = self._plans[graph, buckets.canvas_for(*sides) if any_size else ()]
        _, _, size = next(iter(buckets.pieces(rows, list(plans))))
        return self._runner.profile(graph, self.parity[graph].precision, *plans[size])

    def _resized(self, planes: DeviceArray, sides: Sequence[int]) -> DeviceArray:
        """Cut off, or padded with zeros, to the right and below."""
        out = self._device.empty((*planes.shape[:2], *sides))
        self._device.launch(paste(planes, out))
        return out

    def _run_batch(self, graph: str, inputs: Mapping[str, DeviceArray], canvas: Canvas) -> Arrays:
        device, plans = self._device, self._plans[graph, canvas]
        single, count = plans[1][0], next(iter(inputs.values())).shape[0]
        wanted = {name: ((count, *a.shape[1:]), a.dtype) for name, a in single.inputs.items()}
        given = {name: (array.shape, array.dtype) for name, array in inputs.items()}
        if given != wanted:
            raise ValueError(f"it takes {wanted}, not {given}")
        outputs = {name: device.empty((count, *a.shape[1:])) for name, a in single.outputs.items()}
        for first, rows, size in buckets.pieces(count, list(plans)):
            (feeds, results), enqueue = plans[size]
            self._stamp += 1
            marks = self._marks.address, self._stamp
            # An optimiser may fold a graph's own test for NaN away, so the copies look instead.
            spans = [
                (inputs[n].row_address(first), a.address, a.row_words) for n, a in feeds.items()
            ]
            device.launch(copy_rows(spans, size, rows, Guard.MARK, *marks))
            enqueue()
            spans = [(a.address, 0, a.row_words) for a in results.values()]
            device.launch(copy_rows(spans, rows, rows, Guard.MARK, *marks))
            spans = [
                (a.address, outputs[n].row_address(first), a.row_words) for n, a in results.items()
            ]
            device.launch(copy_rows(spans, rows, rows, Guard.POISON, *marks))
        return outputs
