"""The virtual-face generator: MobileStyleGAN cut at 64 x 64, with a small head that draws 256 px.

MobileStyleGAN is a distilled StyleGAN2 with separable convolutions and Haar upsampling. Styles
scale the activations around shared-weight convolutions, which keeps the batch size dynamic.
"""

import math
from collections.abc import Sequence
from typing import Any, cast

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from sfumato.models.network import Network

LATENT_SIZE = 512


class Mapping(nn.Module):
    """StyleGAN2's mapping from Gaussian noise (Z) to styles (W)."""

    def __init__(self, depth: int = 8) -> None:
        super().__init__()
        self.layers = nn.ModuleList(nn.Linear(LATENT_SIZE, LATENT_SIZE) for _ in range(depth))

    def forward(self, z: Tensor) -> Tensor:
        x = z * torch.rsqrt(z.square().mean(1, keepdim=True) + 1e-8)
        for layer in self.layers:
            x = F.leaky_relu(layer(x), 0.2) * math.sqrt(2)
        return x


class Modulate(nn.Linear):
    """Scales each channel by an affine function of the style."""

    def __init__(self, channels: int, style_size: int = LATENT_SIZE) -> None:
        super().__init__(style_size, channels)
        nn.init.zeros_(self.weight)
        nn.init.ones_(self.bias)

    def scale(self, x: Tensor, style: Tensor) -> Tensor:
        return x * self(style)[:, :, None, None]


class StyledConv(nn.Module):
    """Modulation, a 3 x 3 convolution with demodulation folded in, fixed noise and leaky ReLU."""

    noise: Tensor

    def __init__(self, inputs: int, outputs: int, size: int, separable: bool = True) -> None:
        super().__init__()
        self.modulate = Modulate(inputs)
        self.spatial = (
            nn.Conv2d(inputs, inputs, 3, padding=1, groups=inputs, bias=False)
            if separable
            else nn.Identity()
        )
        self.mix = nn.Conv2d(inputs, outputs, 1 if separable else 3, padding=0 if separable else 1)
        self.register_buffer("noise", torch.zeros(1, 1, size, size))

    def forward(self, x: Tensor, style: Tensor) -> Tensor:
        x = self.mix(self.spatial(self.modulate.scale(x, style)))
        return F.leaky_relu_(x.add_(self.noise), 0.2)


def inverse_haar(bands: Tensor) -> Tensor:
    """N x 4C x H x W, stored band after band (LL, LH, HL, HH), to N x C x 2H x 2W."""
    ll, lh, hl, hh = (bands * 0.5).chunk(4, 1)
    top, bottom, top_detail, bottom_detail = ll + lh, ll - lh, hl + hh, hl - hh
    corners = (top + top_detail, top - top_detail, bottom + bottom_detail, bottom - bottom_detail)
    return F.pixel_shuffle(torch.stack(corners, 2).flatten(1, 2), 2)


class SynthesisBlock(nn.Module):
    """Doubles the resolution to `size`."""

    def __init__(self, inputs: int, hidden: int, outputs: int, size: int) -> None:
        super().__init__()
        self.up = Modulate(inputs)
        self.first = StyledConv(inputs // 4, hidden, size)
        self.second = StyledConv(hidden, outputs, size)

    def forward(self, x: Tensor, style: Tensor) -> Tensor:
        x = inverse_haar(self.up.scale(x, style)).contiguous(memory_format=torch.channels_last)
        return self.second(self.first(x, style), style)


class Trunk(nn.Module):
    """The synthesis network up to its last features. It takes one style for each resolution."""

    def __init__(self, widths: Sequence[Sequence[int]]) -> None:
        super().__init__()
        self.constant = nn.Parameter(torch.randn(1, widths[0][0], 4, 4))
        self.first = StyledConv(widths[0][0], widths[0][0], 4, separable=False)
        self.blocks = nn.ModuleList(
            SynthesisBlock(inputs, hidden, outputs, 8 << index)
            for index, (inputs, hidden, outputs) in enumerate(widths)
        )

    def block(self, index: int) -> SynthesisBlock:
        return cast(SynthesisBlock, self.blocks[index])

    def forward(self, styles: Tensor) -> Tensor:
        """The features after as many resolutions as there are styles."""
        x = self.first(self.constant, styles[:, 0])
        for index, block in enumerate(self.blocks[: styles.shape[1] - 1], 1):
            x = block(x, styles[:, index])
        return x


class Head(nn.Module):
    """Draws 4 x 4 RGB pixels for each feature position. Fully convolutional."""

    def __init__(self, inputs: int, width: int = 128, style_size: int = 48) -> None:
        super().__init__()
        fine = width // 4
        self.entry = Modulate(inputs)
        self.condense = nn.Linear(LATENT_SIZE, style_size)
        self.reduce = nn.Conv2d(inputs, width, 1)
        self.mixers = nn.ModuleList(
            nn.Sequential(
                nn.Conv2d(width, width, 3, padding=1, groups=width),
                nn.LeakyReLU(0.2, inplace=True),
                nn.Conv2d(width, width, 1),
            )
            for _ in range(2)
        )
        self.refine = nn.Conv2d(fine, fine, 3, padding=1)
        self.draw = nn.Conv2d(fine, 12, 3, padding=1)
        self.scales = nn.ModuleList(
            Modulate(size, style_size) for size in (width, width, fine, fine)
        )
        self.tint = nn.Linear(style_size, 3)

    def forward(self, features: Tensor, style: Tensor) -> Tensor:
        brief = self.condense(style)
        gains = [scale(brief)[:, :, None, None] for scale in self.scales]
        x = self.reduce(self.entry.scale(features, style))
        for mixer, gain in zip(self.mixers, gains, strict=False):
            x = x + mixer(x * gain)
        x = F.pixel_shuffle(x, 2)
        x = x + F.leaky_relu(self.refine(x * gains[2]), 0.2)
        return F.pixel_shuffle(self.draw(x * gains[3]), 2) + self.tint(brief)[:, :, None, None]


class StyleGenerator(Network):
    """N x `style_count` x 512 styles, coarse to fine, to N x 3 x 256 x 256 RGB in about [-1, 1]."""

    mean_style: Tensor

    def __init__(self, style_count: int, **config: Any) -> None:
        super().__init__(**config)
        self.style_count = style_count
        self.register_buffer("mean_style", torch.zeros(LATENT_SIZE))

    def to_style(self, z: Tensor) -> Tensor:
        raise NotImplementedError

    def style(self, z: Tensor, truncation: float) -> Tensor:
        """Gaussian noise to styles, pulled towards the mean face."""
        return self.mean_style + truncation * (self.to_style(z) - self.mean_style)

    @torch.no_grad()
    def measure_mean_style(self) -> None:
        z = torch.randn(4096, LATENT_SIZE, generator=torch.Generator().manual_seed(0))
        self.mean_style.copy_(self.to_style(z).mean(0))


class Generator(StyleGenerator):
    """Takes one style for each resolution from 4 to 64 px, and one for the head."""

    def __init__(self, width: int = 512, kept: int = 256) -> None:
        super().__init__(6, width=width, kept=kept)
        self.mapping = Mapping()
        self.trunk = Trunk([(width, width, width)] * 3 + [(width, width, kept)])
        self.head = Head(kept)

    def to_style(self, z: Tensor) -> Tensor:
        return self.mapping(z)

    def forward(self, styles: Tensor) -> Tensor:
        return self.head(self.trunk(styles), styles[:, -1])
