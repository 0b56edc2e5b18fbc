"""A strict stand-in for `pycuda.driver`, over host memory and the kernels' host build.

Work on its stream runs only at a synchronise, so a missing one gives wrong answers. Fresh memory
is NaN, freed blocks are reused at once, and each block has guard bytes behind it.
"""

import ctypes
import threading
from collections import defaultdict
from types import SimpleNamespace

import numpy as np

from sfumato.kernels.launch import Launch
from tests.kernels.host import run_on_host

_GUARD = 256


class Error(Exception):
    pass


def _aligned_bytes(size):
    raw = np.full(size + 256, 0xFF, np.uint8)
    start = -raw.ctypes.data % 256
    return raw[start : start + size]


class Driver:
    def __init__(self):
        self.gpu_name = "Double H1"
        self.fault = None  # Once set, as after a kernel's fault, the stream fails for good.
        self.full = False
        self.log = []
        self.pushed_by = []
        self.queue = []
        self._blocks, self._pinned = [], []

    def require_context(self):
        assert self.pushed_by == [threading.get_ident()], "no context, or two threads at once"

    def memory(self, address, nbytes):
        assert type(address) is int
        assert any(0 <= address - b.ctypes.data <= b.size - _GUARD - nbytes for b in self._blocks)
        return np.frombuffer((ctypes.c_ubyte * nbytes).from_address(address), np.uint8)

    def enqueue(self, stream_handle, name, work):
        self.require_context()
        assert stream_handle == 77, "not on the back end's stream"
        if self.fault:
            raise Error(self.fault)
        self.log.append(name)
        self.queue.append(work)

    def synchronize(self):
        self.enqueue(77, "synchronize", lambda: None)
        while self.queue:
            self.queue.pop(0)()
        assert all((block[-_GUARD:] == 0xFF).all() for block in self._blocks), "wrote past a block"

    def init(self):
        pass

    def Device(self, number):
        context = SimpleNamespace(
            push=lambda: self.pushed_by.append(threading.get_ident()),
            pop=lambda: self.pushed_by.remove(threading.get_ident()),
        )
        return SimpleNamespace(
            name=lambda: self.gpu_name,
            compute_capability=lambda: (9, 0),
            retain_primary_context=lambda: context,
        )

    def Stream(self):
        self.require_context()
        return SimpleNamespace(handle=77, synchronize=self.synchronize)

    def DeviceMemoryPool(self):
        self.require_context()
        held = defaultdict(list)

        class Allocation:
            def __init__(self, block):
                self.block = block

            def __int__(self):
                return self.block.ctypes.data

            def __del__(self):
                held[self.block.size - _GUARD].append(self.block)

        def allocate(size):
            self.require_context()
            assert type(size) is int and size > 0
            if self.full:
                raise Error("out of memory")
            if not held[size]:
                self._blocks.append(_aligned_bytes(size + _GUARD))
                held[size].append(self._blocks[-1])
            return Allocation(held[size].pop())

        return SimpleNamespace(allocate=allocate, free_held=self.require_context)

    def pagelocked_empty(self, shape, dtype):
        self.require_context()
        self._pinned.append(np.empty(shape, dtype))
        return self._pinned[-1]

    def _require_pinned(self, array):
        assert array.flags.c_contiguous and any(array.base is pinned for pinned in self._pinned)

    def memcpy_htod_async(self, dest, src, stream):
        self._require_pinned(src)
        target = self.memory(dest, src.nbytes)
        self.enqueue(stream.handle, ("upload", src.nbytes), lambda: np.copyto(target, src))

    def memcpy_dtoh_async(self, dest, src, stream):
        self._require_pinned(dest)
        source = self.memory(src, dest.nbytes)
        self.enqueue(stream.handle, ("download", dest.nbytes), lambda: np.copyto(dest, source))

    def module_from_buffer(self, buffer):
        """The buffer is the source's name: the fixture puts that in place of machine code."""
        self.require_context()
        self.log.append("load")
        return SimpleNamespace(get_function=lambda name: _Function(self, buffer.decode(), name))


class _Function:
    def __init__(self, driver, source, name):
        self._driver, self._source, self._name = driver, source, name

    def prepare(self, arg_types):
        self._layout = "".join(arg_types)
        return self

    def prepared_async_call(self, grid, block, stream, *args):
        assert [f"{len(arg)}s" for arg in args] == [self._layout]
        launch = Launch(self._source, self._name, grid, block, *args)
        self._driver.enqueue(stream.handle, self._name, lambda: run_on_host(launch))
