"""The face parser: a small U-Net that also reads the head's pose."""

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from sfumato.models.layers import conv_bn
from sfumato.models.network import Network

CLASSES = ("background", "skin", "brows", "eyes", "nose", "lips", "rest of person")
PARSER_SIZE, MASK_SIZE = 128, 64
POSE_UNIT_DEGREES = 15.0


class Parser(Network):
    """N x 3 x 128 x 128 RGB in [-1, 1] to 64 x 64 class logits, and yaw and pitch in degrees.

    With `gestures` it can also `watch`. Its classes then carry on behind what is in front.
    """

    def __init__(self, classes: int = len(CLASSES), gestures: bool = False) -> None:
        super().__init__(classes=classes, gestures=gestures)
        self.down = nn.ModuleList(
            [
                conv_bn(3, 16, 5, 2),
                nn.Sequential(conv_bn(16, 32, 3, 2), conv_bn(32, 32)),
                nn.Sequential(conv_bn(32, 64, 3, 2), conv_bn(64, 64)),
                nn.Sequential(conv_bn(64, 96, 3, 2), conv_bn(96, 96), conv_bn(96, 96)),
            ]
        )
        self.summary = nn.Sequential(
            conv_bn(96, 32, 3, 2), nn.Flatten(), nn.Linear(512, 96), nn.ReLU()
        )
        self.pose = nn.Linear(96, 2)
        self.narrow = nn.ModuleList(nn.Conv2d(a, b, 1) for a, b in ((96, 64), (64, 32), (32, 16)))
        self.up = nn.ModuleList(conv_bn(width, width) for width in (64, 32, 16))
        self.classify = nn.Conv2d(16, classes, 1)
        if gestures:
            self.front = nn.Sequential(conv_bn(32, 16), nn.Conv2d(16, 1, 1))
            self.front_edge = nn.Conv2d(16, 1, 3, padding=1)

    @classmethod
    def migrated(cls, tensors: dict[str, Tensor]) -> dict[str, Tensor]:
        """Checkpoints of release e530e94 also have layers that mark the lips and eyes."""
        return {name: tensor for name, tensor in tensors.items() if not name.startswith("mark.")}

    def _levels(self, crop: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """A summary, and the features at 32 and 64 cells."""
        skips = [crop]
        for stage in self.down:
            skips.append(stage(skips[-1]))
        summary = self.summary(skips[-1])
        levels = [skips.pop() + summary[:, :, None, None]]
        for narrow, up in zip(self.narrow, self.up, strict=True):
            levels.append(up(F.interpolate(narrow(levels[-1]), scale_factor=2) + skips.pop()))
        return summary, levels[-2], levels[-1]

    def forward(self, crop: Tensor) -> tuple[Tensor, Tensor]:
        summary, _, fine = self._levels(crop)
        return self.classify(fine), self.pose(summary) * POSE_UNIT_DEGREES

    def watch(self, crop: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """As `forward`; then logits that a thing is in front."""
        summary, coarse, fine = self._levels(crop)
        front = F.interpolate(self.front(coarse), scale_factor=2, mode="bilinear")
        pose = self.pose(summary) * POSE_UNIT_DEGREES
        return self.classify(fine), pose, front + self.front_edge(fine)


def layout_of(logits: Tensor) -> Tensor:
    """Hard one-hot classes. Confidences would carry traces of the face's texture."""
    classes = torch.arange(logits.shape[1], device=logits.device)[None, :, None, None]
    return (logits.argmax(1, keepdim=True) == classes).to(logits.dtype)
