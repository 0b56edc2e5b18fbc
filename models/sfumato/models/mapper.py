"""The latent mapper: moves a look's coarse styles until its face has a given layout."""

import torch
from torch import Tensor, nn

from sfumato.models.generator import LATENT_SIZE, StyleGenerator
from sfumato.models.layers import conv_leaky
from sfumato.models.network import Network
from sfumato.models.parser import CLASSES, POSE_UNIT_DEGREES

COARSE_STYLES = 2  # The 4 x 4 and 8 x 8 blocks. Deeper mixing would copy the hairstyle.
TRUNCATION = 0.7


class LatentMapper(Network):
    def steer(
        self, layout: Tensor, pose: Tensor, styles: Tensor, generator: StyleGenerator
    ) -> Tensor:
        """Style mixing: a look's styles, with the coarse ones changed to give this layout."""
        raise NotImplementedError


class Mapper(LatentMapper):
    """Sees only the parsing map and the pose: fed pixels, a mapper learns to redraw the person.

    The layout is squeezed into a short code. The look's own code is swapped for it, and the
    rest of the look's style is left alone, so one key stays one person as the head turns.
    """

    def __init__(self, classes: int = len(CLASSES), code_size: int = 12) -> None:
        super().__init__(classes=classes, code_size=code_size)
        self.outline = nn.Sequential(
            nn.AvgPool2d(2),
            conv_leaky(classes, 16, 3, 2),
            conv_leaky(16, 32, 3, 2),
            conv_leaky(32, 32, 3, 2),
            nn.Flatten(),
            nn.Linear(512, code_size - 2),
        )
        self.own_code = nn.Linear(LATENT_SIZE, code_size)
        self.directions = nn.Linear(code_size, LATENT_SIZE)
        nn.init.zeros_(self.directions.weight)

    def code(self, layout: Tensor, pose: Tensor) -> Tensor:
        return torch.cat([pose / POSE_UNIT_DEGREES, self.outline(layout)], 1)

    def forward(self, layout: Tensor, pose: Tensor, look: Tensor) -> Tensor:
        """N x classes x 64 x 64 layout, N x 2 degrees and N x 512 style, to the coarse style."""
        return look + (self.code(layout, pose) - self.own_code(look)) @ self.directions.weight.T

    def steer(
        self, layout: Tensor, pose: Tensor, styles: Tensor, generator: StyleGenerator
    ) -> Tensor:
        look = styles[:, -1]
        return mix_styles(self(layout, pose, look), look, generator.style_count)


def mix_styles(coarse: Tensor, fine: Tensor, count: int, depth: int = COARSE_STYLES) -> Tensor:
    """N x `count` x 512: `coarse` for the first `depth` resolutions, then `fine`."""
    return torch.stack([coarse] * depth + [fine] * (count - depth), 1)
