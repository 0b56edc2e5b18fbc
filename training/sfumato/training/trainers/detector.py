"""Fine-tunes YuNet for tight crops, tilt and darkness.

Scenes are mosaics of tilted training photos. The reference detector labels each scene while it is
bright and whole; the student sees it dimmed, noisy and cut.
"""

import cv2
import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from sfumato.models.detector import HEADS, STRIDES, Detector
from sfumato.pipeline.detections import decode
from sfumato.pipeline.geometry import move_points
from sfumato.runtime.sessions import open_session
from sfumato.training.augment import relight
from sfumato.training.importers.yunet import read_yunet
from sfumato.training.loop import Trainer
from sfumato.training.photos import Photos, read_photo
from sfumato.training.pictures import to_batch, to_pictures
from sfumato.training.settings import TrainSettings

_SIDE = 320
_MARGIN = 32  # The reference also sees this much around the student's picture.


class DetectorTrainer(Trainer):
    network: Detector

    def __init__(self, settings: TrainSettings) -> None:
        self.settings = settings
        self.photos = Photos(settings)
        self.reference = open_session(settings.teacher(), torch.get_num_threads())
        self.network = read_yunet(settings.wheel("yuface")).requires_grad_(True)
        # Batch norm is folded into the published weights, whose scales therefore differ widely.
        groups = [
            {"params": [p], "lr": 3e-4 * float(p.detach().square().mean().sqrt())}
            for p in self.network.parameters()
        ]
        self.optimisers = [torch.optim.Adam(groups)]

    def _scene(self, rng: np.random.Generator) -> np.ndarray:
        side = _SIDE + 2 * _MARGIN
        cells = rng.choice([1, 2, 3, 6], p=[0.35, 0.25, 0.2, 0.2])
        cell = side // cells
        tiles = []
        for index in rng.integers(len(self.photos), size=cells * cells):
            points = self.photos.landmarks_xy[index]
            face_px = 3 * np.hypot(*(points[:2].mean(0) - points[3:].mean(0)))
            scale = cell / face_px * rng.uniform(0.25, 1.0 if cells == 1 else 0.6)
            transform = cv2.getRotationMatrix2D((0, 0), rng.normal(0, 18), scale)
            transform[:, 2] = (
                cell * rng.normal(0.5, 0.07, 2) - move_points(points[2:3], transform)[0]
            )
            tiles.append(
                cv2.warpAffine(
                    read_photo(self.photos.paths[index]),
                    transform,
                    (cell, cell),
                    borderMode=cv2.BORDER_REFLECT,
                )
            )
        return np.vstack(
            [np.hstack(tiles[row * cells : (row + 1) * cells]) for row in range(cells)]
        )

    def _labels(self, scenes: np.ndarray) -> list[Tensor]:
        """The reference's maps, in the student's channel order and with probabilities as scores."""
        bgr = np.ascontiguousarray(scenes[..., ::-1].transpose(0, 3, 1, 2), np.float32)
        levels = []
        outputs = iter(
            self.reference.run(
                [f"{head}_{stride}" for stride in STRIDES for head in HEADS], {"input": bgr}
            )
        )
        for stride in STRIDES:
            cells, rim = scenes.shape[1] // stride, _MARGIN // stride
            level = np.concatenate([next(outputs) for _ in HEADS], 2).reshape(
                len(scenes), cells, cells, -1
            )
            levels.append(
                torch.tensor(level[:, rim:-rim, rim:-rim], device=self.settings.device).permute(
                    0, 3, 1, 2
                )
            )
        return levels

    def _batch(self, rng: np.random.Generator, count: int) -> tuple[Tensor, np.ndarray]:
        scenes = np.stack([self._scene(rng) for _ in range(count)])
        seen = relight(
            to_batch(scenes[:, _MARGIN:-_MARGIN, _MARGIN:-_MARGIN], self.settings.device), 0.5
        )
        light = (1.6 * torch.rand_like(seen[:, :1, :1, :1]) + 0.08).clamp_max(1)
        return ((seen + 1) * light - 1 + 0.012 * torch.randn_like(seen)).clamp(-1, 1), scenes

    def losses(self, rng: np.random.Generator, progress: float) -> dict[str, Tensor]:
        seen, scenes = self._batch(rng, self.settings.batch or 4)
        ours = torch.cat([level.flatten(2) for level in self.network(seen)], 2)
        theirs = torch.cat([level.flatten(2) for level in self._labels(scenes)], 2)
        face = theirs[:, 1:2] * (theirs[:, 1:2] > 0.1)
        count = face.sum().clamp_min(1)
        presence = F.binary_cross_entropy_with_logits(ours[:, 1], theirs[:, 1], reduction="sum")
        quality = F.binary_cross_entropy_with_logits(ours[:, :1], theirs[:, :1], reduction="none")
        place = F.smooth_l1_loss(ours[:, 2:], theirs[:, 2:], reduction="none", beta=0.1)
        return {
            "presence": presence / count,
            "quality": (quality * face).sum() / count,
            "place": 0.5 * (place * face).sum() / count,
        }

    def sheet(self, rng: np.random.Generator) -> list[Tensor]:
        seen, _ = self._batch(rng, 5)
        maps, drawn = self.network(seen), to_pictures(seen)
        for index, picture in enumerate(drawn):
            for face in decode([level[index].cpu().numpy() for level in maps], 0.5):
                cv2.rectangle(picture, face.box.astype(int).tolist(), (0, 255, 0))
                for point in face.landmarks_xy.astype(int).tolist():
                    cv2.circle(picture, point, 1, (255, 0, 0))
        return [to_batch(drawn)]
