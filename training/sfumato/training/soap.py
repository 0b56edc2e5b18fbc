"""SOAP (Vyas et al., 2024): Adam in the eigenbasis of each weight's gradient statistics.

On a CPU a step's forward and backward passes cost far more than these small matrix products,
so an optimiser that needs fewer steps is worth its arithmetic.
"""

from collections.abc import Iterable
from typing import Any

import torch
from torch import Tensor

_WIDEST = 640  # Longer axes are left unrotated: their eigenvectors would cost more than they save.
_REFRESH_STEPS = 25


def _rotate(matrix: Tensor, bases: list[Tensor | None], back: bool = False) -> Tensor:
    left, right = bases
    if left is not None:
        matrix = (left if back else left.T) @ matrix
    if right is not None:
        matrix = matrix @ (right.T if back else right)
    return matrix


class Soap(torch.optim.Optimizer):
    def __init__(
        self, parameters: Iterable[Any], lr: float, betas: tuple[float, float] = (0.9, 0.99)
    ) -> None:
        super().__init__(parameters, {"lr": lr, "betas": betas})

    @torch.no_grad()
    def step(self, closure: Any = None) -> Any:
        for group in self.param_groups:
            for weight in group["params"]:
                if weight.grad is not None:
                    gradient = weight.grad.reshape(len(weight), -1)
                    change = _direction(self.state[weight], gradient, *group["betas"])
                    weight.sub_(change.view(weight.shape), alpha=group["lr"])


def in_proportion(module: torch.nn.Module, rate: float) -> list[dict[str, Any]]:
    """Groups whose rates follow their weights' sizes, which folded batch norms spread widely."""
    return [
        {"params": [weight], "lr": rate * float(weight.detach().square().mean().sqrt())}
        for weight in module.parameters()
        if weight.requires_grad
    ]


def _direction(state: dict[str, Any], gradient: Tensor, beta1: float, beta2: float) -> Tensor:
    if not state:
        rotated = [min(gradient.shape) > 1 and size <= _WIDEST for size in gradient.shape]
        sizes = list(zip(gradient.shape, rotated, strict=True))
        state["step"] = 0
        state["mean"], state["square"] = torch.zeros_like(gradient), torch.zeros_like(gradient)
        state["grams"] = [gradient.new_zeros(n, n) if on else None for n, on in sizes]
        state["bases"] = [torch.eye(n).to(gradient) if on else None for n, on in sizes]
    state["step"] = step = state["step"] + 1
    bases = state["bases"]
    state["mean"].lerp_(gradient, 1 - beta1)
    state["square"].lerp_(_rotate(gradient, bases).square(), 1 - beta2)
    spread = (state["square"] / (1 - beta2**step)).sqrt_().add_(1e-10)
    direction = _rotate((_rotate(state["mean"], bases) / spread).clamp_(-2, 2), bases, back=True)

    for axis, gram in enumerate(state["grams"]):
        if gram is None:
            continue
        rows = gradient.T if axis else gradient
        gram.addmm_(rows, rows.T, beta=beta2, alpha=1 - beta2)
        if step % _REFRESH_STEPS == 0 or step in (1, 4, 10):
            # One power iteration follows the eigenvectors; the variances move with them.
            pushed = (gram / gram.trace().clamp_min(1e-30)) @ bases[axis] + 1e-7 * bases[axis]
            order = (pushed * bases[axis]).sum(0).argsort(descending=True)
            renewed = torch.linalg.qr(pushed[:, order]).Q
            shares = (renewed.T @ bases[axis]).square()
            state["square"] = state["square"] @ shares.T if axis else shares @ state["square"]
            bases[axis] = renewed
    return direction / (1 - beta1**step)
