"""The identity encoder: a MobileFaceNet-like student with plain ReLUs."""

from collections.abc import Sequence

from torch import Tensor, nn
from torch.nn import functional as F

from sfumato.models.layers import conv_bn
from sfumato.models.network import Network


class Bottleneck(nn.Module):
    """An inverted residual beside a linear depthwise path.

    The linear path stands in for the negative slopes of PReLU, which ONNX Runtime cannot fuse.
    """

    def __init__(self, inputs: int, hidden: int, outputs: int, stride: int = 1) -> None:
        super().__init__()
        self.body = nn.Sequential(
            conv_bn(inputs, hidden, 1),
            conv_bn(hidden, hidden, 3, stride, groups=hidden),
            nn.Conv2d(hidden, outputs, 1),
        )
        self.linear = nn.Conv2d(
            inputs, outputs, 3, stride, 1, bias=False, groups=1 if stride > 1 else inputs
        )
        if stride == 1:
            nn.init.dirac_(self.linear.weight, groups=inputs)

    def forward(self, x: Tensor) -> Tensor:
        return self.body(x) + self.linear(x)


class Encoder(Network):
    """N x 3 x 112 x 112 RGB in [-1, 1], on the ArcFace points, to an unnormalised embedding."""

    def middle(self, face: Tensor) -> Tensor:
        """N x D from the middle of the network, where gender and age are still plain to read."""
        raise NotImplementedError


class IdentityEncoder(Encoder):
    """`hidden` has the inner widths of each run of blocks, and last that of the head."""

    def __init__(
        self, embedding_size: int = 128, hidden: Sequence[int] = (160, 320, 384, 640, 384, 768)
    ) -> None:
        super().__init__(embedding_size=embedding_size, hidden=hidden)
        *runs, head = hidden
        self.blocks = nn.Sequential(
            nn.Sequential(conv_bn(3, 32, 5, 2), conv_bn(32, 96, 3, 2), nn.Conv2d(96, 64, 1)),
            *(Bottleneck(64, runs[0], 64) for _ in range(4)),
            Bottleneck(64, runs[1], 128, stride=2),
            *(Bottleneck(128, runs[2], 128) for _ in range(6)),
            Bottleneck(128, runs[3], 128, stride=2),
            *(Bottleneck(128, runs[4], 128) for _ in range(2)),
            nn.Sequential(
                conv_bn(128, head, 1),
                nn.Conv2d(head, head, 7, groups=head),
                nn.Flatten(),
                nn.Linear(head, embedding_size),
            ),
        )

    def middle(self, face: Tensor) -> Tensor:
        return F.avg_pool2d(self.blocks[:12](face), 2).flatten(1)

    def forward(self, face: Tensor) -> Tensor:
        return self.blocks(face)
