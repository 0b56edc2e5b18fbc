"""Decides, before any costly work, whether a face can be protected.

A face must clear `doubt` to get a new face, and keeps it until there is an `objection`. The gap
between the two keeps a track from flickering between a head and a mask.
"""

import numpy as np

from sfumato.pipeline.find.detections import Detection
from sfumato.pipeline.geometry import FFHQ_XY, crop_transform, fit_similarity, move_points
from sfumato.pipeline.results import Reason

SMALLEST_FACE_PX, _SMALLEST_KEPT_PX = 24, 21
SUSPECT_SCORE = 0.35  # From here up a face is masked at least.
SURE_SCORE, _LEAST_KEPT_SCORE = 0.65, 0.5
FAIR_QUALITY, _LEAST_KEPT_QUALITY = 0.2, 0.12
_TEMPLATE_BOX = Detection(np.array([53.0, 48, 150, 190]), FFHQ_XY, 1.0)


def from_landmarks(landmarks_xy: np.ndarray) -> Detection:
    """A caller's face, with the box that a face with those landmarks would have."""
    box = _TEMPLATE_BOX.moved(fit_similarity(FFHQ_XY, landmarks_xy)).box
    return Detection(box, landmarks_xy.astype(np.float64), 1.0)


def doubt(face: Detection, given: bool) -> Reason | None:
    """A caller vouches for the view of a face that it has `given`."""
    if face.score < SURE_SCORE:
        return Reason.UNCERTAIN
    if face.box[2:].max() < SMALLEST_FACE_PX:
        return Reason.TOO_SMALL
    return Reason.POOR_VIEW if face.quality < FAIR_QUALITY and not given else None


def objection(face: Detection, given: bool) -> Reason | None:
    if face.score < _LEAST_KEPT_SCORE:
        return Reason.UNCERTAIN
    left_eye, right_eye, _, left_mouth, right_mouth = face.landmarks_xy
    across, down = right_eye - left_eye, (left_mouth + right_mouth - left_eye - right_eye) / 2
    area = across[0] * down[1] - across[1] * down[0]
    if area < -0.1 * (down @ down):  # Left and right are swapped.
        return Reason.ALIGNMENT_FAILED
    if face.box[2:].max() < _SMALLEST_KEPT_PX:
        return Reason.TOO_SMALL
    if np.hypot(*down) < 2:
        return Reason.ALIGNMENT_FAILED
    if area < 0.25 * (down @ down):
        return Reason.TOO_TURNED
    # The new head is placed by the landmarks, and must cover the face that the box shows.
    transform = crop_transform(face.landmarks_xy)
    middle = move_points((face.box[:2] + face.box[2:] / 2)[None], transform)[0]
    extent = face.box[2:].max() * np.hypot(*transform[:, 0])
    if np.hypot(*(middle - (128, 140))) > 75 or not 110 < extent < 300:
        return Reason.ALIGNMENT_FAILED
    return Reason.POOR_VIEW if face.quality < _LEAST_KEPT_QUALITY and not given else None
