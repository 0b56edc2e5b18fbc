"""The SAN of Mirjalili, Raschka and Ross: grey, 224 px, and 324,248 parameters for each member."""

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from sfumato.models.layers import conv_leaky
from sfumato.models.san import MEMBERS, Ensemble, with_gender

SIDE = 224


def grey_input(crop: Tensor) -> Tensor:
    """N x 1 x 224 x 224 in [0, 1]."""
    return (F.interpolate(crop.mean(1, keepdim=True), SIDE, mode="bilinear") + 1) / 2


def as_crop(grey: Tensor, size: int) -> Tensor:
    return (2 * F.interpolate(grey, size, mode="bilinear") - 1).repeat(1, 3, 1, 1)


class Autoencoder(nn.Module):
    def __init__(self, width: int = 128) -> None:
        super().__init__()
        self.encoder = nn.Sequential(
            conv_leaky(4, 8), nn.AvgPool2d(2), conv_leaky(8, 12), nn.AvgPool2d(2)
        )
        self.decoder = nn.Sequential(
            conv_leaky(12, 2 * width),
            nn.Upsample(scale_factor=2),
            conv_leaky(2 * width, width),
            nn.Upsample(scale_factor=2),
        )
        self.combine = nn.Conv2d(width + 3, 1, 1)

    def forward(self, grey: Tensor, own: Tensor, *wanted: Tensor) -> list[Tensor]:
        """The output's logits with each `wanted` prototype. `own` is the face's own group's."""
        maps = self.decoder(self.encoder(torch.cat([grey, own], 1)))
        return [self.combine(torch.cat([maps, prototype], 1)) for prototype in wanted]


class PaperSan(Ensemble):
    """Independent members, each of which draws the face with the other gender's prototype."""

    def __init__(
        self,
        feature_size: int,
        embedding_size: int = 512,
        attributes: int = 3,
        members: int = MEMBERS,
        width: int = 128,
    ) -> None:
        super().__init__(
            SIDE,
            feature_size=feature_size,
            embedding_size=embedding_size,
            attributes=attributes,
            members=members,
            width=width,
        )
        self.autoencoders = nn.ModuleList(Autoencoder(width) for _ in range(members))

    def both_prototypes(self, labels: Tensor) -> tuple[Tensor, Tensor]:
        """The face's own group's, and that of the group which differs in gender alone."""
        labels = (labels > 0.5).to(labels.dtype)
        return self.prototype(labels), self.prototype(with_gender(labels, 1 - labels[:, :1]))

    def forward(self, crop: Tensor, labels: Tensor, member: int) -> Tensor:
        (logits,) = self.autoencoders[member](grey_input(crop), *self.both_prototypes(labels))
        return as_crop(torch.sigmoid(logits), crop.shape[-1])
