"""Imports the face mesh as it was published, and fits its mean face. It takes no steps."""

from pathlib import Path

import numpy as np
import torch

from sfumato.pipeline.compose.mesh import mesh_view
from sfumato.pipeline.compose.square import Square
from sfumato.pipeline.geometry import crop_transform
from sfumato.runtime.alignment import CROP_SIZE, MESH_SIZE
from sfumato.training.importers.face_mesh import read_face_mesh
from sfumato.training.photos import Photos
from sfumato.training.pictures import to_batch
from sfumato.training.settings import TrainSettings


@torch.no_grad()
def fit_mesh(settings: TrainSettings) -> Path:
    mesh, photos = read_face_mesh(settings.wheel("mediapipe")), Photos(settings)
    chosen = np.random.default_rng(settings.seed).permutation(len(photos))[
        : settings.samples or 300
    ]
    for index in chosen:
        crop = Square.of(crop_transform(photos.landmarks_xy[index]), CROP_SIZE)
        view = to_batch(
            [photos.warp(index, mesh_view(crop).to_pixels(MESH_SIZE), MESH_SIZE)], "cpu"
        )
        # With its mirror image, so that the mean faces the front.
        mesh.mean += mesh(torch.cat([view, view.flip(3)]))[0].mean(0) / len(chosen)
    mesh.save(checkpoint := settings.checkpoint("mesh"))
    return checkpoint
