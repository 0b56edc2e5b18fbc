"""The Python side of the stand-in driver."""

import ctypes
import math
import traceback
from ctypes import c_char, c_int, c_longlong, c_size_t, c_void_p
from itertools import count

import numpy as np

ILLEGAL_ADDRESS = 700
_COUNTS = ("synchronisations", "launches", "modules", "allocations", "held", "memory")


class _Panel(ctypes.Structure):
    _fields_ = (
        *((name, c_longlong) for name in _COUNTS),
        *(("fault", c_int), ("devices", c_int), ("name", c_char * 32)),
    )


library = ctypes.CDLL("libcuda.so.1")
panel = _Panel.in_dll(library, "standin")
_queued, _numbers = {}, count(1)


def require_context():
    assert library.standin_depth(), "no current context"


def floats(address, shape):
    """Device memory, which must be allocated."""
    size = 4 * math.prod(shape)
    assert library.standin_allocated(c_size_t(address), c_size_t(size)), "not allocated"
    return np.frombuffer((c_char * size).from_address(address), np.float32).reshape(shape)


@ctypes.CFUNCTYPE(None, c_void_p)
def _run(number):
    try:
        _queued.pop(number)()
    except Exception:
        traceback.print_exc()
        panel.fault = ILLEGAL_ADDRESS


def enqueue(stream_handle, work):
    """Whether `work` is now on the stream."""
    _queued[number := next(_numbers)] = work
    return not library.cuLaunchHostFunc(c_void_p(stream_handle), _run, c_void_p(number))
