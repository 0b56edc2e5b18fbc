"""Continues the background behind a head that is erased."""

from functools import lru_cache

import cv2
import numpy as np

_TEXTURE_REACH = 0.14  # As a share of the view. Deeper in, a mirror image would show as one.


@lru_cache(64)
def _places(side: int) -> np.ndarray:
    return np.dstack(np.meshgrid(*[np.arange(side, dtype=np.float32)] * 2))


def fill(view: np.ndarray, known: np.ndarray) -> np.ndarray:
    """A square uint8 picture with what is not `known` filled in. Those pixels have no effect.

    Near its edge the hole mirrors what lies outside, which carries on texture and lines.
    Further in, it fades to a smooth fill.
    """
    if not known.any():
        return np.full_like(view, 96)
    side, hole = len(view), (~known).view(np.uint8)
    depth, labels = cv2.distanceTransformWithLabels(
        hole, cv2.DIST_L2, 5, labelType=cv2.DIST_LABEL_PIXEL
    )
    # Labels count the known pixels in reading order, from 1.
    sources = np.flatnonzero(known).take(labels.astype(np.intp) - 1)
    spread = view.reshape(-1, 3).take(sources, 0)
    here = _places(side)
    nearest = here.reshape(-1, 2).take(sources, 0)
    # The way out of the hole is smoothed, or each step in its outline would leave a seam.
    way = cv2.blur(nearest - here, (side // 16 + 1,) * 2)
    opposite = cv2.copyTo(cv2.scaleAdd(way, 2, here), hole, here.copy())
    mirrored = cv2.remap(spread, opposite, None, cv2.INTER_LINEAR, borderMode=cv2.BORDER_REFLECT)
    smooth = cv2.blur(cv2.blur(spread, (side // 12 + 1,) * 2), (side // 12 + 1,) * 2)
    weight = (1.5 - 1.5 * depth / (_TEXTURE_REACH * side)).clip(0, 1)
    return cv2.blendLinear(mirrored, smooth, weight, 1 - weight)
