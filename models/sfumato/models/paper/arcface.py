"""ArcFace's IResNet, with the tensor names of InsightFace's `backbone.pth` files."""

from collections.abc import Sequence

from torch import Tensor, nn
from torch.nn import functional as F

from sfumato.models.encoder import Encoder


class _Block(nn.Module):
    def __init__(self, inputs: int, outputs: int, stride: int) -> None:
        super().__init__()
        self.bn1 = nn.BatchNorm2d(inputs)
        self.conv1 = nn.Conv2d(inputs, outputs, 3, 1, 1, bias=False)
        self.bn2, self.prelu = nn.BatchNorm2d(outputs), nn.PReLU(outputs)
        self.conv2 = nn.Conv2d(outputs, outputs, 3, stride, 1, bias=False)
        self.bn3 = nn.BatchNorm2d(outputs)
        self.downsample: nn.Module = nn.Identity()
        if stride > 1:
            self.downsample = nn.Sequential(
                nn.Conv2d(inputs, outputs, 1, stride, bias=False), nn.BatchNorm2d(outputs)
            )

    def forward(self, x: Tensor) -> Tensor:
        hidden = self.prelu(self.bn2(self.conv1(self.bn1(x))))
        return self.bn3(self.conv2(hidden)) + self.downsample(x)


class ArcFace(Encoder):
    """The default depths are IResNet-50's."""

    def __init__(
        self, depths: Sequence[int] = (3, 4, 14, 3), width: int = 64, embedding_size: int = 512
    ) -> None:
        super().__init__(depths=depths, width=width, embedding_size=embedding_size)
        self.conv1 = nn.Conv2d(3, width, 3, 1, 1, bias=False)
        self.bn1, self.prelu = nn.BatchNorm2d(width), nn.PReLU(width)
        inputs = width
        for stage, depth in enumerate(depths):
            outputs = width << stage
            blocks = [
                _Block(inputs, outputs, 2),
                *(_Block(outputs, outputs, 1) for _ in range(depth - 1)),
            ]
            self.add_module(f"layer{stage + 1}", nn.Sequential(*blocks))
            inputs = outputs
        self.bn2, self.flatten = nn.BatchNorm2d(inputs), nn.Flatten()
        self.fc, self.features = (
            nn.Linear(inputs * 49, embedding_size),
            nn.BatchNorm1d(embedding_size),
        )

    def middle(self, face: Tensor) -> Tensor:
        for layer in list(self.children())[:6]:
            face = layer(face)
        return F.avg_pool2d(face, 2).flatten(1)

    def forward(self, face: Tensor) -> Tensor:
        for layer in self.children():
            face = layer(face)
        return face
