"""YuNet, an anchor-free face detector."""

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from sfumato.models.network import Network

STRIDES = (8, 16, 32)
HEADS = {"cls": 1, "obj": 1, "bbox": 4, "kps": 10}
WIDTH = 64
_ANY_ROLL_CHANNELS = 7


def _unit(inputs: int, outputs: int, relu: bool = True) -> nn.Sequential:
    unit = nn.Sequential(
        nn.Conv2d(inputs, outputs, 1), nn.Conv2d(outputs, outputs, 3, padding=1, groups=outputs)
    )
    return unit.append(nn.ReLU(inplace=True)) if relu else unit


class Detector(Network):
    """Takes N x 3 x H x W RGB in [-1, 1], with H and W multiples of 32.

    It is the published design, for upright faces; or with `any_roll`, a verifier's first pass.
    """

    def __init__(self, any_roll: bool = False) -> None:
        super().__init__(any_roll=any_roll)
        self.stem = nn.Sequential(nn.Conv2d(3, 16, 3, 2, 1), nn.ReLU(inplace=True), _unit(16, 16))
        widths = [(16, 32), (32, 64), (64, 64), (64, 64), (64, 64)]
        self.stages = nn.ModuleList(nn.Sequential(_unit(a, a), _unit(a, b)) for a, b in widths)
        self.laterals = nn.ModuleList(_unit(WIDTH, WIDTH) for _ in STRIDES)
        heads = (_ANY_ROLL_CHANNELS,) if any_roll else HEADS.values()
        self.heads = nn.ModuleList(
            nn.ModuleList(_unit(WIDTH, width, relu=False) for width in heads) for _ in STRIDES
        )

    def features(self, image: Tensor) -> list[Tensor]:
        """`WIDTH` features for each stride."""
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
        return levels

    def predict(self, levels: list[Tensor]) -> list[Tensor]:
        """One map for each stride. Offsets and sizes count in strides, from the cell's corner.

        The published design has 16 channels: two score logits, the box (centre offset and log
        size) and five landmarks. With `any_roll` there are 7: a score logit, the box that the face
        would have if turned upright, and the cosine and sine of its clockwise roll, both shrunk
        towards zero when the roll is in doubt.
        """
        return [
            torch.cat([head(level) for head in heads.children()], 1)
            for level, heads in zip(levels, self.heads, strict=True)
        ]

    def forward(self, image: Tensor) -> list[Tensor]:
        return self.predict(self.features(image))

    def as_published(self, level: Tensor) -> Tensor:
        """A map in the published design's 16 channels, which is what back ends decode.

        With `any_roll`, the first three landmarks are (0, 0), the roll and (1, 0).
        """
        if not self.config["any_roll"]:
            return level
        zero = 0 * level[:, :1]
        parts = [level[:, :1], level[:, :5], zero, zero, level[:, 5:], zero + 1, *[zero] * 5]
        return torch.cat(parts, 1)
