"""Tells from a few pixels whether a square of a picture still shows the same."""

from typing import NamedTuple

import cv2
import numpy as np

from sfumato.pipeline.compose.square import Square

_SIDE = 24
_SAME_CHANGE = 0.12  # As a share of the thumbnail's own contrast.


class Thumbnail(NamedTuple):
    square: Square
    pixels: np.ndarray

    @classmethod
    def of(cls, image: np.ndarray, square: Square) -> "Thumbnail":
        to_pixels, size = square.to_pixels(_SIDE), (_SIDE, _SIDE)
        return cls(square, cv2.warpAffine(image, to_pixels, size, borderMode=cv2.BORDER_REPLICATE))

    def is_like(self, image: np.ndarray, square: Square) -> bool:
        """At the new place or at the old, since landmarks jitter where the pixels stand still."""
        most = _SAME_CHANGE * _SIDE * cv2.norm(cv2.meanStdDev(self.pixels)[1])
        views = (Thumbnail.of(image, place).pixels for place in (self.square, square))
        return any(cv2.norm(view, self.pixels) <= most for view in views)
