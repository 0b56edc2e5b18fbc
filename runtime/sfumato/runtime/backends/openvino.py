"""OpenVINO on the CPU, in bfloat16 where the processor has it.

A graph is compiled for one row, since fixed shapes run up to twice as fast. It is used, and cached,
only after it has agreed with ONNX Runtime.
"""

import logging
import sys
import threading
from collections.abc import Mapping
from contextlib import suppress
from functools import cached_property, partial
from itertools import product
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from sfumato.kernels.cache import cache_path, store
from sfumato.runtime.backends.host import HostBackend, Tensors
from sfumato.runtime.bundle import Bundle
from sfumato.runtime.digests import graph_digests
from sfumato.runtime.errors import BackendError, ModelError
from sfumato.runtime.layers import RUNS, Layer, typical
from sfumato.runtime.parity import ROWS, Probe, Reference, in_order, worst
from sfumato.runtime.sessions import default_threads

# Importing OpenVINO's converter sends a usage event. Its package goes on without one.
_CONVERTER = "openvino.tools.ovc"
sys.modules.setdefault(_CONVERTER, None)  # type: ignore[arg-type]
try:
    import openvino
finally:
    if sys.modules[_CONVERTER] is None:
        del sys.modules[_CONVERTER]

_RECIPE = 1  # Counts the changes to how a graph is compiled and checked.
_log = logging.getLogger(__name__)


class Plan(NamedTuple):
    precision: str  # "bf16" or "f32".
    threads: int

    @property
    def settings(self) -> dict[str, object]:
        return {
            "INFERENCE_PRECISION_HINT": self.precision,
            "INFERENCE_NUM_THREADS": self.threads,
            "NUM_STREAMS": 1,
            "ENABLE_CPU_PINNING": False,
            # The detector's code for one size of picture takes 3 MB. This keeps some twenty.
            "CPU_RUNTIME_CACHE_CAPACITY": 600,
        }


def precisions(core: Any) -> list[str]:
    """Those of this processor, fastest first."""
    abilities = core.get_property("CPU", "OPTIMIZATION_CAPABILITIES")
    return ["bf16", "f32"] if "BF16" in abilities else ["f32"]


class _Compiled(NamedTuple):
    plan: Plan
    request: Any
    lock: threading.Lock  # A request serves one thread at a time.


def _finite(tensors: Tensors) -> bool:
    return all(np.isfinite(tensor).all() for tensor in tensors.values())


def _infer(compiled: _Compiled, row: Tensors) -> Tensors:
    """NaN or infinity anywhere gives NaN everywhere: a graph's own test may be optimised away."""
    with compiled.lock:
        found = compiled.request.infer(row, share_inputs=True)
    outputs = {port.any_name: tensor for port, tensor in found.items()}
    if _finite(row) and _finite(outputs):
        return outputs
    return {name: np.full_like(tensor, np.nan) for name, tensor in outputs.items()}


class OpenVinoBackend(HostBackend):
    """Unless it is `lazy`, it starts by compiling what the cache lacks."""

    name = "openvino"
    shares_threads = compiles_each_size = True

    def __init__(self, bundle: Bundle, threads: int | None = None, lazy: bool = False) -> None:
        super().__init__(bundle)
        self._core = openvino.Core()
        # A graph keeps its count of threads, since another could sum in another order. On several,
        # OpenVINO 2026.5 gets some transposed convolutions wrong, so one alone is tried next.
        counts = dict.fromkeys((threads or default_threads(), 1))
        self._plans = [Plan(*pair) for pair in product(precisions(self._core), counts)]
        processor = self._core.get_property("CPU", "FULL_DEVICE_NAME")
        self._key = _RECIPE, openvino.__version__, processor, self._plans
        self._digests = graph_digests(bundle)
        self._compiled: dict[str, _Compiled] = {}
        self._preparing = threading.Lock()
        for graph in () if lazy else in_order(bundle):
            if not self._cached(graph):
                self._ready(graph)
        vars(self).pop("_probes", None)

    def plan(self, graph: str) -> Plan:
        return self._ready(graph).plan

    def run(self, graph: str, inputs: Mapping[str, np.ndarray]) -> Tensors:
        compiled = self._ready(graph)
        try:
            return self._row_by_row(partial(_infer, compiled), inputs)
        except RuntimeError as error:
            raise ModelError(f"the {graph} failed: {error}") from error

    def profile(self, graph: str, inputs: Mapping[str, np.ndarray]) -> list[Layer]:
        settings = self.plan(graph).settings | {"PERF_COUNT": True}
        request = self._core.compile_model(
            self._read(graph), "CPU", settings
        ).create_infer_request()
        rows, layers = len(next(iter(inputs.values()))), []
        for _ in range(RUNS):
            request.infer({name: tensor[:1] for name, tensor in inputs.items()})
            layers += [
                Layer(node.node_name, node.node_type, 1000 * rows * node.real_time.total_seconds())
                for node in request.profiling_info
                if node.real_time
            ]
        return typical(layers)

    def close(self) -> None:
        super().close()
        self._compiled.clear()

    def _ready(self, graph: str) -> _Compiled:
        if graph not in self._compiled:
            with self._preparing:
                if graph not in self._compiled:
                    self._compiled[graph] = self._restore(graph) or self._build(graph)
        return self._compiled[graph]

    def _path(self, graph: str, plan: Plan) -> Path:
        name = f"{self._bundle.graph_path(graph).stem}-{plan.precision}-{plan.threads}.blob"
        return cache_path("openvino", name, self._key, self._digests[graph])

    def _cached(self, graph: str) -> list[Plan]:
        return [plan for plan in self._plans if self._path(graph, plan).is_file()]

    def _restore(self, graph: str) -> _Compiled | None:
        for plan in self._cached(graph):
            with suppress(OSError, RuntimeError):  # A damaged file is compiled again.
                return self._load(self._path(graph, plan).read_bytes(), plan)
        return None

    def _load(self, blob: bytes, plan: Plan) -> _Compiled:
        model = self._core.import_model(blob, "CPU", plan.settings)
        return _Compiled(plan, model.create_infer_request(), threading.Lock())

    def _read(self, graph: str) -> Any:
        model = self._core.read_model(self._bundle.graph_path(graph))
        inputs = self._bundle.manifest.graphs[graph].inputs
        model.reshape(
            {
                name: [1, *(size if isinstance(size, int) else -1 for size in shape[1:])]
                for name, shape in inputs.items()
            }
        )
        return model

    @cached_property
    def _probes(self) -> tuple[Reference, dict[str, Probe]]:
        """Of all graphs at once, so that a verdict does not depend on which was needed first."""
        reference = Reference(self._bundle)
        return reference, {graph: reference.probe(graph) for graph in in_order(self._bundle)}

    def _build(self, graph: str) -> _Compiled:
        (reference, probes), faults = self._probes, dict[str, str]()
        try:
            model = self._read(graph)
        except RuntimeError as error:
            raise BackendError(f"OpenVINO cannot read the {graph}: {error}") from error
        # Dense layers alone cost next to nothing, and their thresholds choose looks.
        convolves = any("Convolution" in node.get_type_name() for node in model.get_ops())
        # In bfloat16 the mesh's points would be a pixel apart, and heads would shake.
        narrows = convolves and graph != "mesh"
        for plan in (plan for plan in self._plans if narrows or plan.precision == "f32"):
            try:
                built = self._core.compile_model(model, "CPU", plan.settings)
                # Through its blob, so that this run computes just as later ones will.
                blob = built.export_model().getvalue()
                compiled = self._load(blob, plan)
                run = partial(self._row_by_row, partial(_infer, compiled))
                found = worst(reference.compare(probes[graph], run, ROWS))
            except RuntimeError as error:
                faults[plan.precision] = f"in {plan.precision} it fails ({error})"
                continue
            if found.passed:
                if plan.precision == "f32" and "bf16" in faults:
                    _log.info("the %s runs in fp32, because %s", graph, faults["bf16"])
                with suppress(OSError):  # With a read-only home, every start compiles.
                    store(self._path(graph, plan), blob)
                return compiled
            faults[plan.precision] = f"in {plan.precision} {found.complaint}"
        raise BackendError(f"openvino cannot run the {graph}: {'; '.join(faults.values())}")
