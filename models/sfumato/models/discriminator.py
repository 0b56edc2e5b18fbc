"""The multi-scale patch discriminator that DisenNet trains against."""

from collections.abc import Sequence
from itertools import pairwise

from torch import Tensor, nn
from torch.nn import functional as F

from sfumato.models.layers import conv_leaky


class MultiScaleDiscriminator(nn.Module):
    """One map of hinge scores for each scale; each scale is half the size of the one before."""

    def __init__(self, widths: Sequence[int] = (16, 32, 64, 64), scales: int = 2) -> None:
        super().__init__()
        self.scales = nn.ModuleList(
            nn.Sequential(
                *(conv_leaky(a, b, 4, 2) for a, b in pairwise([3, *widths])),
                nn.Conv2d(widths[-1], 1, 3, padding=1),
            )
            for _ in range(scales)
        )

    def forward(self, picture: Tensor) -> list[Tensor]:
        return [scale(F.avg_pool2d(picture, 2**index)) for index, scale in enumerate(self.scales)]
