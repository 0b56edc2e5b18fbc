"""Hides a face that is not protected. No pixel of the face has any effect on its mask."""

from functools import lru_cache

import numpy as np

from sfumato.pipeline.cache import ReusePolicy
from sfumato.pipeline.compose.layers import Layer
from sfumato.pipeline.geometry import clip_box, move_box
from sfumato.pipeline.kit import Kit
from sfumato.pipeline.options import Mask
from sfumato.pipeline.results import Reason
from sfumato.pipeline.track import Tracked
from sfumato.runtime.backend import Buffer

MASK_GREY = 96
MASK_GROWTH = 1.7  # The detector's box is the face alone; a mask takes the head.
_OPAQUE_GROWTH = 1.45  # An ellipse that has grown by more than the root of 2 holds its whole box.
_CELLS = 64
_ANGLES = np.linspace(0, 2 * np.pi, 32, endpoint=False)
_RING = np.stack([np.cos(_ANGLES), np.sin(_ANGLES)], 1) * MASK_GROWTH / 2
_SHADE = ReusePolicy[None, np.ndarray]("smoothed colour of the soft mask")


def _shade(face: Tracked) -> np.ndarray:
    """A muted, darker version of the scene around a head."""
    box, picture = face.detection.box, face.picture
    ring = np.clip(box[:2] + box[2:] * (0.5 + _RING), 0, np.subtract(picture.size, 1)).astype(int)
    # Where the picture ends, a point may have been pulled back onto the face.
    x, y = ring[((ring < box[:2]) | (ring > box[:2] + box[2:])).any(1)].T
    around = np.median(picture.image[y, x], axis=0) if len(x) else np.full(3, MASK_GREY)
    rgb = 0.35 * around + 0.3 * around.mean() + 16
    if (last := face.cache.last(_SHADE)) is not None:
        rgb = last + 0.1 * (rgb - last)
    return face.cache.keep(_SHADE, rgb)


@lru_cache(256)
def _oval(width_cells: int, height_cells: int) -> np.ndarray:
    axis = np.arange(_CELLS) - (_CELLS - 1) / 2
    radius = 2 * np.hypot(axis[None] / width_cells, axis[:, None] / height_cells)
    ramp = ((1 - radius) / (1 - _OPAQUE_GROWTH / MASK_GROWTH)).clip(0, 1)
    return (ramp * ramp * (3 - 2 * ramp)).astype(np.float32)


def mask(
    kit: Kit, canvas: Buffer, size: tuple[int, int], to_canvas: np.ndarray, face: Tracked
) -> None:
    boxes = [move_box(box, to_canvas) for box in face.boxes]
    boxes = [box for box in boxes if min(clip_box(box, size, MASK_GROWTH)[2:]) > 0]
    if face.picture.options.mask is Mask.BOX:
        for box in boxes:
            kit.backend.fill(canvas, clip_box(box, size, MASK_GROWTH), MASK_GREY)
    elif boxes:
        colour = np.full((_CELLS, _CELLS, 3), _shade(face).round(), np.uint8)
        for box in boxes:
            _soft(face, box, colour).paint(kit, canvas)


def _soft(face: Tracked, box: np.ndarray, colour: np.ndarray) -> Layer:
    sides = box[2:] + 2  # Whole pixels at the box's corners must be opaque too.
    if face.reading is Reason.LOST:
        sides *= MASK_GROWTH / _OPAQUE_GROWTH  # Its place is a guess.
    scale = _CELLS / (sides.max() * MASK_GROWTH)
    shift = (_CELLS - 1) / 2 - scale * (box[:2] + box[2:] / 2 - 0.5)
    alpha = _oval(*np.ceil(_CELLS * sides / sides.max()).astype(int).tolist())
    to_patch = np.array([[scale, 0, shift[0]], [0, scale, shift[1]]])
    return Layer(colour, alpha, to_patch)
