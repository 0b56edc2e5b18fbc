"""What is surely in front of a face, and so stays in front of the new one.

It shows through holes in this head's own layers. Other heads and masks still cover it.
"""

import cv2
import numpy as np

from sfumato.pipeline.compose.shapes import oval, rescaled
from sfumato.pipeline.geometry import move_points
from sfumato.runtime.alignment import HEAD_VIEW

CELLS = 128  # Over the head's view.
# In a smaller face, a dim one or one near profile, the parser takes a cheek for a hand.
SMALLEST_CROP_PX, LEAST_QUALITY = 64, 0.55
_LIKELY, _LIKELY_ON_FACE, _SURE, _SECOND_OPINION = 0.3, 0.5, 0.75, 0.15
_LEAST_SURE_SHARE = 0.15  # Of one thing's cells.
# A sliver of cheek or an ear is small, or seen as a thing in one view only.
_LEAST_CELLS, _LEAST_AGREED = 350, 0.5
# A beard looks like a thing to the parser. It lies on and under the jaw, and leaves the lips free.
_MOST_IN_BEARD, _LEAST_OF_LIPS, _AGREED_IF_BEARDLIKE = 0.85, 0.35, 0.83
_LEAST_OUTSIDE = 0.55  # Of its cells. A thing comes from somewhere; an island is a mouth or an eye.
_LEAST_LOW = 0.3
_MOST_OF_FACE = 0.55  # More is likelier a face that the parser has not understood.
_MOST_OF_EYES = 0.3  # So is one that spans the eyes: glasses, a fringe or a shadow.
# Ovals: the middle's height, and the half width and height, as shares of the crop.
_FACE, _EYES = (0.6, 0.25, 0.3), (0.47, 0.2, 0.06)
_LIPS, _BEARD = (0.725, 0.06, 0.04), (0.95, 0.33, 0.42)


def within(chances: np.ndarray, from_picture: np.ndarray, size: tuple[int, int]) -> np.ndarray:
    """Beyond a picture's edge its last pixels are drawn out, and the streaks look like a thing."""
    if chances.max() < _SECOND_OPINION:
        return chances
    corners = move_points(np.array([[0, 0], [1, 0], [1, 1], [0, 1]]) * size, from_picture)
    inside = cv2.fillConvexPoly(np.zeros_like(chances), corners.round().astype(np.int32), 1)
    return chances * cv2.erode(inside, np.ones((3, 3), np.uint8))


def may_be_in_front(near: np.ndarray, wide: np.ndarray) -> bool:
    """Whether `in_front` could keep anything that the closer view shows."""
    return bool(near.max() > _LIKELY and max(near.max(), wide.max()) >= _SURE)


def in_front(near: np.ndarray, wide: np.ndarray) -> np.ndarray | None:
    """The weight of what stays, from the parser's chances over the crop and the head's view."""
    if max(near.max(), wide.max()) < _SURE:
        return None
    wide = cv2.resize(wide, (CELLS, CELLS))
    inside = rescaled(np.ones_like(near), 1, CELLS, HEAD_VIEW) > 0.999
    close = np.where(inside, rescaled(near, 1, CELLS, HEAD_VIEW), wide)
    chance = close * (wide > _SECOND_OPINION)
    face, eyes, lips, beard = (
        oval(CELLS, HEAD_VIEW, *at) < 1 for at in (_FACE, _EYES, _LIPS, _BEARD)
    )
    likely = chance > np.where(face, _LIKELY_ON_FACE, _LIKELY)
    count, things = cv2.connectedComponents(likely.astype(np.uint8), connectivity=4)

    def cells(where: np.ndarray) -> np.ndarray:
        return np.bincount(things[where], minlength=count)

    kept = cells(chance > _SURE) >= _LEAST_SURE_SHARE * cells(likely)
    agreed = np.bincount(things[inside], np.minimum(close, wide)[inside], count)
    beardlike = cells(beard) >= _MOST_IN_BEARD * cells(likely)
    beardlike &= cells(lips) < _LEAST_OF_LIPS * lips.sum()
    kept &= agreed >= np.where(beardlike, _AGREED_IF_BEARDLIKE, _LEAST_AGREED) * cells(inside)
    kept &= cells(likely) >= _LEAST_CELLS
    kept &= cells(~face) >= _LEAST_OUTSIDE * cells(likely)
    kept &= cells(eyes) < _MOST_OF_EYES * eyes.sum()
    # What lies only above the eyes is a hat or hair.
    kept &= cells(np.indices(things.shape)[0] > CELLS // 2) >= _LEAST_LOW * cells(likely)
    kept[0] = False
    stays = kept[things]
    if not stays.any() or stays[face].mean() > _MOST_OF_FACE:
        return None
    # Softened inwards only, since just beyond a thing's outline lies the real face.
    soft = cv2.blur(stays.astype(np.float32), (3, 3))
    return (3 * soft - 2).clip(0, 1)


def opened(alpha: np.ndarray, view: float, front: np.ndarray | None) -> np.ndarray:
    """A layer's `alpha`, which spans `view` times a crop, less what is in `front`."""
    if front is None:
        return alpha
    return cv2.resize(alpha, (CELLS, CELLS)) * (1 - rescaled(front, HEAD_VIEW, CELLS, view))
