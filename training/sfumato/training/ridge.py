"""Ridge regression, for the linear maps that trainers fit in closed form."""

import torch
from torch import Tensor


class Ridge:
    """For N x D centred `features`. `shrink` is in units of their mean variance."""

    def __init__(self, features: Tensor, shrink: float) -> None:
        # Of the two equal forms, this takes the one with the smaller matrix.
        wide = features.shape[1] > len(features)
        gram = features @ features.T if wide else features.T @ features
        gram.diagonal().add_(shrink * len(features) * features.square().mean() + 1e-9)
        solved = torch.linalg.solve(gram, features if wide else features.T)
        self._features, self._inverse = features, solved.T if wide else solved

    def fit(self, targets: Tensor) -> Tensor:
        """D weights for N centred targets, or D x K for N x K."""
        return self._inverse @ targets

    def left_out(self, targets: Tensor) -> Tensor:
        """What each of N targets is predicted to be by a fit to all the others."""
        leverage = (self._features * self._inverse.T).sum(1)
        return targets - (targets - self._features @ self.fit(targets)) / (1 - leverage)
