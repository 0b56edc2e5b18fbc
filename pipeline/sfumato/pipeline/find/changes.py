"""Tells which parts of a stream's frame must be searched again.

Each cell is compared with what it showed when it was last searched, and not with the last frame,
so a change adds up however slowly it comes.
"""

import math
from typing import NamedTuple

import cv2
import numpy as np

MOST_FRAMES = 32  # Every place is searched again within so many, changed or not.
_SIDE = 4  # Of a cell, in the thumbnail's pixels. A cell is no larger than the smallest face.
_PART_CELLS = 32  # The parts that are due in turn are at most this wide and high.
# A cell has changed if its pixels differ, on average, by more than the noise and a share of its
# own contrast: a faint face shows on a bare wall long before it does among clutter.
_LEAST_NOISE, _MOST_NOISE, _CONTRAST_SHARE = 2.0, 5.0, 0.2


class Seen(NamedTuple):
    """A grey thumbnail, each cell as it was last searched, after so many `frames`."""

    thumbnail: np.ndarray
    frames: int


class Area(NamedTuple):
    """Some square cells of a picture: `cells` is 1 for each, and 0 for the others."""

    cells: np.ndarray
    cell_px: int

    def _spans(self, faces: np.ndarray) -> np.ndarray:
        """Left, top, right and bottom of the cells under each face, however it is rolled."""
        centres, reach = np.array([faces["centre"].real, faces["centre"].imag]), faces["height"] / 2
        spans = (np.maximum([centres - reach, centres + reach], 0) / self.cell_px).astype(int)
        spans = np.minimum(spans, np.array(self.cells.shape)[::-1, None] - 1)
        spans[1] += 1
        return spans.reshape(4, -1)

    def touches(self, faces: np.ndarray) -> np.ndarray:
        sums, (left, top, right, bottom) = cv2.integral(self.cells), self._spans(faces)
        return sums[bottom, right] + sums[top, left] > sums[top, right] + sums[bottom, left]

    def including(self, faces: np.ndarray) -> "Area":
        cells = self.cells.copy()
        for left, top, right, bottom in self._spans(faces).T.tolist():
            cells[top:bottom, left:right] = 1
        return Area(cells, self.cell_px)


def compare(image: np.ndarray, smallest_px: int, seen: Seen | None) -> tuple[Area, Seen]:
    """What must be searched, and what will have been seen once it is."""
    halvings = int(math.log2(smallest_px / _SIDE))
    thumbnail = _thumbnail(image, halvings)
    if seen is None:
        cells = np.ones(np.floor_divide(thumbnail.shape, _SIDE), np.uint8)
        return Area(cells, _SIDE << halvings), Seen(thumbnail, 1)
    change = _distances(thumbnail, seen.thumbnail)
    contrast = _distances(thumbnail, cv2.blur(thumbnail, (_SIDE + 1, _SIDE + 1)))
    quietest = np.partition(change, change.size // 4, None)[change.size // 4]
    noise = min(max(2 * quietest, _LEAST_NOISE), _MOST_NOISE)
    cells = (change > noise + _CONTRAST_SHARE * contrast).view(np.uint8)
    cells[_due(cells.shape, seen.frames)] = 1
    pixels = cv2.resize(cells, thumbnail.shape[::-1], interpolation=cv2.INTER_NEAREST)
    thumbnail = cv2.copyTo(thumbnail, pixels, seen.thumbnail.copy())
    return Area(cells, _SIDE << halvings), Seen(thumbnail, seen.frames + 1)


def _thumbnail(image: np.ndarray, halvings: int) -> np.ndarray:
    """In whole cells."""
    grey = cv2.cvtColor(image, cv2.COLOR_RGB2GRAY)
    below, beside = (-side % (_SIDE << halvings) for side in grey.shape)
    if below or beside:
        grey = cv2.copyMakeBorder(grey, 0, below, 0, beside, cv2.BORDER_REFLECT)
    for _ in range(halvings):
        grey = cv2.resize(grey, None, fx=0.5, fy=0.5)
    return grey


def _distances(thumbnail: np.ndarray, other: np.ndarray) -> np.ndarray:
    """The mean in each cell."""
    levels = cv2.absdiff(thumbnail, other)
    sums = cv2.boxFilter(levels, cv2.CV_16U, (_SIDE, _SIDE), anchor=(0, 0), normalize=False)
    return sums[::_SIDE, ::_SIDE] / _SIDE**2


def _due(shape: tuple[int, ...], frame: int) -> np.ndarray:
    """The cells whose turn it is. Parts take turns, so that no one frame bears the whole cost."""
    rows, columns = (np.arange(n) * math.ceil(n / _PART_CELLS) // n for n in shape)
    parts = rows[:, None] * (columns[-1] + 1) + columns
    return parts * MOST_FRAMES // (parts[-1, -1] + 1) == frame % MOST_FRAMES
