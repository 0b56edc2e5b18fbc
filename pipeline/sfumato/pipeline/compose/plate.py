"""The background that a steady camera has already shown, for use behind heads.

A face that the detector missed must never come back from here. So a cell is forgotten as soon
as it is seen to differ, and so is the place at which any track appears.
"""

import math
from dataclasses import dataclass, replace

import cv2
import numpy as np

from sfumato.pipeline.cache import ReusePolicy
from sfumato.pipeline.geometry import chain, clip_box
from sfumato.pipeline.kit import Kit
from sfumato.pipeline.track import Moment
from sfumato.runtime.backend import Buffer

STABLE_S = 2.0
_LOOK_EVERY_S = 0.25
_MOST_PIXELS = 640 * 480
_CELL_PX = 4
_SAME_LEVELS = 12
_HEAD_GROWTH = 2.4
_MOST_CHANGED_SHARE = 0.5  # Beyond this the camera or the light has moved, behind heads too.


@dataclass(frozen=True, eq=False, repr=False)
class Plate:
    """
    Attributes:
        pixels: The frame, made `shrink` times smaller, as each cell was when it last changed.
        frame: The same on the back end.
        stable_s: For how long each cell has been seen to stay so.
        tracks: The numbers of those in the last frame.
    """

    pixels: np.ndarray
    frame: Buffer
    shrink: int
    stable_s: np.ndarray
    looked_s: float
    tracks: frozenset[int]

    def source(self, from_frame: np.ndarray) -> tuple[Buffer, np.ndarray]:
        """What to cut, and how, for the background of a view of the frame."""
        return self.frame, chain(_enlarging(self.shrink), from_frame)

    def known(self, from_frame: np.ndarray, side: int) -> np.ndarray:
        """Which pixels of such a view can be used."""
        from_cells = chain(_enlarging(self.shrink * _CELL_PX), from_frame)
        stable = (self.stable_s >= STABLE_S).view(np.uint8) * np.uint8(255)
        return cv2.warpAffine(stable, from_cells, (side, side)) == 255


_PLATE = ReusePolicy[None, Plate]("background plate")


def observe(kit: Kit, moment: Moment) -> Plate:
    """The stream's plate, after this frame."""
    image, now_s = moment.picture.image, moment.clock_s
    shrink = math.ceil(math.sqrt(image.shape[0] * image.shape[1] / _MOST_PIXELS))
    cells = tuple(max(1, side // (shrink * _CELL_PX)) for side in image.shape[:2])
    plate = moment.cache.last(_PLATE)
    if plate is None or (plate.shrink, plate.stable_s.shape) != (shrink, cells):
        pixels = _shrunk(image, shrink, cells)
        frame, stable_s = kit.backend.upload(pixels), np.zeros(cells, np.float32)
        plate = Plate(pixels, frame, shrink, stable_s, now_s, frozenset())
    tracks = frozenset(face.number for face in moment.faces)
    if new := tracks - plate.tracks:
        plate = replace(plate, stable_s=plate.stable_s * ~_under(moment, new, plate))
    if now_s - plate.looked_s >= _LOOK_EVERY_S:
        plate = _looked(plate, _shrunk(image, shrink, cells), _under(moment, tracks, plate), now_s)
        plate = replace(plate, frame=kit.backend.upload(plate.pixels))
    return moment.cache.keep(_PLATE, replace(plate, tracks=tracks))


def _looked(plate: Plate, pixels: np.ndarray, hidden: np.ndarray, now_s: float) -> Plate:
    change = cv2.resize(
        cv2.absdiff(pixels, plate.pixels), hidden.shape[::-1], interpolation=cv2.INTER_AREA
    )
    differs = np.maximum.reduce(cv2.split(change)) > _SAME_LEVELS
    # Grown, since the flat middle of a thing can be the same colour as what is behind it.
    changed = (cv2.dilate(differs.astype(np.uint8), np.ones((3, 3), np.uint8)) > 0) & ~hidden
    step_s = min(now_s - plate.looked_s, STABLE_S / 4)  # A gap in a stream shows nothing.
    stable_s = np.where(hidden, plate.stable_s, (plate.stable_s + step_s) * ~changed)
    if changed.sum() > _MOST_CHANGED_SHARE * (~hidden).sum():
        stable_s[:] = 0
    fresh = cv2.resize(changed.astype(np.uint8), pixels.shape[1::-1], None, 0, 0, cv2.INTER_NEAREST)
    pixels = cv2.copyTo(pixels, fresh, plate.pixels.copy())
    return replace(plate, pixels=pixels, stable_s=stable_s, looked_s=now_s)


def _under(moment: Moment, tracks: frozenset[int], plate: Plate) -> np.ndarray:
    rows, columns = plate.stable_s.shape
    under = np.zeros((rows, columns), bool)
    for face in moment.faces:
        for box in face.boxes / (plate.shrink * _CELL_PX) if face.number in tracks else ():
            x, y, width, height = clip_box(box, (columns, rows), _HEAD_GROWTH)
            under[y : y + height, x : x + width] = True
    return under


def _shrunk(image: np.ndarray, shrink: int, cells: tuple[int, ...]) -> np.ndarray:
    height, width = (count * _CELL_PX for count in cells)
    part = image[: height * shrink, : width * shrink]
    return cv2.resize(part, (width, height), interpolation=cv2.INTER_AREA)


def _enlarging(factor: int) -> np.ndarray:
    return np.array([[factor, 0, (factor - 1) / 2], [0, factor, (factor - 1) / 2]])
