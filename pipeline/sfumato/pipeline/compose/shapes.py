"""Which part of a crop is skin, what to erase of a real head, and what to draw of a new one.

Masks are square, and span a crop or a wider view of it. Lengths are shares of the crop's side.
"""

from functools import cache

import cv2
import numpy as np

from sfumato.runtime.alignment import HEAD_VIEW

SKIN = 1  # In every parser's classes.
MARGIN = 1 / 8  # A new head's picture is this much wider than its crop, on each side.


@cache
def _grid(cells: int, view: float) -> tuple[np.ndarray, np.ndarray]:
    """Each cell's distance from the crop's middle column, and from its top."""
    axis = ((np.arange(cells, dtype=np.float32) + 0.5) / cells - 0.5) * view
    return np.abs(axis)[None], axis[:, None] + 0.5


@cache
def oval(cells: int, view: float, middle: float, width: float, height: float) -> np.ndarray:
    """The distance from a point of the middle column, where 1 is on the oval of these half axes."""
    x, y = _grid(cells, view)
    return np.hypot(x / width, (y - middle) / height)


def rescaled(mask: np.ndarray, view: float, cells: int, to_view: float) -> np.ndarray:
    """A mask that spans `view` times a crop, as one that spans `to_view` times. Beyond it is 0."""
    scale = cells / to_view * view / len(mask)
    shift = (cells - 1) / 2 - scale * (len(mask) - 1) / 2
    return cv2.warpAffine(mask, np.array([[scale, 0, shift], [0, scale, shift]]), (cells, cells))


def skin_of(layout: np.ndarray, hidden: np.ndarray | None = None) -> np.ndarray:
    """The parser's skin above where a beard grows, or the face's middle if it finds too little."""
    cells = layout.shape[-1]
    skin = (layout[SKIN] > 0.5) & (oval(cells, 1, 0.52, 0.23, 0.24) < 1)
    if hidden is not None:
        skin &= hidden < 0.5
    return skin if skin.mean() > 0.025 else oval(cells, 1, 0.6, 0.16, 0.15) < 1


def face_of(layout: np.ndarray) -> np.ndarray:
    """The skin and all that it encloses."""
    face = np.zeros(layout.shape[1:], np.float32)
    near = (layout[SKIN] > 0.5) & (oval(len(face), 1, 0.58, 0.36, 0.44) < 1)
    if near.any():
        cv2.fillConvexPoly(face, cv2.convexHull(cv2.findNonZero(near.astype(np.uint8))), 1)
    return face


def features_of(layout: np.ndarray) -> np.ndarray:
    inside = cv2.erode(face_of(layout), np.ones((7, 7), np.uint8)) * (1 - layout[SKIN])
    return cv2.blur(inside, (2, 2))


def must_go(layout: np.ndarray) -> np.ndarray:
    """Over the head's view: the face, and a face's usual place whatever the parser says."""
    cells = layout.shape[-1]
    face = rescaled(face_of(layout), 1, cells, HEAD_VIEW)
    face = np.maximum(face, oval(cells, HEAD_VIEW, 0.566, 0.26, 0.3) < 1)
    return cv2.blur(cv2.dilate(face, np.ones((3, 3), np.uint8)), (3, 3))


def room_for(cover: np.ndarray) -> np.ndarray:
    """Over the head's view: how far the parser's `cover` is believed.

    In clutter it spreads over all the room that it is given. The fuller the outer part of that
    room, the more it is cut back to the size of a usual head.
    """
    usual = oval(len(cover), HEAD_VIEW, 0.44, 0.46, 0.56)
    outer = (usual > 1.1) & (oval(len(cover), HEAD_VIEW, 0.25, 0.6, 0.65) < 1)
    cluttered = np.clip((cover[outer].mean() - 0.3) / 0.25, 0, 1)
    return 1 - cluttered * ((usual - 1) / 0.08).clip(0, 1)


@cache
def _but_the_neck(cells: int) -> np.ndarray:
    x, y = _grid(cells, HEAD_VIEW)
    return 1 - ((0.26 - x) / 0.04).clip(0, 1) * ((y - 0.74) / 0.04).clip(0, 1)


def erasure(cover: np.ndarray, room: np.ndarray, face: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Where the real head is, and that less the neck, which can stay. `face` is what `must_go`."""
    head = cover * np.maximum(room, face)
    return head, head * np.maximum(_but_the_neck(len(cover)), face)


def trim(alpha: np.ndarray, layout: np.ndarray) -> np.ndarray:
    """A new head's alpha, with `MARGIN`, no collar, and a dome where the crop cuts its hair."""
    cells, rim = len(alpha), round(len(alpha) * MARGIN)
    x, y = _grid(cells, 1)
    collar = ((y - 0.7) / 0.1).clip(0, 1) * ((x - 0.13) / 0.06).clip(0, 1)
    face = cv2.blur(cv2.dilate(face_of(layout), np.ones((2, 2), np.uint8)), (3, 3))
    padded = np.pad(alpha * np.maximum(1 - collar, face), rim)
    row = cells // 16 + 1  # The first that the matte does not fade.
    (columns,) = np.nonzero(alpha[row] > 0.5)
    if len(columns) > 2:
        middle, half = (columns[0] + columns[-1]) / 2 + rim, (columns[-1] - columns[0] + 1) / 2
        base = row + rim
        height = min(half**2 / (0.62 * cells), base - 1.5)  # As on a skull of the usual width.
        radius = (half**2 + height**2) / (2 * height)
        down, across = np.ogrid[:base, : len(padded)]
        distance = np.hypot(across - middle, down - (base - height + radius))
        padded[:base] = (radius + 0.5 - distance).clip(0, 1)
    return padded
