"""Adaptive attentional denormalisation: instance norm, two modulations and a mask."""

import torch
from torch import Tensor
from torch.nn import functional as F

from sfumato.kernels import tensors
from sfumato.kernels.launch import TILE, Launch, blocks_for, pack

_MOST_CHANNELS, _PIXELS_PER_BLOCK = 2048, 64  # As in aad.cu.


def aad(
    x: Tensor,
    attribute_gain: Tensor,
    attribute_shift: Tensor,
    identity_gain: Tensor,
    identity_shift: Tensor,
    mask_weight: Tensor,
    mask_bias: Tensor,
) -> Tensor:
    """`x` and the attribute terms are N x C x H x W, and the identity terms N x C x 1 x 1.

    Gains are offsets from 1. The mask's weight and bias are those of a 1 x 1 convolution from C
    channels to one.
    """
    terms = (attribute_gain, attribute_shift, identity_gain, identity_shift, mask_weight, mask_bias)
    if tensors.wants_kernel(x, *terms):
        return _fused(x, *terms)
    x = F.instance_norm(x)
    by_attributes = x * (1 + attribute_gain) + attribute_shift
    by_identity = x * (1 + identity_gain) + identity_shift
    mask = torch.sigmoid(F.conv2d(x, mask_weight, mask_bias))
    return by_attributes + mask * (by_identity - by_attributes)


def _by_pixel(term: Tensor, x: Tensor) -> Tensor:
    """Pixels x C with adjacent channels. Half of a channels-last map needs no copy."""
    flat = term.to(x).expand_as(x).permute(0, 2, 3, 1).reshape(-1, x.shape[1])
    return flat if flat.stride(1) == 1 else flat.contiguous()


def _fused(x: Tensor, *terms: Tensor) -> Tensor:
    rows, channels, height, width = x.shape
    if channels > _MOST_CHANNELS:
        raise ValueError(f"the AAD kernel takes up to {_MOST_CHANNELS} channels, not {channels}")
    x, pixels = tensors.channels_last(x), height * width
    gain, shift = (_by_pixel(term, x) for term in terms[:2])
    identity = [
        tensors.floats(term.expand(rows, channels, 1, 1), x, rows, channels) for term in terms[2:4]
    ]
    mask = tensors.floats(terms[4], x, channels), tensors.floats(terms[5], x, 1)
    slices = min(blocks_for(pixels, 256), 32)
    sums = x.new_empty((rows, slices, channels, 2), dtype=torch.float32)
    out = torch.empty_like(x, memory_format=torch.channels_last)
    addresses = (tensor.data_ptr() for tensor in (x, gain, shift, *identity, *mask, sums, out))
    arguments = pack("9P5i", *addresses, pixels, channels, slices, gain.stride(0), shift.stride(0))
    for step, grid in (
        ("moments", (blocks_for(channels, TILE[0]), slices, rows)),
        ("modulate", (blocks_for(pixels, _PIXELS_PER_BLOCK), 1, rows)),
    ):
        kernel = f"{step}_{tensors.TYPE_NAMES[x.dtype]}"
        tensors.enqueue(Launch("aad", kernel, grid, TILE, arguments), x.device)
    return out
