"""Leak: how much of a real face's own shading shows in its protected picture."""

from itertools import product

import cv2
import numpy as np

from sfumato.runtime.alignment import CROP_SIZE

# The inner face in the half-size picture. It is symmetric about the middle column.
_TOP, _LEFT, _HEIGHT, _WIDTH = 50, 42, 52, 44
_SHIFT = 4
_WINDOW = (_WIDTH + 2 * _SHIFT, _HEIGHT + 2 * _SHIFT)
_CENTRE = (_LEFT + (_WIDTH - 1) / 2, _TOP + (_HEIGHT - 1) / 2)
_TO_WINDOW = np.array([[0, 0, _SHIFT - _LEFT], [0, 0, _SHIFT - _TOP]])
_SEARCH = [
    cv2.getRotationMatrix2D(_CENTRE, degrees, scale) + _TO_WINDOW
    for degrees, scale in product((-4, 0, 4), (0.92, 1, 1.08))
]


def _shading(face_rgb: np.ndarray) -> np.ndarray:
    if face_rgb.shape != (CROP_SIZE, CROP_SIZE, 3) or face_rgb.dtype != np.uint8:
        raise ValueError(f"leak takes 256 x 256 x 3 uint8, not {face_rgb.shape} {face_rgb.dtype}")
    grey = cv2.cvtColor(face_rgb, cv2.COLOR_RGB2GRAY).astype(np.float32)
    band = cv2.GaussianBlur(grey, (0, 0), 1) - cv2.GaussianBlur(grey, (0, 0), 4)
    return cv2.resize(band, None, fx=0.5, fy=0.5, interpolation=cv2.INTER_AREA)


def leak(original_rgb: np.ndarray, protected_rgb: np.ndarray) -> float:
    """From 0 to 1, for two FFHQ-aligned 256 x 256 x 3 uint8 faces.

    It is the largest absolute correlation of the inner faces' band-passed shading. The search
    covers a mirror and small shifts, turns and zooms, which fool pixel measures but not people.
    """
    inner = _shading(original_rgb)[_TOP : _TOP + _HEIGHT, _LEFT : _LEFT + _WIDTH]
    shading = _shading(protected_rgb)
    best = 0.0
    for transform in _SEARCH:
        window = cv2.warpAffine(shading, transform, _WINDOW)
        # OpenCV scores a flat template 1, and rounding noise in a flat window at random.
        if min(inner.std(), window.std()) < 1e-3:
            continue
        for seen in (window, cv2.flip(window, 1)):
            best = max(best, np.abs(cv2.matchTemplate(seen, inner, cv2.TM_CCOEFF_NORMED)).max())
    return float(best)
