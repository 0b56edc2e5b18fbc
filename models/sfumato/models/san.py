"""Ensembles of Semi-Adversarial Networks, which hide gender from classifiers but not identity.

Labels are N x A probabilities: male, then old and minority race where the training data had
them. A face's prototype is the mean face of its group.
"""

from collections.abc import Sequence
from itertools import pairwise
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from sfumato.models.layers import conv_leaky
from sfumato.models.network import Network

MEMBERS = 5
_CROP, _SMALL = 256, 128
_FLOW_PX = 6.0
_LEAST_PUSH = 0.2  # A face that is already at the aim must not come back untouched.
_PAINT_LIMITS = (0.45, 0.3, 0.3, 0.3, 0.3)  # Unbounded, eyes go black and lips scarlet.
_SKIN_GAIN = (0.9, 1.03, 1.1)


def group_weights(labels: Tensor) -> Tensor:
    """N x 2^A chances of each group. Gender is the highest bit of a group's number."""
    weights = torch.ones_like(labels[:, :1])
    for chance in labels.split(1, 1)[::-1]:
        weights = torch.cat([weights * (1 - chance), weights * chance], 1)
    return weights


def with_gender(labels: Tensor, male: Tensor) -> Tensor:
    return torch.cat([male, labels[:, 1:]], 1) if labels.shape[1] > 1 else male


class Ensemble(Network):
    """`forward(crop, labels, member)` protects N x 3 x 256 x 256 RGB crops in [-1, 1].

    `estimator` reads the labels' logits from the identity encoder's `middle`.
    `gender_gap` leads from the mean of women's unit embeddings to that of men's.
    """

    prototypes: Tensor
    gender_gap: Tensor

    def __init__(self, prototype_size: int, **config: Any) -> None:
        super().__init__(**config)
        self.members: int = config["members"]
        self.estimator = nn.Linear(config["feature_size"], config["attributes"])
        self.estimator.requires_grad_(False)
        shape = (2 ** config["attributes"], 3, prototype_size, prototype_size)
        self.register_buffer("prototypes", torch.zeros(shape))
        self.register_buffer("gender_gap", torch.zeros(config["embedding_size"]))

    def prototype(self, labels: Tensor) -> Tensor:
        mixed = group_weights(labels) @ self.prototypes.flatten(1)
        return mixed.reshape(-1, *self.prototypes.shape[1:])


class _Steered(nn.Module):
    """A residual convolution whose gains and biases follow the member and its push."""

    def __init__(self, width: int, code_size: int) -> None:
        super().__init__()
        self.steer = nn.Linear(code_size, 2 * width)
        self.conv = nn.Conv2d(width, width, 3, padding=1)

    def forward(self, x: Tensor, code: Tensor) -> Tensor:
        gain, bias = self.steer(code)[:, :, None, None].chunk(2, 1)
        return x + self.conv(F.leaky_relu(x * (1 + gain) + bias, 0.2))


class _Member(nn.Module):
    """What one member has to itself: a code that steers the autoencoder, and its last layers."""

    def __init__(self, code_size: int, flow_width: int, paint_width: int) -> None:
        super().__init__()
        self.code = nn.Parameter(0.1 * torch.randn(code_size))
        self.to_flow = nn.Conv2d(flow_width, 2, 3, padding=1)
        self.to_paint = nn.Conv2d(paint_width, 5, 1)
        for parameter in (*self.to_flow.parameters(), *self.to_paint.parameters()):
            nn.init.zeros_(parameter)


def _window(size: int, middle_y: int, half_width: int, half_height: int, edge: int) -> Tensor:
    """A rounded box in the crop's pixels, which fades to 0 over its outer `edge`."""
    axis = (torch.arange(size) + 0.5) * _CROP / size
    across, down = (axis - _CROP / 2).abs() / half_width, (axis - middle_y).abs() / half_height
    radius = (across[None] ** 3 + down[:, None] ** 3) ** (1 / 3)
    return ((1 - radius) * half_width / edge).clamp(0, 1)[None, None]


class San(Ensemble):
    """Colour members that retouch the photo: they warp it, shade it, and smooth or sharpen it.

    A push is a move along gender, on a scale where women average -1 and men 1. Each member
    pushes every face to its own aim, so its output does not depend on where the face began, and
    the unknown aim buries what remains. The paper's flip would give gender away when it works.

    In service, `balance` scales the push for the flow and for each of the five kinds of paint.
    """

    aims: Tensor
    gains: Tensor
    balance: Tensor
    axis: Tensor
    tint: Tensor
    limits: Tensor
    head: Tensor
    face: Tensor
    features: Tensor

    def __init__(
        self,
        feature_size: int = 6272,
        embedding_size: int = 128,
        attributes: int = 1,
        members: int = MEMBERS,
        widths: Sequence[int] = (8, 20, 40, 64, 96),
        balance: Sequence[float] = (1.0,) * 6,
    ) -> None:
        super().__init__(
            _SMALL,
            feature_size=feature_size,
            embedding_size=embedding_size,
            attributes=attributes,
            members=members,
            widths=widths,
            balance=balance,
        )
        code_size = 16
        self.from_push = nn.Linear(2, code_size)
        self.entry = conv_leaky(6, widths[0])
        self.down = nn.ModuleList(conv_leaky(a, b, 3, 2) for a, b in pairwise(widths))
        # Aligned faces keep their parts in place, so the coarse levels may know where they are.
        self.places = nn.Parameter(0.1 * torch.randn(1, widths[2], _SMALL // 4, _SMALL // 4))
        self.steered = nn.ModuleList(_Steered(width, code_size) for width in widths[:0:-1])
        self.narrow = nn.ModuleList(nn.Conv2d(b, a, 1) for a, b in list(pairwise(widths))[::-1])
        self.polish = conv_leaky(widths[0], widths[0])
        self.heads = nn.ModuleList(_Member(code_size, widths[3], widths[0]) for _ in range(members))
        # Aims further out would hide more, but the longest pushes cost matching.
        self.register_buffer("aims", torch.linspace(-0.6, 0.6, members))
        self.register_buffer("gains", torch.tensor([2.4, 2.4]))  # Towards women, and towards men.
        constants = {
            "balance": torch.tensor(balance),
            "axis": (torch.arange(_CROP) * 2 + 1) / _CROP - 1,
            "tint": torch.tensor(_SKIN_GAIN).view(1, 3, 1, 1),
            "limits": torch.tensor(_PAINT_LIMITS).view(1, 5, 1, 1),
            "head": _window(_SMALL // 8, 128, 124, 124, 26),
            "face": _window(_SMALL, 146, 90, 108, 32),
            "features": _window(_SMALL, 164, 76, 80, 12),
        }
        for name, value in constants.items():
            self.register_buffer(name, value, persistent=False)

    def push(self, labels: Tensor, member: int) -> Tensor:
        """N x 1. Training stops short of the push that it asks for, which the gains make up."""
        way = self.aims[member] - (2 * labels[:, :1] - 1)
        length = way.abs().clamp_min(_LEAST_PUSH)
        return length * torch.where(way > 0, self.gains[1], -self.gains[0])

    def decode(self, crop: Tensor, labels: Tensor, push: Tensor, code: Tensor) -> list[Tensor]:
        """The shared autoencoder's levels at 16 and 128 px."""
        male = torch.ones_like(push)
        across = self.prototype(with_gender(labels, male)) - self.prototype(
            with_gender(labels, 1 - male)
        )
        side = torch.tanh(4 * push)
        code = code + self.from_push(torch.cat([side, push / 2], 1))
        condition = 4 * across * side[:, :, None, None]
        skips = [self.entry(torch.cat([F.avg_pool2d(crop, 2), condition], 1))]
        for index, stage in enumerate(self.down):
            skips.append(stage(skips[-1]) + self.places if index == 1 else stage(skips[-1]))
        x, levels = skips.pop(), []
        for steered, narrow in zip(self.steered, self.narrow, strict=True):
            levels.append(steered(x, code))
            x = F.interpolate(narrow(levels[-1]), scale_factor=2, mode="bilinear") + skips.pop()
        return [levels[1], self.polish(x)]

    def fields(
        self, crop: Tensor, labels: Tensor, push: Tensor, member: int, balanced: bool = False
    ) -> tuple[Tensor, Tensor]:
        """Flow, and paint: light, three colours and detail. Both vanish with the push."""
        own: Any = self.heads[member]
        coarse, fine = self.decode(crop, labels, push, own.code)
        amount = (0.2 * push * (self.balance if balanced else 1)).expand(-1, 6)[:, :, None, None]
        paint = self.limits * torch.tanh(amount[:, 1:] * own.to_paint(fine) / self.limits)
        # Fine strokes stay between the brows and the chin. Elsewhere they would be stripes of hair.
        broad = F.interpolate(F.avg_pool2d(paint, 16), scale_factor=16, mode="bilinear")
        paint = broad * self.face + (paint - broad) * self.features
        return torch.tanh(amount[:, :1] * own.to_flow(coarse)) * self.head, paint

    def retouch(self, crop: Tensor, flow: Tensor, paint: Tensor) -> Tensor:
        flow = F.interpolate(flow * (2 * _FLOW_PX / _CROP), _CROP, mode="bilinear")
        detail = F.interpolate(torch.tanh(3 * paint[:, 4:]), _CROP, mode="bilinear")
        gain = F.interpolate(self.tint * paint[:, :1] + 0.3 * paint[:, 1:4], _CROP, mode="bilinear")
        smooth = F.interpolate(F.avg_pool2d(crop, 4), scale_factor=2, mode="bilinear")
        smooth = F.interpolate(smooth, scale_factor=2, mode="bilinear")
        crop = crop + detail * (crop - smooth)
        crop = crop + (crop + 1) * gain
        # From one axis, since a whole grid would be stored in every member's graph.
        across, down = flow.permute(0, 2, 3, 1).split(1, 3)
        grid = torch.cat([across + self.axis[:, None], down + self.axis[:, None, None]], 3)
        return F.grid_sample(crop, grid, padding_mode="border", align_corners=False)

    def forward(self, crop: Tensor, labels: Tensor, member: int) -> Tensor:
        push = self.push(labels, member)
        return self.retouch(crop, *self.fields(crop, labels, push, member, balanced=True))
