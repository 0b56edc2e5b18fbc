"""Reads who a face is. The readings never leave the pipeline."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import cv2
import numpy as np

from sfumato.kernels.warp import thumbnail
from sfumato.pipeline.cache import ReusePolicy
from sfumato.pipeline.find.detections import Detection
from sfumato.pipeline.find.found import Reading
from sfumato.pipeline.kit import Kit
from sfumato.pipeline.picture import Picture
from sfumato.pipeline.regions import by_place

_UNREAD = np.zeros(0, np.float32)
_CELLS_PER_HEIGHT, _CELLS, _JITTER_CELLS = 32, 19, 3
_SAME_PIXELS = 0.9  # A correlation. Of 60 portraits in one style, the two most alike reached 0.86.
_BETTER_QUALITY = 0.1


class _View(NamedTuple):
    """A face, with the middle of its landmarks as x + iy."""

    picture: Picture
    face: Detection
    centre: complex

    def features(self, height_px: float, side: int) -> np.ndarray:
        scale = _CELLS_PER_HEIGHT / height_px
        shift = (side - 1) / 2 * (1 + 1j) - scale * self.centre
        transform = np.array([[scale, 0, shift.real], [0, scale, shift.imag]])
        pixels = thumbnail(self.picture.image, transform, (side, side))
        return cv2.cvtColor(pixels, cv2.COLOR_RGB2GRAY)


class _Source(NamedTuple):
    """The view that was read. It serves a face that looks the same, wherever that has moved."""

    face: Detection
    centre: complex
    features: np.ndarray
    with_second: bool

    @classmethod
    def of(cls, view: _View) -> "_Source":
        features = view.features(view.face.box[3], _CELLS)
        return cls(view.face, view.centre, features, _with_second(view.picture))

    def serves(self, view: _View) -> bool:
        better = view.face.quality > self.face.quality + _BETTER_QUALITY
        if better or _with_second(view.picture) > self.with_second:
            return False
        around = view.features(self.face.box[3], _CELLS + 2 * _JITTER_CELLS)
        likeness = cv2.matchTemplate(around, self.features, cv2.TM_CCOEFF_NORMED)
        return bool(likeness.max() > _SAME_PIXELS)


READING = ReusePolicy[_View, Reading]("reading", _Source.serves, most_uses=8, kept=_Source.of)


def read(kit: Kit, pictures: Sequence[tuple[Picture, Sequence[Detection]]]) -> list[Reading | None]:
    """One for each face, in order. A picture without faces ends its stream's kept readings."""
    faces = [(picture, face) for picture, own in pictures for face in own]
    lookup = by_place(READING, [(p, [_view(p, face) for face in own]) for p, own in pictures])
    return lookup.fill(kit.each(_read, [faces[row] for row in lookup.missing]))


def _view(picture: Picture, face: Detection) -> _View | None:
    """Gender labels are means over frames, to which even a like frame adds."""
    if picture.needs_labels:
        return None
    return _View(picture, face, complex(*face.landmarks_xy.mean(0).tolist()))


def _with_second(picture: Picture) -> bool:
    """Only a visit needs every view's second embedding. Others read it when they are drawn."""
    return picture.needs_second and picture.options.visits


def _read(kit: Kit, faces: Sequence[tuple[Picture, Detection]]) -> list[Reading | None]:
    crops = kit.cut(
        [picture.frame for picture, _ in faces],
        [kit.framing.to_matcher(face.landmarks_xy) for _, face in faces],
        kit.framing.matcher_px,
    )
    outputs = kit.run("encoder", face=crops)
    if any(picture.needs_labels for picture, _ in faces):
        outputs |= kit.run("labels", face=crops)
    with_second = [_with_second(picture) for picture, _ in faces]
    if any(with_second):
        outputs |= kit.run("encoder2", face=crops)
    arrays = dict(zip(outputs, kit.backend.download_all(list(outputs.values())), strict=True))
    lengths = np.linalg.norm(arrays["embedding"], axis=1).tolist()
    readings: list[Reading | None] = []
    for row, view in enumerate(kit.backend.split(crops)):
        (picture, face), length = faces[row], lengths[row]
        labels = arrays["labels"][row] if picture.needs_labels else _UNREAD
        second = arrays["second"][row] if with_second[row] else _UNREAD
        sound = 0 < length < math.inf and math.isfinite(sum(labels.tolist() + second.tolist()))
        readings.append(
            Reading(arrays["embedding"][row] / length, labels, second, view, face.quality)
            if sound
            else None
        )
    return readings
