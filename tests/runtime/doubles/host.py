"""A device made of host memory, and a runner for it, for tests that need no driver."""

import ctypes
import zlib
from collections import Counter
from contextlib import nullcontext
from dataclasses import replace
from functools import lru_cache, partial

import numpy as np

from sfumato.pipeline import Engine
from sfumato.runtime.backends.gpu import GpuBackend
from sfumato.runtime.gpu.device import Device
from sfumato.runtime.gpu.mixed import load_graph
from sfumato.runtime.gpu.networks import Runner
from sfumato.runtime.sessions import open_session
from tests.kernels.host import run_on_host


def _memory(address, nbytes):
    return np.frombuffer((ctypes.c_char * nbytes).from_address(address), np.uint8)


class HostDevice(Device):
    name, capability = "host", (0, 0)

    def __init__(self):
        super().__init__()
        self.counts = Counter()

    def launch(self, launches):
        for launch in launches:
            self.counts["launches"] += 1
            self.work(run_on_host, launch)

    def work(self, function, *arguments):
        """What a GPU would do by itself."""
        function(*arguments)

    def synchronize(self):
        self.counts["synchronisations"] += 1

    def used_bytes(self):
        return 0

    def _current(self):
        return nullcontext()

    def _allocate(self, nbytes):
        owner = np.full(nbytes + 256, 0xFF, np.uint8)
        return owner, owner.ctypes.data + -owner.ctypes.data % 256

    def _pin(self, nbytes):
        return np.empty(nbytes, np.uint8)

    def _send(self, staged, target, offset):
        self.counts["bytes up"] += staged.size
        self.work(ctypes.memmove, target.address + offset, staged.ctypes.data, staged.size)

    def _receive(self, staged, source, offset):
        self.counts["downloads"] += 1
        self.counts["bytes down"] += staged.size
        staged[:] = _memory(source.address + offset, staged.size)

    def _release(self):
        pass


def _floats(array):
    return _memory(array.address, array.nbytes).view(np.float32).reshape(array.shape)


def _compute(session, binding):
    """Equal rows, as padding and probes have them, are computed once."""
    inputs = {name: _floats(array) for name, array in binding.inputs.items()}
    known = {}
    for row in range(len(next(iter(inputs.values())))):
        single = {name: tensor[row : row + 1] for name, tensor in inputs.items()}
        key = tuple(map(zlib.crc32, single.values()))
        if key not in known:
            known[key] = session.run([*binding.outputs], single)
        for array, result in zip(binding.outputs.values(), known[key], strict=True):
            _floats(array)[row] = result[0]


class HostRunner(Runner):
    """The graphs that a GPU would be given, run by ONNX Runtime."""

    name = "host"

    def __init__(self, bundle, device):
        super().__init__(bundle)
        self._device = device
        self._session = lru_cache(1)(self._open)

    def _open(self, graph, precision):
        return open_session(load_graph(self._bundle, graph, precision).SerializeToString(), 1)

    def prepare(self, graph, bucket, binding, precision):
        return partial(self._run, self._session(graph, precision), binding)

    def _run(self, session, binding):
        self._device.counts["networks"] += 1
        self._device.work(_compute, session, binding)


def open_host(bundle, device=None):
    device = device or HostDevice()
    return GpuBackend(bundle, device, HostRunner(bundle, device))


def identity_engine(device):
    """An engine on `device`, without the graphs that only gender and lower strengths need."""
    engine = Engine(backend="cpu")
    manifest = engine.bundle.manifest
    graphs = {k: v for k, v in manifest.graphs.items() if not k.startswith(("san", "blend"))}
    bundle = replace(engine.bundle, manifest=manifest.model_copy(update={"graphs": graphs}))
    engine.backend = open_host(bundle, device)
    return engine
