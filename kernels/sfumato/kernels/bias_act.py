"""StyleGAN2's bias, leaky ReLU and gain."""

import math

from torch import Tensor
from torch.nn import functional as F


def bias_act(x: Tensor, bias: Tensor, slope: float = 0.2, gain: float = math.sqrt(2)) -> Tensor:
    """`x` is N x C or N x C x H x W, and `bias` has C values."""
    return F.leaky_relu(x + bias.reshape(-1, *[1] * (x.ndim - 2)), slope) * gain
