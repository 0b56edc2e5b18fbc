"""Fine-tunes YuNet for tight crops, tilt and darkness.

Scenes are mosaics of tilted training photos. The published network labels each scene while it is
bright and whole, and its copy learns to give the same answer when the scene is cut, dim and noisy.
Its landmarks lean towards upright, so those are labelled on the photo before it is tilted.
Portraits alone cannot teach what is not a face, so the copy is held close to the original.
"""

import copy
from collections.abc import Sequence

import cv2
import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from sfumato.models.detector import STRIDES, Detector
from sfumato.pipeline.find.detections import decode
from sfumato.pipeline.geometry import move_points
from sfumato.training.augment import relight
from sfumato.training.importers.yunet import read_yunet
from sfumato.training.loop import Trainer
from sfumato.training.photos import Photos, read_photo
from sfumato.training.pictures import to_batch, to_pictures
from sfumato.training.settings import TrainSettings
from sfumato.training.soap import Soap

_SIDE = 320
_MARGIN = 32  # The teacher also sees this much around the student's picture.

# Column, row and stride of every output cell, in the order of the flattened maps.
_CELLS = np.array(
    [(x, y, s) for s in STRIDES for y in range(_SIDE // s) for x in range(_SIDE // s)]
)


def _landmark_targets(faces_xy: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """For each cell the nearest face's landmarks (10 x cells), and whether it lies on that face."""
    places, strides = _CELLS[:, :2], _CELLS[:, 2:]
    distances = np.linalg.norm((places * strides)[:, None] - faces_xy.mean(1), axis=2)
    nearest = faces_xy[distances.argmin(1)]
    reach = 1.2 * np.linalg.norm(nearest[:, :2].mean(1) - nearest[:, 3:].mean(1), axis=1) + 8
    return (nearest / strides[:, None] - places[:, None]).reshape(-1, 10).T, distances.min(
        1
    ) < reach


class DetectorTrainer(Trainer):
    network: Detector

    def __init__(self, settings: TrainSettings) -> None:
        self.settings = settings
        self.photos = Photos(settings)
        self.teacher = read_yunet(settings.wheel("yuface")).to(settings.device)
        self.network = copy.deepcopy(self.teacher).requires_grad_(True)
        # Batch norm is folded into the published weights, whose scales therefore differ widely.
        groups = [
            {"params": [p], "lr": 1.5e-3 * float(p.detach().square().mean().sqrt())}
            for p in self.network.parameters()
        ]
        self.optimisers = [Soap(groups, lr=0)]

    def _scene(self, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
        """A mosaic, and the landmarks of each tile's own face in the student's pixels."""
        side = _SIDE + 2 * _MARGIN
        cells = rng.choice([1, 2, 3, 6], p=[0.2, 0.3, 0.3, 0.2])
        cell = side // cells
        tiles, landmarks = [], []
        for place, index in enumerate(rng.integers(len(self.photos), size=cells * cells)):
            points = self.photos.landmarks_xy[index]
            face_px = 3 * np.hypot(*(points[:2].mean(0) - points[3:].mean(0)))
            scale = cell / face_px * rng.uniform(0.25, 1.0 if cells == 1 else 0.6)
            transform = cv2.getRotationMatrix2D((0, 0), rng.normal(0, 24), scale)
            transform[:, 2] = (
                cell * rng.normal(0.5, 0.07, 2) - move_points(points[2:3], transform)[0]
            )
            corner = np.array([place % cells, place // cells]) * cell - _MARGIN
            landmarks.append(move_points(points, transform) + corner)
            tiles.append(
                cv2.warpAffine(
                    read_photo(self.photos.paths[index]),
                    transform,
                    (cell, cell),
                    borderMode=cv2.BORDER_REFLECT,
                )
            )
        rows = [np.hstack(tiles[row * cells : (row + 1) * cells]) for row in range(cells)]
        return np.vstack(rows), np.array(landmarks)

    def _batch(
        self, rng: np.random.Generator, count: int
    ) -> tuple[Tensor, Tensor, Sequence[np.ndarray]]:
        """What the student sees, what the teacher sees, and the known landmarks."""
        scenes, landmarks = zip(*(self._scene(rng) for _ in range(count)), strict=True)
        whole = relight(to_batch(scenes, self.settings.device))
        cut = whole[:, :, _MARGIN:-_MARGIN, _MARGIN:-_MARGIN]
        light = (0.08 * torch.exp(8 * torch.rand_like(cut[:, :1, :1, :1]))).clamp_max(1)
        noise = 0.008 * (1 - light) * torch.randn_like(cut)
        return ((cut + 1) * light - 1 + noise).clamp(-1, 1), whole, landmarks

    def losses(self, rng: np.random.Generator, progress: float) -> dict[str, Tensor]:
        seen, whole, landmarks = self._batch(rng, self.settings.batch or 4)
        ours = torch.cat([level.flatten(2) for level in self.network(seen)], 2)
        levels = zip(self.teacher(whole), (_MARGIN // stride for stride in STRIDES), strict=True)
        theirs = torch.cat([level[:, :, rim:-rim, rim:-rim].flatten(2) for level, rim in levels], 2)
        points, known = zip(*(_landmark_targets(faces) for faces in landmarks), strict=True)
        wanted = torch.cat([theirs[:, :6], torch.tensor(np.array(points)).to(ours)], 1)
        error = F.smooth_l1_loss(ours, wanted, reduction="none", beta=0.1)
        face = theirs[:, 1:2].sigmoid()
        marked = face * torch.tensor(np.array(known)).to(ours)[:, None]
        return {
            "faces": (error[:, :6] * face).sum() / face.sum().clamp_min(1),
            "landmarks": 2 * (error[:, 6:] * marked).sum() / marked.sum().clamp_min(1),
            "elsewhere": 3 * error[:, :2].mean(),
        }

    def sheet(self, rng: np.random.Generator) -> list[Tensor]:
        seen, _, _ = self._batch(rng, 5)
        maps, drawn = self.network(seen), to_pictures(seen)
        for index, picture in enumerate(drawn):
            for face in decode([level[index].cpu().numpy() for level in maps], 0.5):
                cv2.rectangle(picture, face.box.astype(int).tolist(), (0, 255, 0))
                for point in face.landmarks_xy.astype(int).tolist():
                    cv2.circle(picture, point, 1, (255, 0, 0))
        return [to_batch(drawn)]
