"""Turns the detector's maps into faces."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import cv2
import numpy as np

from sfumato.pipeline.geometry import move_points

STRIDES = (8, 16, 32)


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
    candidates = []
    for stride, level in zip(STRIDES, maps, strict=True):
        scores = np.exp(-0.5 * np.logaddexp(0, -level[:2]).sum(0))
        for row, column in zip(*np.nonzero(scores >= threshold), strict=True):
            values = level[:, row, column].astype(np.float64)
            cell = np.array([column, row])
            size = np.exp(values[4:6]) * stride
            box = np.concatenate([(cell + values[2:4]) * stride - size / 2, size])
            points = (cell + values[6:].reshape(5, 2)) * stride
            candidates.append(Detection(box, points, float(scores[row, column])))
    return suppress(candidates)


def suppress(candidates: Sequence[Detection]) -> list[Detection]:
    """Keep the best of each group of overlapping detections."""
    boxes = [face.box.tolist() for face in candidates]
    kept = cv2.dnn.NMSBoxes(boxes, [face.score for face in candidates], 0, 0.3)
    return [candidates[index] for index in kept]
