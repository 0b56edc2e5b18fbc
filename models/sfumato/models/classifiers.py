"""The auxiliary gender classifiers: one for each SAN member, used only in training."""

from itertools import pairwise

from torch import Tensor, nn
from torch.nn import functional as F

from sfumato.models.layers import conv_bn
from sfumato.models.network import Network
from sfumato.models.san import MEMBERS

_SIDE = 48


def _classifier(width: int) -> nn.Sequential:
    widths = [3, width, 2 * width, 3 * width, 4 * width]
    stages = (conv_bn(a, b, 3, 1 if a == 3 else 2) for a, b in pairwise(widths))
    cells = (_SIDE // 8) ** 2
    return nn.Sequential(*stages, nn.Flatten(), nn.Dropout(0.3), nn.Linear(cells * widths[-1], 1))


class Classifiers(Network):
    def __init__(self, members: int = MEMBERS, width: int = 16) -> None:
        super().__init__(members=members, width=width)
        self.members = nn.ModuleList(_classifier(width) for _ in range(members))

    def forward(self, face: Tensor, member: int) -> Tensor:
        """Square RGB faces of any size in [-1, 1], to N logits of being male."""
        small = F.interpolate(face, _SIDE, mode="bilinear", antialias=True)
        return self.members[member](small)[:, 0]
