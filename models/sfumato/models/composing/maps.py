"""Soft shapes and sampling, on square maps."""

import torch
from torch import Tensor
from torch.nn import functional as F

from sfumato.models.parser import MASK_SIZE

HEAD_VIEW = 1.6  # How much wider than the crop the view of a real head is.
MATTE_CELLS = MASK_SIZE + 16  # A new head's maps have a margin round its crop.
MATTE_VIEW = MATTE_CELLS / MASK_SIZE
FRONT_CELLS = 128  # Of the map of what is in front of a face.


def axis(view: float = 1.0, middle: float = 0.0, cells: int = MASK_SIZE) -> Tensor:
    """The places of the cells along one side of a map."""
    return ((torch.arange(cells) + 0.5) / cells - 0.5) * view + middle


def ramp(values: Tensor, start: float, end: float) -> Tensor:
    """0 up to `start`, and 1 from `end` on. Either may be the larger."""
    return ((values - start) / (end - start)).clamp(0, 1)


def radius(x: Tensor, y: Tensor, half_width: float, half_height: float) -> Tensor:
    """The distance from the origin, where 1 is on the oval of these half axes."""
    return ((x / half_width).square() + (y / half_height).square()).sqrt()


def core(view: float) -> Tensor:
    """Where any face's eyes, nose and mouth are, whatever a network says."""
    return ramp(radius(axis(view), axis(view, -0.09)[:, None], 0.22, 0.26), 1, 0.9)


def grey(rgb: Tensor) -> Tensor:
    """Of N x 3 x anything, keeping that axis."""
    return 0.299 * rgb[:, :1] + 0.587 * rgb[:, 1:2] + 0.114 * rgb[:, 2:3]


def mean_under(colours: Tensor, weights: Tensor) -> Tensor:
    return (colours * weights).sum((2, 3), True) / (weights.sum((2, 3), True) + 1e-3)


def opacity(patch: Tensor, alpha: Tensor) -> Tensor:
    """The mean alpha, or NaN if any pixel is not finite. The host sees no more of a layer."""
    level = patch.flatten(1).mean(1)
    return alpha.flatten(1).mean(1) + (level - level)


def resized(maps: Tensor, side: int) -> Tensor:
    return maps if maps.shape[-1] == side else F.interpolate(maps, (side, side), mode="bilinear")


def sample(maps: Tensor, places: Tensor, view: float = 1.0) -> Tensor:
    """At N x 2 x h x w `places`. Beyond their edge, maps that span `view` keep its values."""
    # ONNX Runtime pads with zeros in under half the time that it takes to repeat the border.
    edge = 1 - 1 / maps.shape[-1]
    grid = (places * (2 / view)).clamp(-edge, edge).permute(0, 2, 3, 1)
    return F.grid_sample(maps, grid, align_corners=False)
