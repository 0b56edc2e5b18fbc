"""Tells a cut to another scene from movement and from a change of light."""

from collections.abc import Sequence
from dataclasses import dataclass

import cv2
import numpy as np

from sfumato.pipeline.geometry import clip_box

_CELLS = 8, 6
_LEAST_CELLS = 10
_SETTLING = 0.15
_LEAST_CHANGE = 10.0  # Levels, in five cells of six.
_LEAST_PAN_CORRELATION = 0.7
_OVER_UNREST = 6.0  # A false cut drops the masks of lost faces, so a shaky camera needs far more.


@dataclass(frozen=True, eq=False, repr=False)
class Scene:
    """
    Attributes:
        colours: The means of a few large cells of a frame.
        free: Which of them show no person. Only those can tell of a cut.
        unrest: How much they have lately changed from frame to frame, brightness apart.
        cut: They changed far more than that, and not as they do when the camera starts to turn.
    """

    colours: np.ndarray
    free: np.ndarray
    unrest: float = 0.0
    cut: bool = False

    @classmethod
    def of(cls, image: np.ndarray, faces: Sequence[np.ndarray], last: "Scene | None") -> "Scene":
        """`faces` are boxes."""
        sample = cv2.resize(image, (4 * _CELLS[0], 4 * _CELLS[1]), interpolation=cv2.INTER_NEAREST)
        colours = cv2.resize(sample, _CELLS, interpolation=cv2.INTER_AREA).astype(np.float32)
        free = _free_of(faces, np.divide(_CELLS, image.shape[1::-1]))
        if last is None:
            return cls(colours, free)
        before, after = (side[free & last.free] for side in (last.colours, colours))
        if len(before) < _LEAST_CELLS:
            return cls(colours, free, last.unrest)
        change, cut = _change(before, after), False
        if change > _LEAST_CHANGE:
            relit = np.minimum(before * (after.sum() + 1) / (before.sum() + 1), 255)
            change = min(change, _change(relit, after))
            cut = change > _LEAST_CHANGE + _OVER_UNREST * last.unrest and not _is_pan(relit, after)
        return cls(colours, free, last.unrest + _SETTLING * (change - last.unrest), cut)


def _free_of(faces: Sequence[np.ndarray], scale: np.ndarray) -> np.ndarray:
    """A person is taken to be two and a half faces wide, and to reach down from the hair."""
    free = np.ones(_CELLS[::-1], bool)
    for box in faces:
        x, y, width, _ = clip_box(box * np.tile(scale, 2), _CELLS, 2.5)
        free[y:, x : x + width] = False
    return free


def _change(before: np.ndarray, after: np.ndarray) -> float:
    return sorted(abs(before - after).max(1).tolist())[len(before) // 6]


def _is_pan(before: np.ndarray, after: np.ndarray) -> bool:
    old, new = ((side - side.mean(0)).ravel() for side in (before, after))
    alike = old @ new > _LEAST_PAN_CORRELATION * np.linalg.norm(old) * np.linalg.norm(new)
    return bool(alike and np.abs(before.mean(0) - after.mean(0)).max() < _LEAST_CHANGE)
