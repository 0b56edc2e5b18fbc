"""What is shown in the place of a real head, before a new one is drawn."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import cv2
import numpy as np

from sfumato.kernels.warp import resample
from sfumato.pipeline.cache import ReusePolicy
from sfumato.pipeline.compose import backdrop
from sfumato.pipeline.compose.plate import Plate
from sfumato.pipeline.geometry import chain, invert, move_points
from sfumato.pipeline.track import Tracked

_FACE_GROWTH = 1.3  # No background is taken from this near to any face.


@dataclass(frozen=True, eq=False, repr=False)
class View:
    """A square of a picture, which is cut only if it is looked at."""

    image: np.ndarray
    transform: np.ndarray
    side: int

    @cached_property
    def pixels(self) -> np.ndarray:
        return resample(self.image, self.transform, (self.side, self.side))


class _Source(NamedTuple):
    outline_serial: int
    tracks: frozenset[int]


_FILLED = ReusePolicy[_Source, tuple[np.ndarray, np.ndarray]]("filled view, and its transform")


def background(
    face: Tracked,
    view: View,
    cover: np.ndarray,
    outline_serial: int,
    faces: Sequence[Tracked],
    plate: Plate | None,
) -> np.ndarray:
    """`view` with what lies under `cover` filled in.

    `cover` was made from the outline with that serial. `faces` are all those of the picture.
    """
    source = _Source(outline_serial, frozenset(one.number for one in faces))
    pixels, transform = face.cache.value(
        _FILLED, source, lambda: (_filled(view, cover, faces, plate), view.transform)
    )
    if face.cache[_FILLED].uses == 1:
        return pixels
    return View(pixels, chain(invert(transform), view.transform), view.side).pixels


def _filled(
    view: View, cover: np.ndarray, faces: Sequence[Tracked], plate: Plate | None
) -> np.ndarray:
    known = cv2.resize(cover, (view.side, view.side)) < 0.05
    known &= ~_near_faces(faces, view)
    pixels = view.pixels
    if plate:
        shown, usable = plate.view(view.transform, view.side)
        pixels = cv2.copyTo(shown, (usable & ~known).view(np.uint8), pixels.copy())
        known |= usable
    return backdrop.fill(pixels, known)


def _near_faces(faces: Sequence[Tracked], view: View) -> np.ndarray:
    near = np.zeros((view.side, view.side), np.uint8)
    boxes = np.concatenate([face.boxes for face in faces])
    middles = move_points(boxes[:, :2] + boxes[:, 2:] / 2, view.transform)
    radii = boxes[:, 2:].max(1) / 2 * _FACE_GROWTH * math.hypot(*view.transform[:, 0])
    for middle, radius in zip(middles.round().astype(int).tolist(), radii.tolist(), strict=True):
        cv2.circle(near, middle, math.ceil(radius), 1, cv2.FILLED)
    return near > 0
