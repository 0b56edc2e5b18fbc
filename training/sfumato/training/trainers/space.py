"""Fits the space of identities. It takes no steps, and every gallery of pseudonyms rests on it."""

from pathlib import Path

import numpy as np
import torch
from rich.progress import track
from torch.nn import functional as F

from sfumato.models.encoder import IdentityEncoder
from sfumato.models.space import IdentitySpace
from sfumato.pipeline.geometry import matcher_transform
from sfumato.runtime.alignment import MATCHER_SIZE
from sfumato.training.photos import Photos
from sfumato.training.pictures import to_batch
from sfumato.training.settings import TrainingError, TrainSettings


@torch.no_grad()
def fit_space(settings: TrainSettings) -> Path:
    if (checkpoint := settings.checkpoint("space")).exists():
        raise TrainingError(f"a new space breaks every gallery: delete {checkpoint} to fit one")
    encoders = [IdentityEncoder.load(settings.trained(name)) for name in ("encoder", "encoder2")]
    photos, rows = Photos(settings), []
    for batch in track(np.array_split(np.arange(len(photos)), -(-len(photos) // 8)), "embedding"):
        faces = to_batch(
            [photos.warp(i, matcher_transform(photos.landmarks_xy[i]), MATCHER_SIZE) for i in batch]
        )
        rows.append(torch.cat([F.normalize(encoder(faces)) for encoder in encoders], 1))
    both = torch.cat(rows)
    space = IdentitySpace(*(encoder.config["embedding_size"] for encoder in encoders))
    space.mean.copy_(both.mean(0))
    space.axes.copy_(torch.linalg.eigh(both.T.cov()).eigenvectors.flip(1)[:, : space.axes.shape[1]])
    space.save(checkpoint)
    return checkpoint
