"""Interlaced pictures, in which a moving face is two half faces that no detector knows."""

import cv2
import numpy as np

_MOST_ROWS = 1152  # No interlaced format is taller.
_RUN_ROWS, _RUN_COLUMNS = 10, 3
_COLUMNS = 96  # About this many are looked at.
_CONTRAST = 6
_LEAST_RUNS = 2


def is_combed(image: np.ndarray) -> bool:
    """Whether some patches alternate between light and dark from each row to the next."""
    if not 4 * _RUN_ROWS <= len(image) <= _MOST_ROWS:
        return False
    step = max(4, image.shape[1] // _COLUMNS)
    green = np.ascontiguousarray(image[: len(image) // 2 * 2, ::step, 1])
    above, middle, below = green[:-2:2], green[1:-1:2], green[2::2]
    patch, runs = np.ones((_RUN_ROWS // 2, _RUN_COLUMNS), np.uint8), 0
    for teeth in (
        cv2.subtract(middle, cv2.max(above, below)),
        cv2.subtract(cv2.min(above, below), middle),
    ):
        runs += int(np.count_nonzero(cv2.erode(teeth, patch, borderValue=(0,)) > _CONTRAST))
    return runs >= _LEAST_RUNS


def progressive(image: np.ndarray) -> np.ndarray:
    """The image itself; or if it is combed, a copy whose odd rows are made from its even ones.

    The second field then never reaches the output, and neither does its view of a face.
    """
    if not is_combed(image):
        return image
    even, whole = image[::2], image.copy()
    between = cv2.addWeighted(even, 0.5, np.concatenate([even[1:], even[-1:]]), 0.5, 0)
    whole[1::2] = between[: len(image) // 2]
    return whole
