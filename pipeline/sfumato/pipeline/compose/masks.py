"""Hides a face that is not protected."""

import numpy as np

from sfumato.pipeline.geometry import clip_box
from sfumato.pipeline.kit import Kit
from sfumato.runtime.backend import Buffer

MASK_GREY = 96
MASK_GROWTH = 1.7  # The detector's box is the face alone; a mask takes the head.


def mask(kit: Kit, canvas: Buffer, size: tuple[int, int], box: np.ndarray) -> None:
    kit.backend.fill(canvas, clip_box(box, size, MASK_GROWTH), MASK_GREY)
