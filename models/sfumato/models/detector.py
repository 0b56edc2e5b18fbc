"""YuNet, an anchor-free face detector."""

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from sfumato.models.network import Network

STRIDES = (8, 16, 32)
HEADS = {"cls": 1, "obj": 1, "bbox": 4, "kps": 10}
WIDTH = 64
_ANY_ROLL_CHANNELS = 7
# These put a logit for any roll on the published scale, a little lower for an equally clear face.
_ANY_ROLL_GAIN, _ANY_ROLL_BIAS = 0.4, -0.8


def _unit(inputs: int, outputs: int, relu: bool = True) -> nn.Sequential:
    unit = nn.Sequential(
        nn.Conv2d(inputs, outputs, 1), nn.Conv2d(outputs, outputs, 3, padding=1, groups=outputs)
    )
    return unit.append(nn.ReLU(inplace=True)) if relu else unit


class Detector(Network):
    """Takes N x 3 x H x W RGB in [-1, 1], with H and W multiples of 32.

    It is the published design, for upright faces; or with `any_roll`, a verifier's first pass.
    That keeps an untouched `upright` one beside it: the published weights learnt from thirteen
    times our scenes, and know dark, blurred and half-hidden faces that fine-tuning forgets.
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
        self.upright = Detector().requires_grad_(False) if any_roll else None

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

    def search(self, image: Tensor) -> list[Tensor]:
        """Maps in the published design's 16 channels, which is what back ends decode.

        With `any_roll`, the first three landmarks are (0, 0), the roll and (1, 0).
        """
        if self.upright is None:
            return self(image)
        return list(map(_stronger, self(image), self.upright(image)))


def _stronger(rolled: Tensor, upright: Tensor) -> Tensor:
    """In each cell, the score and the box of whichever network is surer."""
    chance = (upright[:, :1].sigmoid() * upright[:, 1:2].sigmoid()).sqrt().clamp(0.03, 0.999)
    theirs, ours = (chance / (1 - chance)).log(), _ANY_ROLL_GAIN * rolled[:, :1] + _ANY_ROLL_BIAS
    logit = torch.maximum(theirs, ours)
    box = rolled[:, 1:5] + (4 * (theirs - ours)).sigmoid() * (upright[:, 2:6] - rolled[:, 1:5])
    # Where only the upright network sees a face, it is taken to be upright, but in doubt.
    seen, zero = (rolled[:, :1] + 2).sigmoid(), 0 * logit
    roll = [seen * rolled[:, 5:6] + 0.7 * (1 - seen), seen * rolled[:, 6:]]
    return torch.cat([logit, logit, box, zero, zero, *roll, zero + 1, *[zero] * 5], 1)
