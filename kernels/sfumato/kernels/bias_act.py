"""StyleGAN2's bias, leaky ReLU and gain."""

import math

import torch
from torch import Tensor
from torch.nn import functional as F

from sfumato.kernels import tensors
from sfumato.kernels.launch import THREADS, Launch, blocks_for, pack


def bias_act(x: Tensor, bias: Tensor, slope: float = 0.2, gain: float = math.sqrt(2)) -> Tensor:
    """`x` is N x C or N x C x H x W, and `bias` has C values."""
    if tensors.wants_kernel(x, bias):
        return _fused(x, bias, slope, gain)
    return F.leaky_relu(x + bias.reshape(-1, *[1] * (x.ndim - 2)), slope) * gain


def _fused(x: Tensor, bias: Tensor, slope: float, gain: float) -> Tensor:
    channels = x.shape[1]
    if x.ndim == 4 and x.is_contiguous(memory_format=torch.channels_last):
        run = 1
    else:
        x, run = x.contiguous(), math.prod(x.shape[2:])
    bias, out = tensors.floats(bias, x, channels), torch.empty_like(x)
    addresses = (tensor.data_ptr() for tensor in (x, bias, out))
    arguments = pack("3Pq2i2f", *addresses, x.numel(), channels, run, slope, gain)
    kernel = f"bias_act_{tensors.TYPE_NAMES[x.dtype]}"
    grid = (blocks_for(x.nbytes, 16 * THREADS), 1, 1)
    tensors.enqueue(Launch("bias_act", kernel, grid, (THREADS, 1, 1), arguments), x.device)
    return out
