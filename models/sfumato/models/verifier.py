"""The second look at each of the detector's candidates, once it has been turned upright."""

import math

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from sfumato.models.detector import STRIDES, WIDTH, Detector
from sfumato.models.layers import Residual, conv_bn, imagenet_input
from sfumato.models.network import Network

VIEW_SIZE = 96
FACE_PX = 56  # The height of a well-framed face in a view.
_MIDDLE = (VIEW_SIZE - 1) / 2
_JUDGE_SIZE = 64
_SUMMARY = 128
_USELESS_COSINE, _FULL_COSINE = 0.45, 0.95  # Of a view's embedding to that of a sharp one.


class Locator(nn.Module):
    """The published YuNet, whose cells vote on the face in the middle, and a head that mends that.

    It is cheap enough to run on every face in every frame.
    """

    gains: Tensor

    def __init__(self) -> None:
        super().__init__()
        self.yunet = Detector()
        self.fine = conv_bn(WIDTH, 48, 3, 2)
        self.coarse = conv_bn(48 + WIDTH, 96, 3, 2)
        self.summary = nn.Sequential(nn.Flatten(), nn.Linear(96 * 9, _SUMMARY), nn.ReLU())
        self.mend = nn.Linear(_SUMMARY, 17)
        self.register_buffer("gains", torch.tensor([1] + [0.1] * 14 + [1, 1]), persistent=False)
        nn.init.zeros_(self.mend.weight)
        nn.init.zeros_(self.mend.bias)

    def _votes(self, level: Tensor, stride: int) -> Tensor:
        """N x 15 x cells: a logit, the log size, and the centre and landmarks from the middle."""
        steps = (
            torch.arange(VIEW_SIZE // stride, device=level.device) * stride - _MIDDLE
        ) / FACE_PX
        corners = torch.stack(torch.meshgrid(steps, steps, indexing="xy")).repeat(6, 1, 1)
        points = torch.cat([level[:, 2:4], level[:, 6:]], 1) * (stride / FACE_PX) + corners
        sizes = level[:, 4:6] + math.log(stride / FACE_PX)
        return torch.cat([level[:, 1:2], sizes, points], 1).flatten(2)

    def forward(self, view: Tensor) -> tuple[Tensor, Tensor]:
        """N x 17, and a summary for the judge.

        The 17 are a logit that this is an upright face; the box's log size; its centre and the five
        landmarks, from the view's middle; and two logits, of the view's sharpness and of how much
        of the face it shows. Lengths count in `FACE_PX`.
        """
        levels = self.yunet.features(view)
        maps = zip(self.yunet.predict(levels), STRIDES, strict=True)
        votes = torch.cat([self._votes(level.float(), stride) for level, stride in maps], 2)
        # A neighbour, or a face of another size, loses its say.
        astray = 24 * votes[:, 3:5].square().sum(1, True) + 4 * votes[:, 2:3].square()
        agreed = (votes * (2 * votes[:, :1] - astray).softmax(2)).sum(2)
        summary = self.summary(self.coarse(torch.cat([self.fine(levels[0]), levels[1]], 1)))
        mended = self.gains * self.mend(summary)
        return torch.cat([agreed, 0 * agreed[:, :2]], 1) + mended, summary


class Judge(nn.Module):
    """The first five blocks of a ResNet-18. ImageNet has taught them what is not a face."""

    def __init__(self) -> None:
        super().__init__()
        self.stem = conv_bn(3, 64, 7, 2)
        shapes = [(64, 64, 1), (64, 64, 1), (64, 128, 2), (128, 128, 1), (128, 256, 2)]
        self.blocks = nn.Sequential(*(Residual(*shape) for shape in shapes))
        self.placed = nn.Sequential(conv_bn(256, 32, 1), nn.Flatten())
        self.decide = nn.Sequential(
            nn.Dropout(0.2), nn.Linear(32 * 16 + 256 + _SUMMARY, 64), nn.ReLU(), nn.Linear(64, 1)
        )

    def forward(self, view: Tensor, summary: Tensor) -> Tensor:
        """N x 1: the logit that this is a face."""
        x = imagenet_input(F.interpolate(view, _JUDGE_SIZE, mode="bilinear"))
        x = self.blocks(F.max_pool2d(self.stem(x), 3, 2, 1))
        return self.decide(torch.cat([self.placed(x), x.mean((2, 3)), summary], 1))


class Verifier(Network):
    """Takes N x 3 x 96 x 96 RGB in [-1, 1], with a face about upright and `FACE_PX` high."""

    def __init__(self) -> None:
        super().__init__()
        self.locator, self.judge = Locator(), Judge()

    def forward(self, view: Tensor, judged: bool = True) -> Tensor:
        """N x 16: a logit, the box's size and centre and the landmarks in pixels, and the quality.

        The logit is the judge's if `judged`, and otherwise the locator's.
        """
        located, summary = self.locator(view)
        sharpness = (located[:, 15:16].sigmoid() - _USELESS_COSINE) / (
            _FULL_COSINE - _USELESS_COSINE
        )
        return torch.cat(
            [
                self.judge(view, summary) if judged else located[:, :1],
                located[:, 1:3].clamp(-2, 2).exp() * FACE_PX,
                located[:, 3:15] * FACE_PX + _MIDDLE,
                sharpness.clamp(0, 1) * located[:, 16:].sigmoid(),
            ],
            1,
        )
