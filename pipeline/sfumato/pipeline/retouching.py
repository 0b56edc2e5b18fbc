"""Puts SAN outputs into pictures.

Such a crop is a real photo, and may show a neighbour as they really are. So every face's core
is drawn again, from its own crop, after all the surroundings and the masks.
"""

from collections.abc import Sequence

import numpy as np

from sfumato.pipeline.composing import MASK_GREY, MASK_GROWTH
from sfumato.pipeline.geometry import chain, clip_box, invert, move_box
from sfumato.pipeline.work import FaceWork, PictureWork
from sfumato.runtime.alignment import CROP_SIZE, MASK_SIZE
from sfumato.runtime.backend import Backend, Buffer


def _rounded(middle_y: float, half_width: float, half_height: float, edge: float) -> np.ndarray:
    """An alpha over the crop, in its pixels: a rounded box that fades over `edge` of its size."""
    axis = (np.arange(MASK_SIZE) + 0.5) * CROP_SIZE / MASK_SIZE
    across, down = np.abs(axis - CROP_SIZE / 2) / half_width, np.abs(axis - middle_y) / half_height
    radius = np.cbrt(across[None] ** 3 + down[:, None] ** 3)
    return ((1 - radius) / edge).clip(0, 1).astype(np.float32)[None, None]


_HEAD = _rounded(128, 126, 126, 0.12)
_CORE = _rounded(142, 84, 104, 0.15)


def _cover(
    backend: Backend,
    canvas: Buffer,
    size: tuple[int, int],
    to_canvas: np.ndarray,
    faces: Sequence[FaceWork],
) -> None:
    """Mask the faces that have no protection, and draw the others' cores, nearest last."""
    for face in sorted(faces, key=lambda f: (f.protected is not None, f.detection.box[2:].prod())):
        box = clip_box(move_box(face.detection.box, to_canvas), size, MASK_GROWTH)
        if min(box[2:]) <= 0:
            continue
        if face.protected is None:
            backend.fill(canvas, box, MASK_GREY)
        else:
            transform = chain(invert(to_canvas), face.transform)
            backend.compose(canvas, face.protected, backend.upload(_CORE), transform)


def retouch_frame(backend: Backend, picture: PictureWork) -> Buffer:
    canvas = backend.copy(picture.frame)
    for face in picture.faces:
        if face.protected is not None:
            backend.compose(canvas, face.protected, backend.upload(_HEAD), face.transform)
    if len(picture.faces) > 1 or any(face.protected is None for face in picture.faces):
        _cover(backend, canvas, picture.size, np.eye(2, 3), picture.faces)
    return canvas


def retouch_crop(backend: Backend, picture: PictureWork, face: FaceWork, patch: Buffer) -> Buffer:
    """`patch` is one of the face's SAN outputs."""
    crop = backend.quantise(patch)
    if others := [other for other in picture.faces if other is not face]:
        _cover(backend, crop, (CROP_SIZE, CROP_SIZE), face.transform, others)
        backend.compose(crop, patch, backend.upload(_CORE), np.eye(2, 3))
    return crop
