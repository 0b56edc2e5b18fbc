"""Penalties on the ways in which a SAN's retouching stops looking like a photo."""

import torch
from torch import Tensor
from torch.nn import functional as F

from sfumato.models.parser import CLASSES
from sfumato.training.celebamask import PARTS
from sfumato.training.losses import roughness

_PARTS = {
    "background": ("background",),
    "features": ("brows", "eyes", "nose", "l_brow", "r_brow", "l_eye", "r_eye", "eye_g", "mouth"),
    "lips": ("lips", "u_lip", "l_lip"),
}


def _areas(logits: Tensor, size: torch.Size) -> list[Tensor]:
    """The chances of `_PARTS`, from a parser with our classes or with CelebAMask-HQ's."""
    names = CLASSES if logits.shape[1] == len(CLASSES) else ("background", *PARTS)
    chances = F.interpolate(logits.softmax(1), size, mode="bilinear")
    groups = ([name in part for name in names] for part in _PARTS.values())
    return [chances[:, group].sum(1, keepdim=True) for group in groups]


def blemishes(logits: Tensor, paint: Tensor) -> dict[str, Tensor]:
    """`logits` are the parser's for the real faces; `paint` is that of `San.fields`.

    Faint patterns sway classifiers and are plain to see on even skin or a wall. A square would
    cost them almost nothing, so spill and streaks are absolute values.
    """
    background, features, lips = _areas(logits, paint.shape[2:])
    tones = paint[:, :4]
    plain = 1 - F.max_pool2d(features + lips, 7, 1, 3)
    fine = tones - F.avg_pool2d(tones, 11, 1, 5)
    return {
        "spill": (paint.abs() * background).mean(),
        "blotches": (paint.abs() * plain).mean(),
        "streaks": (fine.abs() * plain).mean(),
        "rough": roughness(tones),
        "chroma": (tones[:, 1:].square() * (1 - 0.7 * lips)).mean(),
    }
