"""Tells from a look's style whether it is a child, whose head would not suit most bodies."""

import torch
from torch import Tensor, nn

from sfumato.models.generator import LATENT_SIZE
from sfumato.models.network import Network


class Youth(Network):
    """`score` is above 0 for a child."""

    def __init__(self) -> None:
        super().__init__()
        self.score = nn.Linear(LATENT_SIZE, 1)

    def forward(self, styles: Tensor) -> Tensor:
        """Of N x K x 512 styles, the first in each row that is no child, or else the last."""
        young = (self.score(styles) > 0).to(styles.dtype)
        chosen = styles[:, -1]
        for index in reversed(range(styles.shape[1] - 1)):
            chosen = young[:, index] * chosen + (1 - young[:, index]) * styles[:, index]
        return chosen


def understudies(look: Tensor) -> Tensor:
    """N x 4 x 512: the noise itself, and three unrelated ones that follow from it."""
    shifted = [torch.cat([look[:, by:], look[:, :by]], 1) for by in (1, 2, 3)]
    return torch.stack([look, *shifted], 1)
