"""Matchers' unit embeddings of many faces."""

from collections.abc import Callable

import numpy as np
import torch
from rich.progress import track
from torch import Tensor
from torch.nn import functional as F

from sfumato.pipeline.geometry import matcher_transform
from sfumato.runtime.alignment import MATCHER_SIZE
from sfumato.training.generated import cached
from sfumato.training.photos import Photos
from sfumato.training.pictures import to_batch
from sfumato.training.settings import TrainSettings

Matcher = Callable[[Tensor], Tensor]


def embed(matcher: Matcher, faces: Callable[[np.ndarray], Tensor], count: int) -> np.ndarray:
    """`faces` gives the batch for some of the numbers below `count`."""
    batches = track(np.array_split(np.arange(count), -(-count // 8)), "embedding")
    return torch.cat([F.normalize(matcher(faces(batch))) for batch in batches]).cpu().numpy()


def photo_embeddings(
    settings: TrainSettings, photos: Photos, matcher: Matcher, name: str
) -> Tensor:
    """One for each photo. They are cached under the matcher's `name`."""

    def faces(indices: np.ndarray) -> Tensor:
        crops = [
            photos.warp(i, matcher_transform(photos.landmarks_xy[i]), MATCHER_SIZE) for i in indices
        ]
        return to_batch(crops, settings.device)

    path = settings.cache(f"embeddings-{name}-{photos.digest}.npy")
    embeddings = cached(path, lambda: embed(matcher, faces, len(photos)))
    return torch.tensor(embeddings, device=settings.device)
