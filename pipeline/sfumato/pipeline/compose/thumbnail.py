"""Tells from a few pixels how much a square of a picture has changed."""

from typing import NamedTuple

import cv2
import numpy as np

from sfumato.pipeline.compose.square import Square

_SIDE = 24


class Thumbnail(NamedTuple):
    square: Square
    pixels: np.ndarray

    @classmethod
    def of(cls, image: np.ndarray, square: Square) -> "Thumbnail":
        to_pixels, size = square.to_pixels(_SIDE), (_SIDE, _SIDE)
        return cls(square, cv2.warpAffine(image, to_pixels, size, borderMode=cv2.BORDER_REPLICATE))

    def change(self, image: np.ndarray, square: Square | None = None) -> float:
        """As a share of its own contrast: at its own place in `image`, or at another."""
        contrast = _SIDE * cv2.norm(cv2.meanStdDev(self.pixels)[1]) + 1e-6
        return cv2.norm(Thumbnail.of(image, square or self.square).pixels, self.pixels) / contrast
