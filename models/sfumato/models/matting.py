"""The masks of the paper's Algorithm 1, as tensor operations.

Masks are N x 1 x 64 x 64. Shapes are given in the pixels of the 256 px aligned crop.
"""

import torch
from torch import Tensor
from torch.nn import functional as F

MASK_SIZE = 64
HEAD_VIEW = 1.6  # How much wider than the aligned crop the real head's mask sees.


def _axis(view: float) -> Tensor:
    return 128 + ((torch.arange(MASK_SIZE) + 0.5) / MASK_SIZE - 0.5) * 256 * view


def oval(view: float, centre_y: float, radius_x: float, radius_y: float, feather: float) -> Tensor:
    """1 inside, falling to 0 over the outer `feather` share of the radius."""
    axis = _axis(view)
    radius = torch.hypot((axis[None] - 128) / radius_x, (axis[:, None] - centre_y) / radius_y)
    return ((1 - radius) / feather).clamp(0, 1)[None, None]


def rim(view: float, feather_px: float) -> Tensor:
    """1 inside, falling to 0 at the mask's own edge."""
    axis = _axis(view)
    ramp = (torch.minimum(axis - axis[0], axis[-1] - axis) / feather_px).clamp(0, 1)
    return (ramp[None] * ramp[:, None])[None, None]


def person(logits: Tensor) -> Tensor:
    return 1 - logits.softmax(1)[:, :1]


def grow(mask: Tensor, cells: int) -> Tensor:
    return F.max_pool2d(mask, 2 * cells + 1, 1, cells)


def feather(mask: Tensor) -> Tensor:
    return F.avg_pool2d(mask, 3, 1, 1)
