"""Tells a cut to another scene from movement and from a change of light."""

from dataclasses import dataclass

import cv2
import numpy as np

_CELLS = 8, 6
_LEAST_CHANGE = 12.0  # Levels, in the median cell.
_OVER_UNREST = 6.0  # A false cut drops the masks of lost faces, so a shaky camera needs far more.
_MOST_CORRELATION = 0.7


@dataclass(frozen=True, eq=False, repr=False)
class Scene:
    """
    Attributes:
        colours: The means of a few large cells of a frame.
        unrest: How much they have lately changed from frame to frame.
        cut: They changed far more than that, and not as they do when a lamp is switched on.
    """

    colours: np.ndarray
    unrest: float = 0.0
    cut: bool = False

    @classmethod
    def of(cls, image: np.ndarray, last: "Scene | None") -> "Scene":
        sample = cv2.resize(image, (6 * _CELLS[0], 6 * _CELLS[1]), interpolation=cv2.INTER_NEAREST)
        colours = cv2.resize(sample, _CELLS, interpolation=cv2.INTER_AREA).reshape(-1, 3)
        if last is None:
            return cls(colours)
        changes = sorted(cv2.absdiff(last.colours, colours).max(1).tolist())
        change = changes[len(changes) // 2]
        cut = change > _LEAST_CHANGE + _OVER_UNREST * last.unrest
        if cut:
            old, new = ((side - side.mean(0)).ravel() for side in (last.colours, colours))
            cut = bool(old @ new <= _MOST_CORRELATION * np.linalg.norm(old) * np.linalg.norm(new))
        return cls(colours, last.unrest + 0.15 * (change - last.unrest), cut)
