"""Where each pixel of a fitted head comes from in its crop."""

import torch
from torch import Tensor

_REACHES = 0.25, 0.1, 0.04
_FAINT = 0.05  # Where a level's weights sum to less, it fades out.


def flow(targets: Tensor, sources: Tensor, x: Tensor, y: Tensor) -> Tensor:
    """N x 2 x len(y) x len(x): a smooth step from each place to its source, from N x K x 2 pairs.

    Each level spreads what the coarser ones left, by Gaussians, which part into rows and columns.
    Every place gets one source, so the picture cannot fold or tear.
    """
    across, down = ((targets[..., n, None] - cells).square() for n, cells in enumerate((x, y)))
    apart = (targets[:, :, None] - targets[:, None]).square().sum(3)
    left, fields = sources - targets, []
    for reach in _REACHES:
        rate = -0.5 / reach**2
        weighed = torch.cat([left, torch.ones_like(left[..., :1])], 2)
        rows = weighed.transpose(1, 2)[:, :, None] * (rate * down).exp().transpose(1, 2)[:, None]
        sums = (rows.flatten(1, 2) @ (rate * across).exp()).unflatten(1, (3, -1))
        fields.append(sums[:, :2] / (sums[:, 2:] + _FAINT))
        at_targets = (rate * apart).exp() @ weighed
        left = left - at_targets[..., :2] / (at_targets[..., 2:] + _FAINT)
    return sum(fields[1:], fields[0])
