"""What is surely in front of a face, and so stays in front of the new one.

It shows through holes in this head's own layers. Other heads and masks still cover it.
"""

from functools import cache

import cv2
import numpy as np

from sfumato.pipeline.compose.square import Square
from sfumato.pipeline.geometry import move_points
from sfumato.pipeline.track import Tracked
from sfumato.runtime.alignment import FRONT_CELLS as CELLS
from sfumato.runtime.alignment import HEAD_VIEW

_NOTHING = np.zeros((1, CELLS, CELLS), np.float32)
# In a smaller face, a dim one or one near profile, the parser takes a cheek for a hand.
_SMALLEST_CROP_PX, _LEAST_QUALITY = 60, 0.55
_LIKELY, _LIKELY_ON_FACE, _SURE, _SECOND_OPINION = 0.3, 0.5, 0.75, 0.15
_LEAST_SURE_SHARE = 0.15  # Of one thing's cells.
# A sliver of cheek or an ear is small, or seen as a thing in one view only.
_LEAST_CELLS, _LEAST_AGREED = 350, 0.5
# A beard looks like a thing to the parser. It lies on and under the jaw, and leaves the lips free.
_MOST_IN_BEARD, _LEAST_OF_LIPS, _AGREED_IF_BEARDLIKE = 0.85, 0.35, 0.83
_LEAST_OUTSIDE = 0.3  # Of its cells. A thing comes from somewhere; an island is a mouth or an eye.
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


def may_show(face: Tracked, crop: Square, wide: np.ndarray) -> bool:
    """Whether `in_front` could keep anything, from the chances over the head's view alone."""
    if abs(crop.across) < _SMALLEST_CROP_PX or face.detection.quality < _LEAST_QUALITY:
        return False
    return bool((wide > _LIKELY).mean() * CELLS**2 >= _LEAST_CELLS / 2)


def in_front(near: np.ndarray, wide: np.ndarray) -> np.ndarray | None:
    """The weight of what stays, from the parser's chances over the crop and the head's view."""
    if max(near.max(), wide.max()) < _SURE:
        return None
    wide = cv2.resize(wide, (CELLS, CELLS))
    inside = _rescaled(np.ones_like(near), 1, HEAD_VIEW) > 0.999
    close = np.where(inside, _rescaled(near, 1, HEAD_VIEW), wide)
    chance = close * (wide > _SECOND_OPINION)
    face, eyes, lips, beard = (_oval(*at) for at in (_FACE, _EYES, _LIPS, _BEARD))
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


def over(front: np.ndarray | None, view: float, middle: float) -> np.ndarray:
    """The weight of what stays, over a patch that spans `view` times a crop about that height."""
    return _NOTHING if front is None else _rescaled(front, HEAD_VIEW, view, middle)[None]


def _rescaled(mask: np.ndarray, view: float, to_view: float, middle: float = 0) -> np.ndarray:
    """A mask that spans `view` times a crop, as one that spans `to_view` times. Beyond it is 0."""
    own = Square.of(np.eye(2, 3), len(mask)).view(to_view / view, middle / view * 1j)
    return cv2.warpAffine(mask, own.to_pixels(CELLS), (CELLS, CELLS))


@cache
def _oval(middle: float, half_width: float, half_height: float) -> np.ndarray:
    axis = ((np.arange(CELLS) + 0.5) / CELLS - 0.5) * HEAD_VIEW
    return np.hypot(axis / half_width, (axis[:, None] + 0.5 - middle) / half_height) < 1
