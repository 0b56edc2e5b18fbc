"""Parts a new head's lips and shuts its eyes. A smooth warp could do neither."""

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from sfumato.models.composing.maps import ramp, sample

_WIDER = 0.2  # A gap is wider than the mesh marks it, by this share.
_THROAT_RGB, _TEETH_RGB = (0.25, 0.12, 0.14), (0.85, 0.8, 0.73)  # The first is times the skin.
# In 32nds of the patch: the columns of the features, and the rows that part eyes from mouth.
_LEFT, _RIGHT, _BROW, _NOSE, _CHIN = 9, 23, 14, 21, 30


class Expression(nn.Module):
    """Samples a texture at N x 2 x S x S `places`, with a `change` to its expression."""

    colours: Tensor

    def __init__(self) -> None:
        super().__init__()
        colours = torch.tensor([_THROAT_RGB, _TEETH_RGB])[..., None, None]
        self.register_buffer("colours", colours, persistent=False)

    def forward(
        self, texture: Tensor, places: Tensor, marks: Tensor, skin: Tensor, change: Tensor
    ) -> Tensor:
        side = places.shape[-1]
        left, right, brow, nose, chin = (
            side * n // 32 for n in (_LEFT, _RIGHT, _BROW, _NOSE, _CHIN)
        )
        mouth, *eyes = marks.split(4, 1)
        gap, _, _, blink, _ = change[..., None, None].split(1, 1)
        x, y = places[..., nose:chin, left:right].split(1, 1)
        lips, hollow, below, arch = _slit(x, y, mouth, F.relu(_opening(mouth) + gap), 0.2)
        x, y = places[..., brow:nose, left:right].split(1, 1)
        one, other = (
            _slit(x, -y, _upside_down(eye), _opening(eye) * (1 - blink), 0.06)[0] for eye in eyes
        )
        steps = torch.cat([-one - other, lips], 2)
        pixels = sample(
            texture, places + F.pad(steps, (left, side - right, brow, side - chin, 1, 0))
        )
        # An open mouth: a row of teeth, and the dark behind them.
        throat = skin[..., None, None] * self.colours[0]
        teeth = ramp(below - 0.03 * arch, 0.004, -0.004) * ramp(arch, 0.2, 0.9)
        inside = 2 * (throat + teeth * (self.colours[1] - throat)) - 1
        painted = hollow * (inside - pixels[..., nose:chin, left:right])
        return pixels + F.pad(painted, (left, side - right, nose, side - chin))


def _opening(marks: Tensor) -> Tensor:
    return (marks[:, 3:, 1:] - marks[:, 2:3, 1:])[..., None]


def _upside_down(marks: Tensor) -> Tensor:
    x, y = torch.cat([marks[:, :2], marks[:, 3:], marks[:, 2:3]], 1).split(1, 2)
    return torch.cat([x, -y], 2)


def _slit(x: Tensor, y: Tensor, marks: Tensor, wanted: Tensor, reach: float) -> tuple[Tensor, ...]:
    """Opens or shuts a mouth, or an eye upside down: the lower edge slides, and the upper stays.

    `marks` are N x 4 x 2: the corners, and the middles of both edges. The skin within `reach` below
    goes along. Gives the step down to each place's source; how far the place is a new hollow; its
    depth under the upper edge; and the slit's arch there, from 0 at the corners to 1.
    """
    left, right, top, bottom = (mark[..., None, None].split(1, 1) for mark in marks.unbind(1))
    half = ((right[0] - left[0]) / 2).clamp(min=0.01)
    place = (x - (left[0] + right[0]) / 2) / half
    arch, middle = (1 - place.square()).clamp(min=0), (left[1] + right[1]) / 2
    own = (bottom[1] - top[1]).clamp(min=0)
    edge = top[1] - middle - own * _WIDER / 2
    below = y - middle - place * ((right[1] - left[1]) / 2) - arch * edge
    width = arch.sqrt() * (0.5 + 0.5 * arch)
    own_gap, gap = (width * (one + _WIDER * torch.minimum(one, own)) for one in (own, wanted))
    under = (below > gap).to(below.dtype)
    slid = (own_gap - gap) * ramp(below - gap, reach, reach / 4)
    held = (0.6 * own_gap - below).clamp(max=0) * (gap > own_gap)
    hollow = ramp(held, 0, -0.006) * ramp(gap - below, 0, 0.006) * ramp(gap - own_gap, 0.002, 0.012)
    return held + under * (slid - held), hollow, below, arch
