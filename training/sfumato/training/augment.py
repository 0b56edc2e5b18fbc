"""Random changes of framing and exposure."""

import cv2
import numpy as np
import torch
from torch import Tensor


def jitter(
    rng: np.random.Generator, size: int, degrees: float, zoom: float, shift: float
) -> np.ndarray:
    """A transform about the middle of a square. Each argument is one standard deviation."""
    middle = (size - 1) / 2
    transform = cv2.getRotationMatrix2D(
        (middle, middle), rng.normal(0, degrees), np.exp(rng.normal(0, zoom))
    )
    return transform + np.hstack([np.zeros((2, 2)), rng.normal(0, shift * size, (2, 1))])


def mirror(size: int) -> np.ndarray:
    return np.array([[-1.0, 0, size - 1], [0, 1, 0]])


def soften(rng: np.random.Generator, picture: np.ndarray, share: float = 0.25) -> np.ndarray:
    """Now and then, what a small or distant face looks like."""
    if rng.random() > share:
        return picture
    factor = rng.uniform(0.25, 0.7)
    small = cv2.resize(picture, None, fx=factor, fy=factor, interpolation=cv2.INTER_AREA)
    return cv2.resize(small, picture.shape[1::-1])


def relight(batch: Tensor, amount: float = 1.0) -> Tensor:
    """Random gamma, gain, colour cast and saturation on a batch in [-1, 1]."""

    def factor(spread: float, channels: int = 1) -> Tensor:
        return torch.exp(amount * spread * torch.randn(len(batch), channels, 1, 1).to(batch))

    light = ((batch + 1) / 2).clamp_min(1e-4) ** factor(0.25) * factor(0.15) * factor(0.05, 3)
    grey = light.mean(1, keepdim=True)
    colourful = torch.rand_like(grey[:, :, :1, :1]) > 0.08 * amount
    return (grey + (light - grey) * factor(0.25) * colourful).clamp(0, 1) * 2 - 1
