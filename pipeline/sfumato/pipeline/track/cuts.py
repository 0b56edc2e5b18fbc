"""Tells a cut to another scene from movement and from a change of light."""

from dataclasses import dataclass

import cv2
import numpy as np

_CELLS = 8, 6
_SETTLING = 0.15
_LEAST_CHANGE = 10.0  # Levels, in two cells of three.
_LEAST_PAN_CORRELATION = 0.7
_OVER_UNREST = 6.0  # A false cut drops the masks of lost faces, so a shaky camera needs far more.


@dataclass(frozen=True, eq=False, repr=False)
class Scene:
    """
    Attributes:
        colours: The means of a few large cells of a frame.
        unrest: How much they have lately changed from frame to frame, brightness apart.
        cut: They changed far more than that, and not as they do when the camera starts to turn.
    """

    colours: np.ndarray
    unrest: float = 0.0
    cut: bool = False

    @classmethod
    def of(cls, image: np.ndarray, last: "Scene | None") -> "Scene":
        sample = cv2.resize(image, (4 * _CELLS[0], 4 * _CELLS[1]), interpolation=cv2.INTER_NEAREST)
        colours = cv2.resize(sample, _CELLS, interpolation=cv2.INTER_AREA).reshape(-1, 3)
        if last is None:
            return cls(colours)
        change = _change(last.colours, colours)
        if change <= _LEAST_CHANGE:
            return cls(colours, last.unrest + _SETTLING * (change - last.unrest))
        gain = (sum(cv2.sumElems(colours)) + 1) / (sum(cv2.sumElems(last.colours)) + 1)
        relit = cv2.convertScaleAbs(last.colours, alpha=gain)
        change = min(change, _change(relit, colours))
        cut = change > _LEAST_CHANGE + _OVER_UNREST * last.unrest
        cut = cut and not _is_pan(relit, colours)
        return cls(colours, last.unrest + _SETTLING * (change - last.unrest), cut)


def _change(before: np.ndarray, after: np.ndarray) -> float:
    changes = cv2.reduce(cv2.absdiff(before, after), 1, cv2.REDUCE_MAX)
    return sorted(changes.ravel().tolist())[len(before) // 3]


def _is_pan(before: np.ndarray, after: np.ndarray) -> bool:
    old, new = ((side - side.mean(0)).ravel() for side in (before, after))
    alike = old @ new > _LEAST_PAN_CORRELATION * np.linalg.norm(old) * np.linalg.norm(new)
    return bool(alike and np.abs(before.mean(0) - after.mean(0)).max() < _LEAST_CHANGE)
