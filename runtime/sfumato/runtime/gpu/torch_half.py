"""Mixed precision for torch modules: feature maps in channels-last fp16, statistics in fp32.

Autocast would put dense layers, and with them styles and demodulation, into fp16 too.
"""

import math
from collections.abc import Callable, Sequence
from itertools import pairwise
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.utils import fuse_conv_bn_eval
from torch.overrides import TorchFunctionMode

from sfumato.kernels.tensors import channels_last

_CONVOLUTIONS = {"conv2d", "conv_transpose2d"}
_ARITHMETIC = {"add", "sub", "mul", "__add__", "__sub__", "__mul__", "__radd__", "__rmul__"}
_WIDE = {
    *("linear", "matmul", "__matmul__", "einsum", "grid_sample", "softmax", "lerp"),
    *("square", "pow", "__pow__", "sum", "mean", "var", "std", "norm", "normalize"),
    *("instance_norm", "group_norm", "layer_norm"),
}


def narrow_weights(module: nn.Module) -> None:
    """Folds batch norms into convolutions and stores those as they will run, in place."""
    for chain in [part for part in module.modules() if isinstance(part, nn.Sequential)]:
        for index, (conv, norm) in enumerate(pairwise(list(chain))):
            if isinstance(conv, nn.Conv2d) and isinstance(norm, nn.BatchNorm2d):
                chain[index], chain[index + 1] = fuse_conv_bn_eval(conv, norm), nn.Identity()
    for part in module.modules():
        if isinstance(part, nn.Conv2d | nn.ConvTranspose2d):
            part.half().weight.data = channels_last(part.weight.data)


def _as(value: Any, dtype: torch.dtype) -> Any:
    return value.to(dtype) if isinstance(value, Tensor) and value.is_floating_point() else value


def _beside(value: Any, other: Any) -> Any:
    """A gain, a bias or a noise plane takes the precision of the map that it is spread over."""
    if (
        isinstance(value, Tensor)
        and isinstance(other, Tensor)
        and other.dtype == torch.float16
        and math.prod(value.shape[-3:]) < math.prod(other.shape[-3:])
    ):
        return _as(value, torch.float16)
    return value


class HalfMaps(TorchFunctionMode):
    """Costs time only while a CUDA graph is captured."""

    def __torch_function__(
        self, func: Callable[..., Any], types: Any, args: Sequence[Any] = (), kwargs: Any = None
    ) -> Any:
        name = getattr(func, "__name__", "")
        if name in _CONVOLUTIONS:
            args = [_as(value, torch.float16) for value in args]
            args[:2] = map(channels_last, args[:2])
        elif name in _ARITHMETIC and len(args) == 2:
            args = _beside(args[0], args[1]), _beside(args[1], args[0])
        elif name == "prelu":
            args = args[0], args[1].to(args[0].dtype)
        elif name in _WIDE:
            args = [_as(value, torch.float32) for value in args]
        return func(*args, **(kwargs or {}))
