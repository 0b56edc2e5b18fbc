"""Runs a bundle's graphs on a device, at shapes that were all prepared and checked beforehand."""

import logging
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Literal, NamedTuple

import numpy as np

from sfumato.kernels.rows import Guard, copy_rows, paste
from sfumato.runtime.backends.host import Tensors
from sfumato.runtime.bundle import Bundle
from sfumato.runtime.errors import BackendError
from sfumato.runtime.gpu import buckets
from sfumato.runtime.gpu.buckets import CELL_PX, INSIDE, Bucket, Canvas
from sfumato.runtime.gpu.device import FLOAT32, UINT8, Device, DeviceArray, padded
from sfumato.runtime.gpu.features import FEATURES, graphs_for, needing
from sfumato.runtime.layers import Layer
from sfumato.runtime.parity import ROWS, Probe, Reference, in_order, worst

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


class _Plan(NamedTuple):
    binding: Binding
    enqueue: Enqueue
    parity: Parity


class _UnfitError(Exception):
    """A graph fails, or is wrong, in every precision."""


class Runner(ABC):
    """What the GPU back ends differ in."""

    name: str

    def __init__(self, bundle: Bundle) -> None:
        self._bundle = bundle

    def buckets(self, graph: str) -> Sequence[Bucket]:
        """Those to prepare. An optional graph with none is left out."""
        manifest = self._bundle.manifest
        return buckets.buckets_of(manifest.graphs[graph], manifest.profile)

    def precisions(self, graph: str, bucket: Bucket) -> Sequence[Precision]:
        """The first that agrees with ONNX Runtime is used."""
        return ("fp16", "fp32")

    @abstractmethod
    def prepare(
        self, graph: str, bucket: Bucket, binding: Binding, precision: Precision
    ) -> Enqueue:
        """A call that puts one run of the graph on the device's stream."""

    def profile(
        self, graph: str, precision: Precision, binding: Binding, enqueue: Enqueue
    ) -> list[Layer]:
        """The layers of a run that `prepare` gave."""
        raise BackendError(f"the {self.name} back end has no profiler")

    def accept(self) -> None:  # noqa: B027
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


def _probes(reference: Reference, graph: str, wanted: Sequence[Bucket]) -> dict[Bucket, Probe]:
    canvases = dict.fromkeys(bucket.canvas for bucket in wanted)
    by_canvas = {canvas: reference.probe(graph, canvas) for canvas in canvases}
    for canvas in filter(None, canvases):
        by_canvas[canvas].inputs[INSIDE] = _inside(ROWS, canvas, canvas)
    return {bucket: by_canvas[bucket.canvas] for bucket in wanted}


class Networks:
    """
    Attributes:
        parity: Of each graph that runs, at its worst bucket.
        disabled: Why each feature that the bundle has is not offered.
    """

    def __init__(self, bundle: Bundle, device: Device, runner: Runner) -> None:
        self._device, self._runner = device, runner
        self._graphs = bundle.manifest.graphs
        self._plans: dict[str, dict[Canvas, dict[int, _Plan]]] = {}
        self._marks = device.upload(np.zeros(max(buckets.BATCHES), np.int64))
        self._stamp = 0
        self.disabled: dict[str, str] = {}
        self._prepare_all(Reference(bundle), {g: runner.buckets(g) for g in in_order(bundle)})
        self.parity: dict[str, Parity] = {}
        for graph in self._offered():
            found = [p.parity for plans in self._plans[graph].values() for p in plans.values()]
            self.parity[graph] = Parity(*map(max, zip(*found, strict=True)))

    def _offered(self) -> list[str]:
        return graphs_for(FEATURES.keys() - self.disabled, self._graphs)

    def _disable(self, graph: str, cause: str) -> None:
        for feature in sorted(needing([graph]) - self.disabled.keys()):
            self.disabled[feature] = cause

    def _prepare_all(self, reference: Reference, wanted: Mapping[str, Sequence[Bucket]]) -> None:
        for graph in (graph for graph in wanted if not wanted[graph]):
            self._disable(graph, f"nothing was built for the {graph}")
        cases = {
            (graph, bucket): probe
            for graph in wanted
            for bucket, probe in _probes(reference, graph, wanted[graph]).items()
        }
        size = max((_extent(probe, case[1].rows) for case, probe in cases.items()), default=0)
        arena = self._device.empty((size,), UINT8)
        # What serving needs comes first, so that a build is of use even if it is interrupted.
        for graph, bucket in sorted(
            cases,
            key=lambda c: (c[1] != buckets.least_bucket(self._graphs[c[0]]), bool(needing(c[:1]))),
        ):
            if graph not in self._offered():
                continue
            try:
                self._prepare(graph, bucket, cases[graph, bucket], arena, reference)
            except _UnfitError as unfit:
                cause = f"{self._runner.name} cannot run the {graph} at {bucket}: {unfit}"
                if not needing([graph]):
                    raise BackendError(cause) from None
                self._disable(graph, cause)

    def _prepare(
        self, graph: str, bucket: Bucket, probe: Probe, arena: DeviceArray, reference: Reference
    ) -> None:
        binding, faults = _bind(probe, bucket.rows, arena), list[str]()
        plans = self._plans.setdefault(graph, {}).setdefault(bucket.canvas, {})
        for precision in self._runner.precisions(graph, bucket):
            try:
                enqueue = self._runner.prepare(graph, bucket, binding, precision)
                plans[bucket.rows] = plan = _Plan(binding, enqueue, Parity(precision, np.inf))
                run = partial(self._round_trip, graph, bucket.canvas)
                found = worst(reference.compare(probe, run, bucket.rows))
            except BackendError:
                raise
            except Exception as fault:  # Each library has its own, with no common base.
                self._device.synchronize()
                faults.append(f"in {precision} it fails ({fault})")
                continue
            if found.passed:
                if faults and precision == "fp32":
                    _log.warning("the %s runs in fp32 at %s, because %s", graph, bucket, faults[-1])
                plans[bucket.rows] = plan._replace(parity=Parity(precision, found.error))
                self._runner.accept()
                return
            faults.append(f"in {precision} {found.complaint}")
        raise _UnfitError("; ".join(faults))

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
        canvas = buckets.canvas_for(sides[0], sides[1], self._plans[graph])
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
        by_canvas = self._plans[graph]
        plans = by_canvas.get(()) or by_canvas[buckets.canvas_for(sides[0], sides[1], by_canvas)]
        _, _, size = next(iter(buckets.pieces(rows, list(plans))))
        binding, enqueue, (precision, _) = plans[size]
        return self._runner.profile(graph, precision, binding, enqueue)

    def _resized(self, planes: DeviceArray, sides: Sequence[int]) -> DeviceArray:
        """Cut off, or padded with zeros, to the right and below."""
        out = self._device.empty((*planes.shape[:2], *sides))
        self._device.launch(paste(planes, out))
        return out

    def _run_batch(self, graph: str, inputs: Mapping[str, DeviceArray], canvas: Canvas) -> Arrays:
        device, plans = self._device, self._plans[graph][canvas]
        single, count = plans[min(plans)].binding, next(iter(inputs.values())).shape[0]
        wanted = {name: ((count, *a.shape[1:]), a.dtype) for name, a in single.inputs.items()}
        given = {name: (array.shape, array.dtype) for name, array in inputs.items()}
        if given != wanted:
            raise ValueError(f"it takes {wanted}, not {given}")
        outputs = {name: device.empty((count, *a.shape[1:])) for name, a in single.outputs.items()}
        for first, rows, size in buckets.pieces(count, list(plans)):
            (feeds, results), enqueue, _ = plans[size]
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
