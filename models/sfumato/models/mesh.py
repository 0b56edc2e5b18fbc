"""MediaPipe's face mesh (Kartynnik et al., 2019): 468 points in three dimensions."""

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from sfumato.models.network import Network

MESH_SIZE = 192
VERTICES = 468


class _PReLU(nn.PReLU):
    """As convolutions. ONNX Runtime would change the maps' layout before and after its own."""

    def forward(self, x: Tensor) -> Tensor:
        slopes, count = self.weight[:, None, None, None], self.num_parameters
        return F.conv2d(x, slopes, groups=count) + F.conv2d(F.relu(x), 1 - slopes, groups=count)


class _Block(nn.Module):
    def __init__(self, before: int, after: int, stride: int = 1) -> None:
        super().__init__()
        self.spatial = nn.Conv2d(before, before, 3, stride, 1 if stride == 1 else 0, groups=before)
        self.mix = nn.Conv2d(before, after, 1)
        self.bend = _PReLU(after)

    def forward(self, x: Tensor) -> Tensor:
        if self.spatial.stride == (1, 1):
            return self.bend(x + self.mix(self.spatial(x)))
        y = self.mix(self.spatial(_padded(x)))
        return self.bend(y + F.pad(F.max_pool2d(x, 2), (0, 0, 0, 0, 0, y.shape[1] - x.shape[1])))


def _padded(x: Tensor) -> Tensor:
    """As TensorFlow pads before a stride of 2."""
    return F.pad(x, (0, 1, 0, 1))


def _stage(before: int, after: int) -> list[nn.Module]:
    return [_Block(before, after, 2), _Block(after, after), _Block(after, after)]


def _head(blocks: list[nn.Module], outputs: int) -> nn.Sequential:
    narrow = nn.Conv2d(128, 32, 1), _PReLU(32), _Block(32, 32)
    return nn.Sequential(*blocks, *narrow, nn.Flatten(), nn.Linear(32 * 9, outputs))


class FaceMesh(Network):
    """Takes N x 3 x 192 x 192 RGB in [-1, 1]: an upright face that fills two thirds of the side.

    Gives its vertices, as shares of the side from the middle, and the logit that it is a face.
    `mean` is the vertices of a usual face from the front.
    """

    mean: Tensor

    def __init__(self) -> None:
        super().__init__()
        widths = (16, 32), (32, 64), (64, 128), (128, 128)
        self.trunk = nn.Sequential(
            *(nn.Conv2d(3, 16, 3, 2), _PReLU(16), _Block(16, 16), _Block(16, 16)),
            *(block for pair in widths for block in _stage(*pair)),
        )
        self.place = _head(_stage(128, 128), 3 * VERTICES)
        self.judge = _head([_Block(128, 128, 2)], 1)
        self.register_buffer("mean", torch.zeros(VERTICES, 3))

    def forward(self, view: Tensor) -> tuple[Tensor, Tensor]:
        features = self.trunk(_padded(view / 2 + 0.5))
        vertices = self.place(features).reshape(-1, VERTICES, 3) / MESH_SIZE
        return torch.cat([vertices[..., :2] - 0.5, vertices[..., 2:]], 2), self.judge(features)
