"""Gives a look the features that an identity asks for, before it is drawn.

DisenNet can only move and shade what is there. The generator can draw a broader nose, fuller lips
or other brows, and they come out as a face's own.
"""

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from sfumato.models.generator import LATENT_SIZE

# The 16, 32 and 64 px styles. Those before set the pose and the outline, and the last the colours.
_FIRST, _LEVELS, _AFTER = 2, 3, 1
# Of the steps that it learnt. Whole ones match better, but make a look resemble its owner.
SERVED_SHARE = 0.7


class Shaper(nn.Module):
    """A linear map. Its steps are in standard deviations, along `axes` on which looks differ."""

    mean_style: Tensor
    axes: Tensor
    spreads: Tensor

    def __init__(self, embedding_size: int, axis_count: int) -> None:
        super().__init__()
        self.to_steps = nn.Linear(embedding_size + axis_count, _LEVELS * axis_count, bias=False)
        nn.init.zeros_(self.to_steps.weight)
        self.register_buffer("mean_style", torch.zeros(LATENT_SIZE))
        self.register_buffer("axes", torch.zeros(axis_count, LATENT_SIZE))
        self.register_buffer("spreads", torch.ones(axis_count))

    def fit_axes(self, looks: Tensor, held: Tensor) -> None:
        """No step will change what the K x 512 linear maps `held` read from a style."""
        centred = (looks - looks.mean(0)).double()
        read = centred @ held.double().T
        free = centred - read @ torch.linalg.pinv(read) @ centred
        variances, axes = torch.linalg.eigh(free.T @ free / len(free))
        variances, axes = variances[-len(self.axes) :], axes.T[-len(self.axes) :]
        self.mean_style.copy_(looks.mean(0))
        self.axes.copy_(axes * (variances > 1e-9)[:, None])
        self.spreads.copy_(variances.clamp(min=1e-4).sqrt())

    def steps(self, identity: Tensor, styles: Tensor) -> Tensor:
        """N x levels x axes, for an embedding of unit variance about the mean face."""
        own = (styles[:, -1] - self.mean_style) @ self.axes.T / self.spreads
        return self.to_steps(torch.cat([identity, own], 1)).unflatten(1, (_LEVELS, -1))

    def moved(self, styles: Tensor, steps: Tensor) -> Tensor:
        return styles + F.pad((steps * self.spreads) @ self.axes, (0, 0, _FIRST, _AFTER))
