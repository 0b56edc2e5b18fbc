"""Linear readings of gender from frozen networks' features.

A trained classifier has blind spots of its own, and a SAN finds them. The difference between
the genders' mean features has few, so moving along it moves classifiers that were never seen.
"""

from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional as F

from sfumato.training.ridge import Ridge

_GRID = 7
_COMPONENTS = 48


def descriptions(maps: Sequence[Tensor]) -> list[Tensor]:
    """Two vectors for each feature map: with the features' places, and without."""
    placed = [F.adaptive_avg_pool2d(m, min(_GRID, m.shape[-1])).flatten(1) for m in maps]
    return placed + [m.mean((2, 3)) for m in maps]


def _spread(features: Tensor) -> Tensor:
    spread = features.std(0)
    return spread + 0.3 * spread.mean() + 1e-6


def fit_estimator(features: Tensor, truth: Tensor) -> tuple[Tensor, Tensor, float]:
    """A logit's weights and bias, and its leave-one-out error with the classes weighed alike."""
    mean, spread = features.mean(0), _spread(features)
    ridge, targets = Ridge((features - mean) / spread, 1.0), truth.float() - truth.float().mean()
    weights, scores = ridge.fit(targets), ridge.left_out(targets)
    low, high = scores[~truth], scores[truth]
    middle = (low.mean() + high.mean()) / 2
    error = ((low > middle).float().mean() + (high < middle).float().mean()) / 2
    # Two Gaussians of one variance have a linear log-odds.
    variance = torch.cat([low - low.mean(), high - high.mean()]).square().mean() + 1e-3
    slope = (high.mean() - low.mean()).abs() / variance
    weights = slope * weights / spread
    return weights, -weights @ mean - slope * middle, error.item()


def fit_probe(features: Tensor, male: Tensor) -> Tensor:
    """D x 2 weights, by each of which the average man scores 2 above the average woman.

    The first follows the difference of the means, and the second is a heavily shrunk classifier.
    """
    across = features[male].mean(0) - features[~male].mean(0)
    spread = _spread(features)
    scaled = (features - features.mean(0)) / spread
    fitted = Ridge(scaled, features.shape[1] ** 0.5 / 8).fit(2.0 * male - 1)
    weights = torch.stack([across / spread, fitted], 1) / spread[:, None]
    return 2 * weights / (across @ weights).clamp_min(1e-9)


class Gap(NamedTuple):
    """How women and men differ in one kind of feature vector.

    No linear classifier, however it is trained, can tell two classes whose mean vectors are equal.
    Moving along the probes alone leaves them unequal: the retouching has side effects, and those
    are plainest in the directions in which real faces hardly vary. `whiten` weighs those most.
    """

    mean: Tensor
    probes: Tensor
    across: Tensor
    scale: Tensor
    components: Tensor
    damping: Tensor

    @classmethod
    def fit(cls, features: Tensor, male: Tensor) -> "Gap":
        men, women, spread = features[male].mean(0), features[~male].mean(0), _spread(features)
        within = (features - torch.where(male[:, None], men, women)) / spread
        rank = max(1, min(_COMPONENTS, len(within) - 2, within.shape[1] // 3))
        _, sizes, components = torch.svd_lowrank(within, rank, niter=3)
        damping = 1 - (sizes[-1] + 1e-6) / (sizes + 1e-6)
        parts = features.mean(0), fit_probe(features, male), men - women, 1 / spread
        gap = cls(*parts, components.contiguous(), damping)
        return gap._replace(scale=gap.scale / gap.whiten(gap.across).norm().clamp_min(1e-9))

    def whiten(self, vector: Tensor) -> Tensor:
        """In units of the gap's own length, with what varies between people counting for less."""
        scaled = vector * self.scale
        return scaled - (scaled @ self.components * self.damping) @ self.components.T

    def left(self, change: Tensor, push: Tensor) -> Tensor:
        """The whitened gap that would remain between the genders, after N changes like these."""
        return self.whiten(self.across - 2 * (push * change).sum(0) / push.square().sum())
