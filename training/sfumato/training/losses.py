"""Loss terms from the identity hider paper."""

import math
from collections.abc import Sequence

import torch
from torch import Tensor, nn
from torch.nn import functional as F


def ohem_cross_entropy(
    logits: Tensor, labels: Tensor, confident: float = 0.7, least_share: float = 1 / 16
) -> Tensor:
    """Equation 1: the mean over hard pixels, and over at least `least_share` of all pixels."""
    losses = F.cross_entropy(logits, labels, reduction="none").flatten()
    hard = int((losses > -math.log(confident)).sum())
    return losses.topk(max(hard, int(len(losses) * least_share))).values.mean()


def adversarial(discriminator: nn.Module, fake: Tensor, real: Tensor) -> dict[str, Tensor]:
    """Equation 4, for both players. Each term's gradient reaches only its own player."""
    fooled = [F.relu(1 - scores).mean() for scores in discriminator.requires_grad_(False)(fake)]
    discriminator.requires_grad_(True)
    pairs = zip(discriminator(real), discriminator(fake[: len(real)].detach()), strict=True)
    caught = [F.relu(1 - genuine).mean() + F.relu(1 + forged).mean() for genuine, forged in pairs]
    return {"adversarial": torch.stack(fooled).sum(), "discriminator": torch.stack(caught).sum()}


def identity_distance(embedding: Tensor, target: Tensor) -> Tensor:
    """Equation 5."""
    return 1 - F.cosine_similarity(embedding, target).mean()


def attribute_distance(levels: Sequence[Tensor], targets: Sequence[Tensor]) -> Tensor:
    """Equation 6, relative to each level's variance so that shrinking the maps gains nothing."""
    pairs = zip(levels, targets, strict=True)
    return torch.stack([F.mse_loss(level, target) / target.var() for level, target in pairs]).mean()


def roughness(field: Tensor) -> Tensor:
    return field.diff(dim=2).square().mean() + field.diff(dim=3).square().mean()
