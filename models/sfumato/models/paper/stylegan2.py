"""The full StyleGAN2 generator (config F), with the tensor names of rosinality's checkpoints.

Styles scale the activations around a shared-weight convolution. That equals the usual
per-sample weights, and unlike them it exports with a dynamic batch.
"""

import math
from itertools import pairwise

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from sfumato.kernels.bias_act import bias_act
from sfumato.kernels.upfirdn import upfirdn
from sfumato.models.generator import LATENT_SIZE, StyleGenerator

_MAPPING_RATE = 0.01


def _taps() -> Tensor:
    """The binomial blur, times the four that doubling the resolution takes away."""
    line = torch.tensor([1.0, 3, 3, 1]) / 4
    return torch.outer(line, line)


class EqualisedLinear(nn.Linear):
    """Weights are stored at unit scale and shrunk as they are used."""

    def __init__(self, outputs: int, bias: float = 0, rate: float = 1) -> None:
        super().__init__(LATENT_SIZE, outputs)
        nn.init.normal_(self.weight, std=1 / rate)
        nn.init.constant_(self.bias, bias)
        self.rate = rate

    def forward(self, x: Tensor) -> Tensor:
        return F.linear(
            x, self.weight * (self.rate / math.sqrt(LATENT_SIZE)), self.bias * self.rate
        )


class ModulatedConv(nn.Module):
    taps: Tensor

    def __init__(self, inputs: int, outputs: int, kernel: int, up: bool = False) -> None:
        super().__init__()
        self.weight = nn.Parameter(torch.randn(1, outputs, inputs, kernel, kernel))
        self.modulation = EqualisedLinear(inputs, bias=1)
        self.up, self.kernel = up, kernel
        self.register_buffer("taps", _taps(), persistent=False)

    def forward(self, x: Tensor, style: Tensor) -> Tensor:
        weight = self.weight[0] / math.sqrt(self.weight[0, 0].numel())
        gains = self.modulation(style)
        if self.kernel == 1:
            return F.conv2d(x * gains[:, :, None, None], weight)
        # Demodulation cancels the gains' size, so shrinking them first keeps fp16 in range.
        gains = gains / gains.abs().amax(1, keepdim=True)
        x = x * gains[:, :, None, None]
        if self.up:
            x = upfirdn(
                F.conv_transpose2d(x, weight.transpose(0, 1), stride=2), self.taps, pad=(1, 1)
            )
        else:
            x = F.conv2d(x, weight, padding=1)
        energy = (gains.float().square()[:, None] * weight.float().square().sum((2, 3))).sum(2)
        return x * torch.rsqrt(energy + 1e-8).to(x.dtype)[:, :, None, None]


class StyledConv(nn.Module):
    def __init__(self, inputs: int, outputs: int, up: bool = False) -> None:
        super().__init__()
        self.conv = ModulatedConv(inputs, outputs, 3, up)
        self.noise = nn.ParameterDict({"weight": nn.Parameter(torch.zeros(1))})
        self.activate = nn.ParameterDict({"bias": nn.Parameter(torch.zeros(outputs))})

    def forward(self, x: Tensor, style: Tensor, noise: Tensor) -> Tensor:
        return bias_act(self.conv(x, style) + self.noise["weight"] * noise, self.activate["bias"])


class ToRgb(nn.Module):
    def __init__(self, inputs: int) -> None:
        super().__init__()
        self.conv = ModulatedConv(inputs, 3, 1)
        self.bias = nn.Parameter(torch.zeros(1, 3, 1, 1))

    def forward(self, x: Tensor, style: Tensor, coarser: Tensor | None = None) -> Tensor:
        picture = self.conv(x, style) + self.bias
        return (
            picture
            if coarser is None
            else picture + upfirdn(coarser, self.conv.taps, up=2, pad=(2, 1))
        )


class StyleGan2(StyleGenerator):
    """`widths` are the channels at 4, 8, 16... px. The picture is resized to 256 px."""

    def __init__(
        self, widths: tuple[int, ...] = (512, 512, 512, 512, 512, 256, 128), depth: int = 8
    ) -> None:
        super().__init__(2 * len(widths), widths=widths, depth=depth)
        self.dense = nn.ModuleList(
            EqualisedLinear(LATENT_SIZE, rate=_MAPPING_RATE) for _ in range(depth)
        )
        self.input = nn.ParameterDict({"input": nn.Parameter(torch.randn(1, widths[0], 4, 4))})
        self.conv1, self.to_rgb1 = StyledConv(widths[0], widths[0]), ToRgb(widths[0])
        self.convs, self.to_rgbs, self.noises = nn.ModuleList(), nn.ModuleList(), nn.Module()
        for inputs, outputs in pairwise(widths):
            self.convs.extend([StyledConv(inputs, outputs, up=True), StyledConv(outputs, outputs)])
            self.to_rgbs.append(ToRgb(outputs))
        for layer in range(2 * len(widths) - 1):
            size = 4 << (layer + 1) // 2
            self.noises.register_buffer(f"noise_{layer}", torch.randn(1, 1, size, size))

    def to_style(self, z: Tensor) -> Tensor:
        x = z * torch.rsqrt(z.square().mean(-1, keepdim=True) + 1e-8)
        for layer in self.dense:
            x = F.leaky_relu(layer(x), 0.2) * math.sqrt(2)
        return x

    def forward(self, styles: Tensor) -> Tensor:
        noise = list(self.noises.buffers())
        x = self.conv1(self.input["input"], styles[:, 0], noise[0])
        picture = self.to_rgb1(x, styles[:, 1])
        for level, to_rgb in enumerate(self.to_rgbs):
            for layer in (2 * level + 1, 2 * level + 2):
                x = self.convs[layer - 1](x, styles[:, layer], noise[layer])
            picture = to_rgb(x, styles[:, 2 * level + 3], picture)
        if picture.shape[-1] >= 256:
            return F.avg_pool2d(picture, picture.shape[-1] // 256)
        return F.interpolate(picture, 256, mode="bilinear")
