"""YuNet, an anchor-free face detector with five landmarks."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from sfumato.models.network import Network

STRIDES = (8, 16, 32)
HEADS = {"cls": 1, "obj": 1, "bbox": 4, "kps": 10}


def _unit(inputs: int, outputs: int, relu: bool = True) -> nn.Sequential:
    unit = nn.Sequential(
        nn.Conv2d(inputs, outputs, 1), nn.Conv2d(outputs, outputs, 3, padding=1, groups=outputs)
    )
    return unit.append(nn.ReLU(inplace=True)) if relu else unit


class Detector(Network):
    """Takes N x 3 x H x W RGB in [-1, 1], with H and W multiples of 32."""

    def __init__(self) -> None:
        super().__init__()
        self.stem = nn.Sequential(nn.Conv2d(3, 16, 3, 2, 1), nn.ReLU(inplace=True), _unit(16, 16))
        widths = [(16, 32), (32, 64), (64, 64), (64, 64), (64, 64)]
        self.stages = nn.ModuleList(nn.Sequential(_unit(a, a), _unit(a, b)) for a, b in widths)
        self.laterals = nn.ModuleList(_unit(64, 64) for _ in STRIDES)
        self.heads = nn.ModuleList(
            nn.ModuleList(_unit(64, width, relu=False) for width in HEADS.values()) for _ in STRIDES
        )

    def forward(self, image: Tensor) -> list[Tensor]:
        """One N x 16 map for each stride.

        The channels are two score logits, the box (centre offset and log size) and five
        landmarks, with offsets counted in strides from the cell's corner.
        """
        # The published weights expect 0..255 with black padding.
        x = self.stages[0](F.max_pool2d(self.stem((image + 1) * 127.5), 2))
        x = self.stages[1](x)
        levels = []
        for stage in self.stages[2:]:
            x = stage(F.max_pool2d(x, 2))
            levels.append(x)
        for index in (2, 1, 0):
            if index < 2:
                levels[index] = levels[index] + F.interpolate(levels[index + 1], scale_factor=2)
            levels[index] = self.laterals[index](levels[index])
        return [
            _predict(level, list(heads.children()))
            for level, heads in zip(levels, self.heads, strict=True)
        ]


def _predict(level: Tensor, heads: Sequence[nn.Module]) -> Tensor:
    return torch.cat([head(level) for head in heads], 1)
