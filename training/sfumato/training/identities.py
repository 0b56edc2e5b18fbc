"""The identities that DisenNet practises on: embeddings, drawn so that no group is left behind."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

_FLOOR = 0.15  # On the variances, as a share of their mean. It covers faces that the photos lack.
_MEMORY = 300  # A group's mismatch is a running mean over about so many of its faces.
_DOUBLING = 0.04  # A group whose mismatch is higher by this much is drawn twice as often.


class Identities:
    """Groups are drawn evenly whatever their size, and then more often the worse they match."""

    def __init__(self, parts: Sequence[Tensor], groups: Sequence[str]) -> None:
        """`parts` are each encoder's unit embeddings of the photos, and `groups` their labels."""
        self.real, self.sizes = torch.cat(list(parts), 1), [part.shape[1] for part in parts]
        self.names, group_of = np.unique(groups, return_inverse=True)
        self._members = [np.flatnonzero(group_of == group) for group in range(len(self.names))]
        self._means = torch.stack([self.real[members].mean(0) for members in self._members])
        covariance = torch.cov((self.real - self._means[group_of]).T)
        floor = _FLOOR * covariance.diagonal().mean() * torch.eye(len(covariance)).to(covariance)
        self._spread = torch.linalg.cholesky(covariance + floor)
        self.mismatch = np.zeros(len(self.names))
        self._seen = np.zeros(len(self.names))

    def draw(self, rng: np.random.Generator, count: int) -> tuple[Tensor, np.ndarray]:
        """Embeddings and their groups. Each lies between a real person and the group's Gaussian."""
        chances = np.exp2(self.mismatch / _DOUBLING * min(1, self._seen.min() / _MEMORY))
        groups = rng.choice(len(chances), count, p=chances / chances.sum())
        means = self._means[groups]
        real = self.real[[rng.choice(self._members[group]) for group in groups]] - means
        angle = torch.rand_like(real[:, :1]) * torch.pi / 2
        drawn = means + angle.cos() * real + angle.sin() * (torch.randn_like(real) @ self._spread.T)
        return torch.cat([F.normalize(part) for part in drawn.split(self.sizes, 1)], 1), groups

    def record(self, groups: np.ndarray, mismatches: Tensor) -> None:
        for group, mismatch in zip(groups, mismatches.tolist(), strict=True):
            self._seen[group] = min(self._seen[group] + 1, _MEMORY)
            self.mismatch[group] += (mismatch - self.mismatch[group]) / self._seen[group]
