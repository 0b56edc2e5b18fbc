"""How people's embeddings are spread: what refinement aims by, and what pseudonyms turn in."""

import torch
from torch import Tensor
from torch.nn import functional as F

from sfumato.models.network import Network

BAND = 16  # So many neighbouring components have about the same spread, and can be mixed.


class IdentitySpace(Network):
    """The mean and the principal axes of the two encoders' unit embeddings, side by side."""

    mean: Tensor
    axes: Tensor

    def __init__(self, first: int = 128, second: int = 192, bands: int = 8) -> None:
        super().__init__(first=first, second=second, bands=bands)
        self.register_buffer("mean", torch.zeros(first + second))
        self.register_buffer("axes", torch.eye(first + second, bands * BAND))

    def apart(self, both: Tensor) -> tuple[Tensor, Tensor]:
        return both[..., : self.config["first"]], both[..., self.config["first"] :]

    def forward(self, first: Tensor, second: Tensor, turn: Tensor) -> tuple[Tensor, Tensor]:
        """Both embeddings after `turn`, which is N x bands x 16 x 16.

        What lies off the axes is dropped, since it would pass unturned. Each result is then made
        as far from the mean as a unit embedding is.
        """
        components = (
            torch.cat([F.normalize(first), F.normalize(second)], 1) - self.mean
        ) @ self.axes
        turned = (turn * components.unflatten(1, (-1, 1, BAND))).sum(3).flatten(1) @ self.axes.T
        first, second = (
            _on_sphere(mean, F.normalize(part))
            for mean, part in zip(self.apart(self.mean), self.apart(turned), strict=True)
        )
        return first, second


def _on_sphere(start: Tensor, direction: Tensor) -> Tensor:
    along = (direction * start).sum(1, keepdim=True)
    return start + direction * ((along.square() + 1 - start.square().sum()).sqrt() - along)
