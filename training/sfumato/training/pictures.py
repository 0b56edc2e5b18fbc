"""Between uint8 pictures and torch batches."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
import torch
from PIL import Image
from torch import Tensor
from torch.nn import functional as F


def to_batch(pictures: Sequence[np.ndarray] | np.ndarray, device: str = "cpu") -> Tensor:
    """H x W x 3 uint8 pictures to a channels-last N x 3 x H x W batch in [-1, 1]."""
    return torch.from_numpy(np.stack(list(pictures))).to(device).permute(0, 3, 1, 2) / 127.5 - 1


def to_pictures(batch: Tensor) -> np.ndarray:
    scaled = (batch.detach().float().clamp(-1, 1) + 1) * 127.5
    return scaled.round().byte().permute(0, 2, 3, 1).contiguous().cpu().numpy()


def to_grey(batch: Tensor) -> Tensor:
    """Three equal channels."""
    return batch.mean(1, keepdim=True).expand_as(batch)


def write_sheet(path: Path, rows: Sequence[Tensor]) -> None:
    """One row of pictures for each batch, all scaled to the size of the largest."""
    size = max(row.shape[-1] for row in rows)
    strips = [np.hstack(list(to_pictures(F.interpolate(row, size)))) for row in rows]
    Image.fromarray(np.vstack(strips)).save(path)


def colour_classes(labels: Tensor) -> Tensor:
    """N x H x W classes as pictures."""
    palette = torch.rand(32, 3, generator=torch.Generator().manual_seed(3)) * 2 - 1
    return palette[labels.cpu()].permute(0, 3, 1, 2)
