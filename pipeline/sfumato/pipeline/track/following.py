"""Finds a face that the detector has dropped, by a thumbnail of its last view."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import cv2
import numpy as np

from sfumato.kernels.warp import thumbnail
from sfumato.pipeline.geometry import clip_box
from sfumato.pipeline.track.motion import Motion

_CELLS_PER_HEIGHT = 18
_WIDE, _HIGH = 15, 21  # With a rim of hair, which outlasts a change of light on the face.
_REACH = 0.8, 3.0  # The least and the most, in heights of the face.
_ALIKE, _STRICTLY_ALIKE = 0.5, 0.75
_PER_HEIGHT = 0.1  # What a place loses of that for its distance from the expected one.
_LEGIBLE_SHARE, _IN_SIGHT_SHARE, _WHOLE_SHARE = 0.4, 0.5, 0.9
_HEAD_GROWTH = 1.2
_SUM = np.ones(3, np.float32)  # Over the colours.


class Sighting(NamedTuple):
    """Where a face's pixels are, if they were found, and whether it is going out of sight."""

    place: np.ndarray | None
    going: bool


class Template(NamedTuple):
    """Each thumbnail is 2 x H x W x 3: the pixels, and 1 where they are in the picture.

    Attributes:
        seen: The face as it was last detected.
        latest: A running mean of what has been followed since, so that it may turn or change light.
    """

    seen: np.ndarray
    latest: np.ndarray

    @classmethod
    def of(cls, image: np.ndarray, place: np.ndarray) -> "Template":
        return cls(seen := _cut(image, place), seen)

    def updated(self, image: np.ndarray, place: np.ndarray) -> "Template":
        new = _cut(image, place)
        whole = new[1].all() and self.latest[1].all()
        return Template(self.seen, (self.latest + new) / 2) if whole else self

    def search(
        self, image: np.ndarray, motion: Motion, fronts: Sequence[np.ndarray], strict: bool
    ) -> Sighting:
        """What lies outside the picture or in the boxes of `fronts` counts neither for nor against.

        A `strict` search wants the face much as it was last detected.
        """
        wanted, least = (self.seen, _STRICTLY_ALIKE) if strict else (self.latest, _ALIKE)
        reach = round(_CELLS_PER_HEIGHT * np.clip(3 * motion.spread[0], *_REACH))
        likeness, share = _compared(_cut(image, motion.place, reach, fronts), wanted)
        steps = np.arange(-reach, reach + 1) / _CELLS_PER_HEIGHT
        merit = (share > _LEGIBLE_SHARE) * likeness - _PER_HEIGHT * np.hypot(steps[:, None], steps)
        row, column = np.unravel_index(merit.argmax(), merit.shape)
        if merit[row, column] < least:
            was_at_edge = not self.seen[1].all()
            return Sighting(None, was_at_edge or bool(share[reach, reach] < _IN_SIGHT_SHARE))
        x, y = _peak(merit[row], column) - reach, _peak(merit[:, column], row) - reach
        place = motion.place + motion.height / _CELLS_PER_HEIGHT * np.array([x, y, 0])
        return Sighting(place, bool(share[row, column] < _WHOLE_SHARE * wanted[1].mean()))


def _peak(values: np.ndarray, top: np.intp) -> float:
    """Between cells, since the running mean would drift by their rounding."""
    left, middle, right = np.pad(values, 1, "edge")[top : top + 3]
    return float(top + (right - left) / (4 * middle - 2 * (left + right) + 1e-9))


def _cut(
    image: np.ndarray, place: np.ndarray, reach: int = 0, fronts: Sequence[np.ndarray] = ()
) -> np.ndarray:
    (x, y, log_height), size = place.tolist(), (_WIDE + 2 * reach, _HIGH + 2 * reach)
    scale = _CELLS_PER_HEIGHT / math.exp(log_height)
    shift = size[0] / 2 - scale * x, size[1] / 2 - scale * y, 0, 0
    cut = np.zeros((2, size[1], size[0], 3), np.float32)
    whole = np.array([0, 0, *image.shape[1::-1]])
    for box, growth, shown in [(whole, 1, 1), *((box, _HEAD_GROWTH, 0) for box in fronts)]:
        left, top, width, height = clip_box(scale * box + shift, size, growth)
        cut[1, top : top + height, left : left + width] = shown
    transform = np.array([[scale, 0, shift[0] - 0.5], [0, scale, shift[1] - 0.5]])
    cut[0] = cut[1] * thumbnail(image, transform, size)
    return cut


def _compared(window: np.ndarray, wanted: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """At each offset, the concordance of what both show, and the share of a thumbnail that that is.

    Unlike a correlation, it falls with any difference in contrast, brightness or colour.
    """

    def total(of_window: np.ndarray, of_wanted: np.ndarray) -> np.ndarray:
        return cv2.matchTemplate(of_window, of_wanted, cv2.TM_CCORR).astype(float)

    new, old = window[0], wanted[0]
    new_shown, old_shown = window[1, ..., 0], wanted[1, ..., 0]
    count = (3 * total(new_shown, old_shown)).clip(1)
    chance = 2 * total(new @ _SUM, old_shown) * total(new_shown, old @ _SUM) / count
    squares = total(new**2 @ _SUM, old_shown) + total(new_shown, old**2 @ _SUM)
    spread = (squares - chance).clip(0)  # Where nothing is shared, it is only rounding error.
    return (2 * total(new, old) - chance) / (spread + count), count / old.size
