"""Convolution blocks that several networks share."""

import torch
from torch import Tensor, nn


def imagenet_input(picture: Tensor) -> Tensor:
    """RGB in [-1, 1], scaled as networks that were trained on ImageNet expect."""
    # By plain numbers, since a CUDA graph cannot capture a new tensor's copy from the host.
    planes = zip(picture.split(1, 1), (0.485, 0.456, 0.406), (0.229, 0.224, 0.225), strict=True)
    return torch.cat([(plane / 2 + 0.5 - mean) / spread for plane, mean, spread in planes], 1)


def conv_bn(
    inputs: int, outputs: int, kernel: int = 3, stride: int = 1, groups: int = 1, relu: bool = True
) -> nn.Sequential:
    """Convolution, batch norm and ReLU: the form that every runtime fuses into one operation."""
    conv = nn.Conv2d(inputs, outputs, kernel, stride, kernel // 2, groups=groups, bias=False)
    layers = nn.Sequential(conv, nn.BatchNorm2d(outputs))
    return layers.append(nn.ReLU(inplace=True)) if relu else layers


def conv_leaky(inputs: int, outputs: int, kernel: int = 3, stride: int = 1) -> nn.Sequential:
    """Convolution and leaky ReLU, for networks whose batches are too small for batch norm."""
    conv = nn.Conv2d(inputs, outputs, kernel, stride, (kernel - 1) // 2)
    nn.init.kaiming_normal_(conv.weight, a=0.2)
    return nn.Sequential(conv, nn.LeakyReLU(0.2, inplace=True))


class Residual(nn.Module):
    """The basic block of a ResNet-18."""

    def __init__(self, inputs: int, outputs: int, stride: int) -> None:
        super().__init__()
        self.body = nn.Sequential(
            conv_bn(inputs, outputs, 3, stride), conv_bn(outputs, outputs, relu=False)
        )
        self.skip = conv_bn(inputs, outputs, 1, stride, relu=False) if stride > 1 else nn.Identity()

    def forward(self, x: Tensor) -> Tensor:
        return torch.relu(self.body(x) + self.skip(x))
