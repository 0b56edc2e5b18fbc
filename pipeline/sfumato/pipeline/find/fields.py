"""Interlaced pictures, in which a moving face is two half faces that no detector knows."""

from collections.abc import Sequence

import cv2
import numpy as np

from sfumato.pipeline.geometry import clip_box
from sfumato.pipeline.picture import Picture

_MOST_ROWS = 1152  # No interlaced format is taller.
_RUN_ROWS, _RUN_COLUMNS = 10, 3
_COLUMNS = 96  # About this many are looked at.
_CONTRAST = 6
_LEAST_RUNS = 2
_FACE_GROWTH = 2.0


def is_combed(image: np.ndarray) -> bool:
    """Whether some patches alternate between light and dark from each row to the next."""
    if not 4 * _RUN_ROWS <= len(image) <= _MOST_ROWS:
        return False
    step = max(4, image.shape[1] // _COLUMNS)
    green = np.ascontiguousarray(image[: len(image) // 2 * 2, ::step, 1])
    above, middle, below = green[:-2:2], green[1:-1:2], green[2::2]
    patch, runs = np.ones((_RUN_ROWS // 2, _RUN_COLUMNS), np.uint8), 0
    for teeth in (
        cv2.subtract(middle, cv2.max(above, below)),
        cv2.subtract(cv2.min(above, below), middle),
    ):
        runs += int(np.count_nonzero(cv2.erode(teeth, patch, borderValue=(0,)) > _CONTRAST))
    return runs >= _LEAST_RUNS


def field(image: np.ndarray, parity: int) -> np.ndarray:
    """A copy with only the even (0) or the odd (1) rows, and the others made from those."""
    whole = image.copy()
    rows = np.arange(1 - parity, len(image), 2)
    # Beyond an edge, the row on the other side stands in.
    above, below = abs(rows - 1), len(image) - 1 - abs(len(image) - 2 - rows)
    whole[rows] = cv2.addWeighted(image[above], 0.5, image[below], 0.5, 0)
    return whole


def rewoven(picture: Picture, composed: np.ndarray, boxes: Sequence[np.ndarray]) -> np.ndarray:
    """`composed`, with the second field back wherever nothing was drawn and no face is near.

    Fine stripes look combed too, and must not blur a whole picture. `boxes` are both fields' faces.
    """
    assert picture.combed is not None
    near = cv2.cvtColor(cv2.compare(composed, picture.image, cv2.CMP_NE), cv2.COLOR_RGB2GRAY)
    for box in boxes:
        for place in picture.places_of(box):
            x, y, width, height = clip_box(place, picture.size, _FACE_GROWTH)
            near[y : y + height, x : x + width] = 1
    return cv2.copyTo(composed, near, picture.combed.copy())
