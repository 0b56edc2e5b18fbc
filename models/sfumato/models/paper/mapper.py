"""The paper's latent mapper: a ResNet-18 that predicts a code in Z+."""

import torch
from torch import Tensor, nn

from sfumato.models.generator import LATENT_SIZE, StyleGenerator
from sfumato.models.layers import Residual, conv_bn
from sfumato.models.mapper import TRUNCATION, LatentMapper
from sfumato.models.parser import POSE_UNIT_DEGREES

MAPPED_STYLES = 5  # The paper mixes in random styles from the sixth on.


class ResNetMapper(LatentMapper):
    """The paper feeds it the photo. It gets the layout here, so that no texture can cross."""

    def __init__(self, classes: int, style_count: int, width: int = 64) -> None:
        super().__init__(classes=classes, style_count=style_count, width=width)
        # The layout is already a quarter of the crop's size, so the stem does not stride.
        self.body = nn.Sequential(conv_bn(classes, width, 7))
        inputs = width
        for stage in range(4):
            outputs = width << stage
            self.body.extend(
                [Residual(inputs, outputs, 2 if stage else 1), Residual(outputs, outputs, 1)]
            )
            inputs = outputs
        self.to_latents = nn.Linear(inputs + 2, style_count * LATENT_SIZE)

    def forward(self, layout: Tensor, pose: Tensor) -> Tensor:
        """N x `style_count` x 512, in Z+."""
        summary = torch.cat([self.body(layout).mean((2, 3)), pose / POSE_UNIT_DEGREES], 1)
        return self.to_latents(summary).unflatten(1, (-1, LATENT_SIZE))

    def steer(
        self, layout: Tensor, pose: Tensor, styles: Tensor, generator: StyleGenerator
    ) -> Tensor:
        mapped = generator.style(self(layout, pose)[:, :MAPPED_STYLES], TRUNCATION)
        return torch.cat([mapped, styles[:, MAPPED_STYLES:]], 1)
