"""A picture that wraps round is searched with a margin on each side, which repeats the other side.

A face on the seam is then whole, and there twice. One of the two is kept.
"""

from collections.abc import Sequence

import cv2
import numpy as np

from sfumato.pipeline.find.detections import Detection
from sfumato.pipeline.geometry import overlap, translation
from sfumato.pipeline.picture import Picture

_MARGIN_SHARE = 1 / 8  # Of the width: 45 degrees, which is half of a face at a hand's breadth.
_SAME_FACE = 0.3  # Intersection over union.


def margin_for(image: np.ndarray) -> int:
    return round(_MARGIN_SHARE * image.shape[1])


def with_margin(image: np.ndarray, margin_px: int) -> np.ndarray:
    if not margin_px:
        return image
    return cv2.copyMakeBorder(image, 0, 0, margin_px, margin_px, cv2.BORDER_WRAP)


def once_each(picture: Picture, faces: Sequence[Detection]) -> list[Detection]:
    """Of `faces`, which are best first, one for each real face, centred between the margins."""
    if not picture.margin_px:
        return list(faces)
    left, period = picture.margin_px, picture.period_px
    kept: list[Detection] = []
    for face in faces:
        x, _, width, _ = face.box.tolist()
        # One that lies wholly in a margin may be cut by its edge, and is whole on the other side.
        if x + width <= left or x >= left + period:
            continue
        face = face.moved(translation(-period * ((x + width / 2 - left) // period)))
        others = np.array([picture.places_of(one.box) for one in kept]).reshape(-1, 4)
        if not (overlap(face.box[None], others) > _SAME_FACE).any():
            kept.append(face)
    return kept
