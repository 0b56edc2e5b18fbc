"""YuNet, an anchor-free face detector."""

from collections.abc import Iterable

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from sfumato.models.layers import conv_bn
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


def _pyramid(x: Tensor, laterals: nn.ModuleList, *stages: Iterable[nn.Module]) -> list[Tensor]:
    """`WIDTH` features for each stride, from those at the first. `stages` run in turn at each."""
    levels: list[Tensor] = []
    for layers in zip(*stages, strict=True):
        x = F.max_pool2d(x, 2) if levels else x
        for layer in layers:
            x = layer(x)
        levels.append(x)
    for index in (2, 1, 0):
        if index < 2:
            levels[index] = levels[index] + F.interpolate(levels[index + 1], scale_factor=2)
        levels[index] = laterals[index](levels[index])
    return levels


class _Widened(nn.Module):
    """An inverted residual block that starts close to doing nothing."""

    def __init__(self) -> None:
        super().__init__()
        wide = 2 * WIDTH
        last = conv_bn(wide, WIDTH, 1, relu=False)
        nn.init.constant_(last.get_parameter("1.weight"), 0.02)
        self.body = nn.Sequential(conv_bn(WIDTH, wide, 1), conv_bn(wide, wide, groups=wide), last)

    def forward(self, x: Tensor) -> Tensor:
        return x + self.body(x)


class AnyRoll(nn.Module):
    """A second top for YuNet's trunk, which finds faces at any roll.

    It gives 7 channels for each stride: a score logit, the box that the face would have if turned
    upright, and the cosine and sine of its clockwise roll, both shrunk towards zero in doubt.
    """

    def __init__(self) -> None:
        super().__init__()
        # The trunk's last features favour upright faces, so earlier ones come along.
        self.early = conv_bn(32, WIDTH, 1, relu=False)
        nn.init.constant_(self.early.get_parameter("1.weight"), 0.02)
        self.stages = nn.ModuleList(
            nn.Sequential(_unit(WIDTH, WIDTH), _unit(WIDTH, WIDTH)) for _ in STRIDES
        )
        # Depth is cheap where the maps are small.
        self.deeper = nn.ModuleList(
            nn.Sequential(*(_Widened() for _ in range(count))) for count in (0, 2, 2)
        )
        self.laterals = nn.ModuleList(_unit(WIDTH, WIDTH) for _ in STRIDES)
        self.heads = nn.ModuleList(_unit(WIDTH, _ANY_ROLL_CHANNELS, relu=False) for _ in STRIDES)

    def forward(self, early: Tensor, late: Tensor) -> list[Tensor]:
        levels = _pyramid(
            late + self.early(F.max_pool2d(early, 2)), self.laterals, self.stages, self.deeper
        )
        return [head(level) for level, head in zip(levels, self.heads, strict=True)]


class Detector(Network):
    """Takes N x 3 x H x W RGB in [-1, 1], with H and W multiples of 32.

    It is the published design, for upright faces. With `any_roll` it has a second top, `rolled`,
    and is a verifier's first pass. The rest then stays as published: those weights learnt from
    thirteen times our scenes, and know dark, blurred and half-hidden faces that tuning forgets.
    """

    def __init__(self, any_roll: bool = False) -> None:
        super().__init__(any_roll=any_roll)
        self.stem = nn.Sequential(nn.Conv2d(3, 16, 3, 2, 1), nn.ReLU(inplace=True), _unit(16, 16))
        widths = [(16, 32), (32, 64), (64, 64), (64, 64), (64, 64)]
        self.stages = nn.ModuleList(nn.Sequential(_unit(a, a), _unit(a, b)) for a, b in widths)
        self.laterals = nn.ModuleList(_unit(WIDTH, WIDTH) for _ in STRIDES)
        self.heads = nn.ModuleList(
            nn.ModuleList(_unit(WIDTH, width, relu=False) for width in HEADS.values())
            for _ in STRIDES
        )
        self.rolled = AnyRoll() if any_roll else None

    def trunk(self, image: Tensor) -> tuple[Tensor, Tensor]:
        """Features at strides 4 and 8, which take two thirds of the time."""
        # The published weights expect 0..255 with black padding.
        early = self.stages[0](F.max_pool2d(self.stem((image + 1) * 127.5), 2))
        return early, F.max_pool2d(self.stages[1](early), 2)

    def features(self, image: Tensor) -> list[Tensor]:
        """`WIDTH` features for each stride."""
        return _pyramid(self.trunk(image)[1], self.laterals, list(self.stages)[2:])

    def predict(self, levels: list[Tensor], landmarks: bool = True) -> list[Tensor]:
        """One map for each stride. Offsets and sizes count in strides, from the cell's corner.

        Its 16 channels are two score logits, the box (centre offset and log size) and five
        `landmarks`, if those are wanted.
        """
        return [
            torch.cat([head(level) for head in list(heads.children())[: 3 + landmarks]], 1)
            for level, heads in zip(levels, self.heads, strict=True)
        ]

    def forward(self, image: Tensor) -> list[Tensor]:
        return self.predict(self.features(image))

    def search(self, image: Tensor) -> list[Tensor]:
        """Maps in the published design's 16 channels, which is what back ends decode.

        It needs `any_roll`. The first three landmarks are (0, 0), the roll and (1, 0).
        """
        assert self.rolled is not None
        early, late = self.trunk(image)
        upright = self.predict(
            _pyramid(late, self.laterals, list(self.stages)[2:]), landmarks=False
        )
        return list(map(_stronger, self.rolled(early, late), upright))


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
