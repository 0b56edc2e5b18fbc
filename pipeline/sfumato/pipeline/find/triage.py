"""Decides, before any costly work, whether a face can be protected.

A face must clear `doubt` to get a new face, and is read unless there is an `objection`. The gap
between the two keeps a track from flickering between a head and a mask.
"""

from itertools import starmap

import numpy as np

from sfumato.pipeline.find.detections import Detection
from sfumato.pipeline.geometry import FFHQ_XY, crop_transform, fit_similarity
from sfumato.pipeline.results import Reason

SMALLEST_FACE_PX, _SMALLEST_KEPT_PX = 24, 21
SUSPECT_SCORE = 0.35  # From here up a face is masked at least.
SURE_SCORE, LIKELY_SCORE = 0.65, 0.5
FAIR_QUALITY, _LEAST_KEPT_QUALITY = 0.1, 0.06
_TEMPLATE_BOX = Detection(np.array([53.0, 48, 150, 190]), FFHQ_XY, 1.0)


def from_landmarks(landmarks_xy: np.ndarray) -> Detection:
    """A caller's face, with the box that a face with those landmarks would have."""
    box = _TEMPLATE_BOX.moved(fit_similarity(FFHQ_XY, landmarks_xy)).box
    return Detection(box, landmarks_xy.astype(np.float64), 1.0)


def doubt(face: Detection, any_view: bool = False) -> Reason | None:
    """With `any_view`, as for a face that a caller has given, its quality does not count."""
    if face.score < SURE_SCORE:
        return Reason.UNCERTAIN
    if max(face.box.tolist()[2:]) < SMALLEST_FACE_PX:
        return Reason.TOO_SMALL
    return Reason.POOR_VIEW if face.quality < FAIR_QUALITY and not any_view else None


def objection(face: Detection, given: bool) -> Reason | None:
    if face.score < LIKELY_SCORE:
        return Reason.UNCERTAIN
    left_eye, right_eye, _, left_mouth, right_mouth = starmap(complex, face.landmarks_xy.tolist())
    x, y, width, height = face.box.tolist()
    across, down = right_eye - left_eye, (left_mouth + right_mouth - left_eye - right_eye) / 2
    area = (across.conjugate() * down).imag
    if area < -0.1 * abs(down) ** 2:  # Left and right are swapped.
        return Reason.ALIGNMENT_FAILED
    if max(width, height) < _SMALLEST_KEPT_PX:
        return Reason.TOO_SMALL
    if abs(down) < 2:
        return Reason.ALIGNMENT_FAILED
    if area < 0.25 * abs(down) ** 2:
        return Reason.TOO_TURNED
    # The new head is placed by the landmarks, and must cover the face that the box shows.
    factor, _, shift = map(complex, *crop_transform(face.landmarks_xy).tolist())
    middle = factor * complex(x + width / 2, y + height / 2) + shift
    if abs(middle - (128 + 140j)) > 75 or not 110 < max(width, height) * abs(factor) < 300:
        return Reason.ALIGNMENT_FAILED
    return Reason.POOR_VIEW if face.quality < _LEAST_KEPT_QUALITY and not given else None
