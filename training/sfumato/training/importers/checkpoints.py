"""Reads users' StyleGAN2 and ArcFace checkpoints. Only tensors are loaded, never code."""

import argparse
import pickle
import re
from itertools import count, takewhile
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from sfumato.models.network import Network
from sfumato.models.paper.arcface import ArcFace
from sfumato.models.paper.stylegan2 import StyleGan2
from sfumato.training.settings import TrainingError


def _read(path: Path) -> dict[str, Any]:
    try:
        # rosinality's trainer stores its command-line arguments beside the tensors.
        with torch.serialization.safe_globals([argparse.Namespace]):
            return dict(torch.load(path, map_location="cpu", weights_only=True))
    except (
        pickle.UnpicklingError,
        RuntimeError,
        EOFError,
        TypeError,
        ValueError,
        KeyError,
        IndexError,
    ) as error:
        raise TrainingError(f"{path} is not a torch checkpoint of plain tensors") from error


def _unwrapped(state: dict[str, Tensor]) -> dict[str, Tensor]:
    return {name.removeprefix("module."): value for name, value in state.items()}


def _numbered(state: dict[str, Tensor], pattern: str) -> list[Tensor]:
    return [state[key] for key in takewhile(state.__contains__, map(pattern.format, count()))]


def _fill(network: Network, state: dict[str, Tensor], path: Path) -> None:
    try:
        network.load_state_dict(state)
    except RuntimeError as error:
        raise TrainingError(
            f"{path} does not fit {type(network).__name__}: {str(error)[:400]}"
        ) from error


def read_stylegan2(path: Path) -> StyleGan2:
    """A checkpoint of rosinality/stylegan2-pytorch, of any size, or its `g_ema` alone."""
    stored = _read(path)
    state = {}
    for name, value in _unwrapped(stored.get("g_ema", stored)).items():
        if not name.endswith(".kernel"):  # The blur filter is fixed.
            state[re.sub(r"^style\.(\d+)", lambda found: f"dense.{int(found[1]) - 1}", name)] = (
                value
            )
    if "to_rgb1.conv.weight" not in state:
        raise TrainingError(f"{path} is not a rosinality-format StyleGAN2: it has no g_ema tensors")
    outputs = [state["to_rgb1.conv.weight"], *_numbered(state, "to_rgbs.{}.conv.weight")]
    generator = StyleGan2(
        tuple(weight.shape[2] for weight in outputs), len(_numbered(state, "dense.{}.weight"))
    )
    # Early checkpoints hold no noise maps; any fixed ones will do.
    kept = {
        name: value
        for name, value in generator.state_dict().items()
        if name.startswith(("noises.", "mean_style"))
    }
    _fill(generator, kept | state, path)
    generator.measure_mean_style()
    return generator


def read_arcface(path: Path) -> ArcFace:
    """An IResNet `backbone.pth` of InsightFace's arcface_torch, of any depth."""
    state = _unwrapped(_read(path))
    if not {"conv1.weight", "fc.weight", "layer1.0.prelu.weight"} <= state.keys():
        raise TrainingError(f"{path} is not an InsightFace IResNet backbone")
    depths = [len(_numbered(state, f"layer{stage}.{{}}.conv1.weight")) for stage in (1, 2, 3, 4)]
    encoder = ArcFace(depths, len(state["conv1.weight"]), len(state["fc.weight"]))
    _fill(encoder, state, path)
    return encoder
