"""Adaptive attentional denormalisation: instance norm, two modulations and a mask."""

import torch
from torch import Tensor
from torch.nn import functional as F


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
    x = F.instance_norm(x)
    by_attributes = x * (1 + attribute_gain) + attribute_shift
    by_identity = x * (1 + identity_gain) + identity_shift
    mask = torch.sigmoid(F.conv2d(x, mask_weight, mask_bias))
    return by_attributes + mask * (by_identity - by_attributes)
