"""Puts retouched faces into pictures.

Such a crop is a real photo, and may show a neighbour as they really are. So every face's core
is drawn again, from its own crop, after all the surroundings and the masks.
"""

from collections.abc import Sequence
from functools import cache

import numpy as np

from sfumato.pipeline.compose.layers import Layer
from sfumato.pipeline.compose.masks import MASK_GROWTH, mask
from sfumato.pipeline.geometry import chain, clip_box, invert, move_box
from sfumato.pipeline.kit import Kit
from sfumato.pipeline.picture import Picture
from sfumato.pipeline.protect.faces import Outcome, Retouched
from sfumato.runtime.alignment import MASK_SIZE
from sfumato.runtime.backend import Buffer

# The middle's height, the half width and the half height as shares of the crop; the faded share.
_Shape = tuple[float, float, float, float]
_HEAD = 0.5, 63 / 128, 63 / 128, 0.12
_CORE = 71 / 128, 42 / 128, 52 / 128, 0.15


@cache
def _rounded(side: int, shape: _Shape) -> np.ndarray:
    middle_y, half_width, half_height, edge = shape
    axis = (np.arange(side) + 0.5) / side
    across, down = np.abs(axis - 0.5) / half_width, np.abs(axis - middle_y) / half_height
    radius = np.cbrt(across[None] ** 3 + down[:, None] ** 3)
    return ((1 - radius) / edge).clip(0, 1).astype(np.float32)


def _blend(kit: Kit, canvas: Buffer, crop: np.ndarray, shape: _Shape, to_crop: np.ndarray) -> None:
    Layer(crop, _rounded(MASK_SIZE, shape), to_crop).paint(kit, canvas)


def _cover(
    kit: Kit, canvas: Buffer, size: tuple[int, int], to_canvas: np.ndarray, faces: Sequence[Outcome]
) -> None:
    """Mask the faces that are not retouched, and draw the others' cores, nearest last."""
    mask(kit, canvas, size, to_canvas, [f.face for f in faces if not isinstance(f, Retouched)])
    retouched = [face for face in faces if isinstance(face, Retouched)]
    for face in sorted(retouched, key=lambda f: f.face.detection.box[2:].prod()):
        for to_place in (chain(copy, to_canvas) for copy in face.face.picture.copies):
            if (
                min(clip_box(move_box(face.face.detection.box, to_place), size, MASK_GROWTH)[2:])
                > 0
            ):
                _blend(kit, canvas, face.crop, _CORE, chain(invert(to_place), face.subject.to_crop))


def retouch_frame(kit: Kit, picture: Picture, faces: Sequence[Outcome]) -> Buffer:
    canvas = kit.backend.copy(picture.frame)
    for face in faces:
        if isinstance(face, Retouched):
            alpha = _rounded(MASK_SIZE, _HEAD)
            Layer(face.crop, alpha, face.subject.to_crop).paint_in(kit, picture, canvas)
    if len(faces) > 1:
        _cover(kit, canvas, picture.size, np.eye(2, 3), faces)
    return canvas


def cover_neighbours(
    kit: Kit, face: Retouched, crop: np.ndarray, faces: Sequence[Outcome]
) -> np.ndarray:
    """`crop` is one of the face's own, and `faces` are all those of its picture."""
    if not (others := [other for other in faces if other is not face]):
        return crop
    canvas = kit.backend.copy(kit.backend.upload(crop))
    _cover(kit, canvas, crop.shape[:2], face.subject.to_crop, others)
    _blend(kit, canvas, crop, _CORE, np.eye(2, 3))
    return kit.backend.download(canvas)
