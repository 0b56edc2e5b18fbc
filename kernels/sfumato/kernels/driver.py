"""Launches kernels through the CUDA driver itself, on a stream of pycuda's or of torch's."""

import ctypes
from ctypes import byref, c_char_p, c_int, c_void_p

from sfumato.kernels.compiler import cubin
from sfumato.kernels.launch import KernelError, Launch

LIBRARY = "libcuda.so.1"


def has_driver() -> bool:
    """Whether an NVIDIA driver is installed. This does not start it."""
    try:
        ctypes.CDLL(LIBRARY)
    except OSError:
        return False
    return True


class Launcher:
    """Works in a device's primary context, which is the one that torch and TensorRT use."""

    def __init__(self, index: int, capability: tuple[int, int]) -> None:
        self._library, self._capability = ctypes.CDLL(LIBRARY), capability
        self._modules: dict[str, c_void_p] = {}
        self._functions: dict[str, c_void_p] = {}
        device, self._context = c_int(), c_void_p()
        self._call("cuInit", 0)
        self._call("cuDeviceGet", byref(device), index)
        self._call("cuDevicePrimaryCtxRetain", byref(self._context), device)

    def _call(self, name: str, *arguments: object) -> None:
        if status := getattr(self._library, name)(*arguments):
            text = c_char_p()
            self._library.cuGetErrorName(status, byref(text))
            raise KernelError(f"{name} failed with {text.value.decode() if text.value else status}")

    def _function(self, source: str, kernel: str) -> c_void_p:
        if source not in self._modules:
            module = c_void_p()
            self._call("cuModuleLoadData", byref(module), cubin(source, self._capability))
            self._modules[source] = module
        if kernel not in self._functions:
            function = c_void_p()
            self._call(
                "cuModuleGetFunction", byref(function), self._modules[source], kernel.encode()
            )
            self._functions[kernel] = function
        return self._functions[kernel]

    def launch(self, launch: Launch, stream: int) -> None:
        # A thread in which torch has only handed out cached memory has no context yet.
        self._call("cuCtxPushCurrent_v2", self._context)
        try:
            function = self._function(launch.source, launch.kernel)
            shape, parameters = (*launch.grid, *launch.block), (c_char_p * 1)(launch.arguments)
            self._call("cuLaunchKernel", function, *shape, 0, c_void_p(stream), parameters, None)
        finally:
            self._call("cuCtxPopCurrent_v2", byref(c_void_p()))
