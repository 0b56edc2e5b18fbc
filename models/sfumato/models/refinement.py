"""How to change DisenNet's fields so that a drawn face carries more of its identity."""

import torch
from torch import Tensor
from torch.nn import functional as F

from sfumato.models.disennet import WINDOW, DisenNet, detail, inner
from sfumato.models.encoder import IdentityEncoder
from sfumato.models.slopes import traced

CELLS = 40  # An addition to the fields is 4 x 40 x 40: the flow's x and y, gain and contrast.
_VIEW = 112
_SEED = 256.0  # Keeps the slopes clear of the smallest numbers of fp16.


def added(disennet: DisenNet, flow: Tensor, shade: Tensor, more: Tensor) -> tuple[Tensor, Tensor]:
    paint = F.interpolate(more[:, 2:], scale_factor=2, mode="bilinear") * disennet.shade_fade
    shades = [shade[:, :1] + paint[:, :1], shade[:, 1:4], shade[:, 4:] + paint[:, 1:]]
    return flow + more[:, :2] * disennet.flow_fade, torch.cat(shades, 1)


def _resampled(picture: Tensor, transform: Tensor, side: int) -> Tensor:
    """`transform` is N x 2 x 3, from the result to `picture`, with both spanning -1 to 1."""
    axis = (torch.arange(side, device=picture.device) * 2 + 1) / side - 1
    x, y, shift = transform[:, None, None].unbind(4)
    return F.grid_sample(
        picture, x * axis[:, None] + y * axis[:, None, None] + shift, align_corners=False
    )


def pixel_slope(
    encoder: IdentityEncoder, mean: Tensor, wanted: Tensor, crop: Tensor, view: Tensor
) -> Tensor:
    """Over the window: which change of pixels brings the crop's embedding nearer to `wanted`.

    `view` is N x 2 x 2 x 3: from the matcher's view to the crop, and from the window to that view.
    """
    embedding, back = traced(encoder.blocks, _resampled(crop, view[:, 0], _VIEW))
    unit = F.normalize(embedding)
    drawn, aim = F.normalize(unit - mean), F.normalize(F.normalize(wanted) - mean)
    pull = aim - (aim * drawn).sum(1, keepdim=True) * drawn
    pull = pull - (pull * unit).sum(1, keepdim=True) * unit
    slope = _resampled(back(_SEED * pull), view[:, 1], WINDOW)
    return slope * torch.rsqrt(slope.square().mean((1, 2, 3), keepdim=True) + 1e-12)


def field_slope(disennet: DisenNet, crop: Tensor, slope: Tensor) -> Tensor:
    """From a slope over the window's pixels to one over an addition to the fields."""
    face = inner(crop)
    across = (inner(crop[..., 1:]) - inner(F.pad(crop, (1, 0)))) / 2
    down = (inner(crop[:, :, 1:]) - inner(F.pad(crop, (0, 0, 1, 0)))) / 2
    effects = across, down, (face + 1) * disennet.tint, detail(face)
    slopes = torch.cat([(slope * effect).sum(1, keepdim=True) for effect in effects], 1)
    return F.avg_pool2d(slopes, WINDOW // CELLS)
