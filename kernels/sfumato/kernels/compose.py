"""Inverse warp, blend and quantise: from a network's output into a uint8 frame."""

import math

import cv2
import numpy as np

from sfumato.kernels.warp import reach, resample


def quantise(patch: np.ndarray) -> np.ndarray:
    """3 x h x w float32 in [-1, 1] to h x w x 3 uint8, rounded and clipped."""
    return cv2.merge(
        [cv2.addWeighted(plane, 127.5, plane, 0, 127.5, dtype=cv2.CV_8U) for plane in patch]
    )


def compose(frame: np.ndarray, patch: np.ndarray, alpha: np.ndarray, transform: np.ndarray) -> None:
    """Blend a square patch into `frame`, in place. `transform` maps the frame to the patch.

    `alpha` is 1 x s x s in [0, 1] and spans the patch at a resolution of its own. It is zero
    outside the patch.
    """
    paint(frame, quantise(patch), alpha[0], transform)


def paint(frame: np.ndarray, pixels: np.ndarray, alpha: np.ndarray, transform: np.ndarray) -> None:
    """As `compose`, for a patch that is S x S x 3 uint8 and an s x s `alpha`."""
    step = len(pixels) / alpha.shape[-1]
    x, y, *sides = (step * cells for cells in cv2.boundingRect((alpha > 0).view(np.uint8)))
    to_shown = transform - [[0, 0, x - step], [0, 0, y - step]]
    shown = math.ceil(sides[0] + 2 * step), math.ceil(sides[1] + 2 * step)
    left, top, right, bottom = reach(to_shown, shown, (frame.shape[1], frame.shape[0]), 1)
    size = (right - left, bottom - top)
    to_region = cv2.invertAffineTransform(transform) - [[0, 0, left], [0, 0, top]]
    alpha_to_region = to_region @ np.array(
        [[step, 0, (step - 1) / 2], [0, step, (step - 1) / 2], [0, 0, 1]]
    )
    weight = cv2.warpAffine(alpha, alpha_to_region, size)
    region = frame[top:bottom, left:right]
    region[:] = cv2.blendLinear(resample(pixels, to_region, size), region, weight, 1 - weight)
