"""A face that was found, and how the published YuNet's maps turn into such faces."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import cv2
import numpy as np

from sfumato.kernels import candidates
from sfumato.pipeline.geometry import move_points

FAINT_SCORE = 0.2  # Enough to continue a track, but not to start one.


@dataclass(frozen=True, eq=False)
class Detection:
    """A face in frame pixels. `box` is (x, y, width, height); `landmarks_xy` is 5 x 2.

    `quality` says from 0 to 1 how good the view is for matching.
    """

    box: np.ndarray
    landmarks_xy: np.ndarray
    score: float
    quality: float = 1.0

    def moved(self, transform: np.ndarray) -> "Detection":
        """The same face after a scale, a shift or quarter turns."""
        corners = move_points(np.array([self.box[:2], self.box[:2] + self.box[2:]]), transform)
        box = np.concatenate([corners.min(0), np.ptp(corners, axis=0)])
        return replace(self, box=box, landmarks_xy=move_points(self.landmarks_xy, transform))


def decode(maps: Sequence[np.ndarray], threshold: float) -> list[Detection]:
    """The faces in one picture's 16 x H x W maps, best first."""
    _, scores, boxes, landmarks_xy = candidates.decode([level[None] for level in maps], threshold)
    kept = cv2.dnn.NMSBoxes(boxes.tolist(), scores.tolist(), 0, 0.3)
    return [Detection(boxes[row], landmarks_xy[row], float(scores[row])) for row in kept]
