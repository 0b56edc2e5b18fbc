"""A published ImageNet ResNet-18 or ResNet-34, as a source of general features."""

from pathlib import Path

import torch
from safetensors import SafetensorError
from safetensors.torch import load_file
from torch import Tensor
from torch.nn import functional as F

from sfumato.models.layers import imagenet_input
from sfumato.models.verifier import Judge
from sfumato.training.settings import TrainingError


def _read(path: Path, device: str) -> dict[str, Tensor]:
    """Safetensors weights under the usual names: conv1, bn1, layer1.0.conv1 and so on."""
    try:
        stored = load_file(path, device)
    except (OSError, SafetensorError) as error:
        raise TrainingError(f"{path} is not a safetensors file: {error}") from None
    if "layer4.1.conv2.weight" not in stored or "layer1.0.conv3.weight" in stored:
        raise TrainingError(f"{path} is not a ResNet-18 or ResNet-34")
    return stored


def start_judge(judge: Judge, path: Path) -> None:
    """Give the verifier's judge the first blocks of a published ResNet."""
    stored = _read(path, "cpu")
    names = {"stem.0": "conv1", "stem.1": "bn1"}
    for index in range(len(judge.blocks)):
        ours, theirs = f"blocks.{index}", f"layer{index // 2 + 1}.{index % 2}"
        for step in (0, 1):
            names[f"{ours}.body.{step}.0"] = f"{theirs}.conv{step + 1}"
            names[f"{ours}.body.{step}.1"] = f"{theirs}.bn{step + 1}"
            names[f"{ours}.skip.{step}"] = f"{theirs}.downsample.{step}"
    for key, value in judge.state_dict().items():
        module, _, part = key.rpartition(".")
        if module in names and value.is_floating_point():
            if value.shape != (published := stored[f"{names[module]}.{part}"]).shape:
                raise TrainingError(f"{path} does not have the widths of a ResNet-18")
            value.copy_(published)


class ResNet:
    def __init__(self, path: Path, device: str) -> None:
        stored = _read(path, device)
        self._convs: dict[str, tuple[Tensor, Tensor]] = {}
        for key in (key for key in stored if key.endswith(".running_var")):
            norm = key.removesuffix(".running_var")
            conv = norm.replace("bn", "conv").replace("downsample.1", "downsample.0")
            scale = stored[f"{norm}.weight"] * torch.rsqrt(stored[key] + 1e-5)
            weight = stored[f"{conv}.weight"] * scale[:, None, None, None]
            self._convs[conv] = (
                weight.contiguous(memory_format=torch.channels_last),
                stored[f"{norm}.bias"] - stored[f"{norm}.running_mean"] * scale,
            )

    def _conv(self, name: str, x: Tensor, stride: int = 1) -> Tensor:
        weight, bias = self._convs[name]
        return F.conv2d(x, weight, bias, stride, weight.shape[-1] // 2)

    def stages(self, picture: Tensor) -> list[Tensor]:
        """The outputs of the four stages, for RGB in [-1, 1]."""
        x = F.relu(self._conv("conv1", imagenet_input(picture), 2))
        x, stages = F.max_pool2d(x, 3, 2, 1), []
        for stage in range(1, 5):
            block = 0
            while f"{(name := f'layer{stage}.{block}')}.conv1" in self._convs:
                stride = 2 if stage > 1 and block == 0 else 1
                inner = F.relu(self._conv(f"{name}.conv1", x, stride))
                x = self._conv(f"{name}.downsample.0", x, 2) if stride == 2 else x
                x, block = F.relu(x + self._conv(f"{name}.conv2", inner)), block + 1
            stages.append(x)
        return stages
