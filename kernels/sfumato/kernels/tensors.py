"""Decides between a kernel and its reference, and launches on torch tensors."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache

import torch
from torch import Tensor

from sfumato.kernels.driver import Launcher
from sfumato.kernels.launch import Launch

TYPE_NAMES = {torch.float32: "float32", torch.float16: "float16"}
_thread = threading.local()


@contextmanager
def references_only() -> Iterator[None]:
    """Plain torch on a GPU too, in this thread."""
    before, _thread.plain = getattr(_thread, "plain", False), True
    try:
        yield
    finally:
        _thread.plain = before


def wants_kernel(x: Tensor, *others: Tensor) -> bool:
    """Kernels have no gradients, and neither export nor torch.compile can see inside them."""
    if not x.is_cuda or torch.compiler.is_compiling() or torch.jit.is_tracing():
        return False
    if torch.is_grad_enabled() and any(tensor.requires_grad for tensor in (x, *others)):
        return False
    return x.dtype in TYPE_NAMES and x.numel() > 0 and not getattr(_thread, "plain", False)


def floats(tensor: Tensor, like: Tensor, *shape: int) -> Tensor:
    """Dense float32 on the device of `like`. Fails unless it has as many values as `shape`."""
    return tensor.to(like.device, torch.float32).reshape(shape).contiguous()


def channels_last(x: Tensor) -> Tensor:
    return x.contiguous(memory_format=torch.channels_last)


@cache
def _launcher(index: int) -> Launcher:
    return Launcher(index, torch.cuda.get_device_capability(index))


def enqueue(launch: Launch, device: torch.device) -> None:
    """On torch's current stream, so that it keeps its order and a CUDA graph captures it."""
    _launcher(device.index).launch(launch, torch.cuda.current_stream(device).cuda_stream)
