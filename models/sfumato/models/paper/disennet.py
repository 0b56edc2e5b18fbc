"""DisenNet at full size: it draws the whole 256 px face from identity and attributes."""

from collections.abc import Sequence
from itertools import pairwise

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from sfumato.models.disennet import Aad, Disentangler


def _resize_block(conv: nn.Conv2d | nn.ConvTranspose2d) -> nn.Sequential:
    return nn.Sequential(conv, nn.BatchNorm2d(conv.out_channels), nn.LeakyReLU(0.1, inplace=True))


class FullAttributeEncoder(nn.Module):
    """A seven-level U-Net. Its eight decoder levels, from 2 to 256 px, are the attributes."""

    def __init__(self, width: int) -> None:
        super().__init__()
        down = [width * factor for factor in (1, 2, 4, 8, 16, 32, 32)]
        self.widths = [down[-1], *(2 * size for size in reversed(down[:-1])), 2 * width]
        self.down = nn.ModuleList(
            _resize_block(nn.Conv2d(a, b, 4, 2, 1, bias=False)) for a, b in pairwise([3, *down])
        )
        self.up = nn.ModuleList(
            _resize_block(nn.ConvTranspose2d(a, b // 2, 4, 2, 1, bias=False))
            for a, b in pairwise(self.widths[:-1])
        )

    def forward(self, crop: Tensor) -> list[Tensor]:
        skips = [crop]
        for stage in self.down:
            skips.append(stage(skips[-1]))
        levels = [skips.pop()]
        for stage in self.up:
            levels.append(torch.cat([stage(levels[-1]), skips.pop()], 1))
        return [*levels, F.interpolate(levels[-1], scale_factor=2, mode="bilinear")]


class _AadConv(nn.Module):
    def __init__(self, inputs: int, outputs: int, attribute_width: int, identity_size: int) -> None:
        super().__init__()
        self.aad = Aad(inputs, attribute_width, identity_size)
        self.conv = nn.Conv2d(inputs, outputs, 3, padding=1)

    def forward(self, x: Tensor, attributes: Tensor, identity: Tensor) -> Tensor:
        return self.conv(F.relu(self.aad(x, attributes, identity)))


class _AadResidual(nn.Module):
    def __init__(self, inputs: int, outputs: int, *conditions: int) -> None:
        super().__init__()
        self.first, self.second = (
            _AadConv(inputs, inputs, *conditions),
            _AadConv(inputs, outputs, *conditions),
        )
        self.skip = _AadConv(inputs, outputs, *conditions) if inputs != outputs else None

    def forward(self, x: Tensor, *conditions: Tensor) -> Tensor:
        return self.second(self.first(x, *conditions), *conditions) + (
            self.skip(x, *conditions) if self.skip else x
        )


class FullDisenNet(Disentangler):
    def __init__(self, embedding_size: int = 512, width: int = 32) -> None:
        super().__init__(embedding_size=embedding_size, width=width)
        self.attributes = FullAttributeEncoder(width)
        widths = [width * factor for factor in (32, 32, 32, 32, 16, 8, 4, 2)] + [3]
        self.seed = nn.ConvTranspose2d(embedding_size, widths[0], 2)
        self.blocks = nn.ModuleList(
            _AadResidual(inputs, outputs, attribute_width, embedding_size)
            for (inputs, outputs), attribute_width in zip(
                pairwise(widths), self.attributes.widths, strict=True
            )
        )

    def draw(self, embedding: Tensor, attributes: Sequence[Tensor]) -> Tensor:
        identity = embedding / embedding.norm(dim=1, keepdim=True)
        x = self.seed(identity[:, :, None, None])
        for index, (block, maps) in enumerate(zip(self.blocks, attributes, strict=True)):
            x = block(
                F.interpolate(x, scale_factor=2, mode="bilinear") if index else x, maps, identity
            )
        return torch.tanh(x)

    def forward(
        self, embedding: Tensor, crop: Tensor, own_embedding: Tensor, attributes: Sequence[Tensor]
    ) -> Tensor:
        return self.draw(embedding, attributes)
