"""Reads MobileStyleGAN from the OpenVINO files in its author's `random-face` wheel."""

import math
import zipfile
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import torch
from torch import Tensor, nn

from sfumato.models.generator import Mapping, Modulate, StyledConv, Trunk, inverse_haar

_WIDTHS = [(512, 512, 512)] * 4 + [(512, 256, 256), (256, 128, 128), (128, 64, 64)]


class MobileStyleGan(nn.Module):
    """The published 1024 px network: the teacher of the compact generator."""

    def __init__(self) -> None:
        super().__init__()
        self.mapping = Mapping()
        self.trunk = Trunk(_WIDTHS)
        self.modulate = Modulate(64)
        self.to_bands = nn.Conv2d(64, 12, 1)

    def finish(self, features: Tensor, style: Tensor, done: int) -> Tensor:
        """The 1024 px picture, from the features after the first `done` blocks."""
        for block in self.trunk.blocks[done:]:
            features = block(features, style)
        return inverse_haar(self.to_bands(self.modulate.scale(features, style)))


class _Graph:
    """The float constants of an OpenVINO graph, by name and by the layers that use them."""

    def __init__(self, wheel: zipfile.ZipFile, name: str) -> None:
        root = ElementTree.fromstring(wheel.read(f"random_face/data/{name}.xml"))
        blob = wheel.read(f"random_face/data/{name}.bin")
        self.named: dict[str, Tensor] = {}
        by_id, kinds = {}, {}
        for layer in root.iterfind("layers/layer"):
            kinds[layer.attrib["id"]] = layer.attrib["type"]
            for data in layer.iterfind("data[@element_type='f32'][@offset]"):
                shape = [int(size) for size in data.attrib["shape"].split(",") if size.strip()]
                flat = np.frombuffer(blob, "<f4", math.prod(shape), int(data.attrib["offset"]))
                tensor = torch.tensor(flat).reshape(shape)
                by_id[layer.attrib["id"]] = self.named[layer.attrib["name"]] = tensor
        edges = sorted(root.iterfind("edges/edge"), key=lambda edge: int(edge.attrib["to-layer"]))
        self._uses = [
            (kinds[edge.attrib["to-layer"]], by_id[edge.attrib["from-layer"]])
            for edge in edges
            if edge.attrib["from-layer"] in by_id
        ]

    def used_by(self, kind: str) -> list[Tensor]:
        return [tensor for user, tensor in self._uses if user == kind]


def _band_order(channels: int) -> Tensor:
    """The published order interleaves the three detail bands; ours keeps each band together."""
    quarter = channels // 4
    return torch.cat(
        [torch.arange(quarter), torch.arange(quarter, channels).view(-1, 3).T.flatten()]
    )


def _fill(layer: nn.Linear | nn.Conv2d, weight: Tensor, bias: Tensor, banded: bool = False) -> None:
    order = _band_order(len(weight)) if banded else slice(None)
    layer.load_state_dict({"weight": weight[order], "bias": bias.flatten()[order]})


def read_mobile_stylegan(wheel_path: Path) -> MobileStyleGan:
    """The frozen network, without noise above 64 x 64, which a student could not predict."""
    with zipfile.ZipFile(wheel_path) as wheel:
        mapping, synthesis = _Graph(wheel, "MappingNetwork"), _Graph(wheel, "SynthesisNetwork")
    network = MobileStyleGan().eval().requires_grad_(False)
    pairs = zip(mapping.used_by("MatMul"), mapping.used_by("Reshape"), strict=True)
    for layer, (weight, bias) in zip(network.mapping.layers, pairs, strict=True):
        layer.load_state_dict({"weight": weight, "bias": bias})

    named = synthesis.named
    mixes = iter(synthesis.used_by("Convolution"))
    noises = (
        noise for noise in synthesis.used_by("Add") if noise.ndim == 4 and noise.shape[1] == 1
    )

    def fill_modulation(layer: Modulate, name: str, gain: float = 1, banded: bool = False) -> None:
        weight, bias = named[f"{name}.modulation.weight"], named[f"{name}.modulation.bias"]
        _fill(layer, weight * gain, bias * gain, banded)

    def fill_conv(conv: StyledConv, name: str, banded: bool) -> None:
        fill_modulation(conv.modulate, f"{name}.conv", 1 / math.sqrt(9 * conv.mix.in_channels))
        _fill(conv.mix, next(mixes), named[f"{name}.bias"], banded)
        if isinstance(conv.spatial, nn.Conv2d):
            conv.spatial.weight.copy_(named[f"{name}.conv.weight_dw"].flatten(1, 2))
        noise = next(noises)
        if noise.shape[-1] <= 64:
            conv.noise.copy_(noise)

    network.trunk.constant.copy_(named["m.input.input"])
    fill_conv(network.trunk.first, "m.conv1", banded=True)
    for index in range(len(_WIDTHS)):
        block, name = network.trunk.block(index), f"m.layers.{index}"
        fill_modulation(block.up, f"{name}.up", banded=True)
        fill_conv(block.first, f"{name}.conv1", banded=False)
        fill_conv(block.second, f"{name}.conv2", banded=index < len(_WIDTHS) - 1)
    fill_modulation(network.modulate, "m.layers.6.to_img.conv", 1 / math.sqrt(64))
    _fill(network.to_bands, next(mixes), named["m.layers.6.to_img.bias"], banded=True)
    return network
