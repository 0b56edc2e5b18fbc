"""Reads who a face is. The readings never leave the pipeline."""

import math
from collections.abc import Sequence
from itertools import starmap

import numpy as np

from sfumato.pipeline.find.detections import Detection
from sfumato.pipeline.find.found import Reading
from sfumato.pipeline.kit import Kit
from sfumato.pipeline.picture import Picture
from sfumato.pipeline.regions import Region, by_place, while_unchanged

_UNREAD = np.zeros(0, np.float32)
# Of 120 portraits in one style, the two most alike differed by twice this.
READING = while_unchanged("reading", change=0.3, frames=8)


def read(kit: Kit, pictures: Sequence[tuple[Picture, Sequence[Detection]]]) -> list[Reading | None]:
    """One for each face, in order. A picture without faces ends its stream's kept readings."""
    faces = [(picture, face) for picture, own in pictures for face in own]
    lookup = by_place(READING, [(p, [_region(p, face) for face in own]) for p, own in pictures])
    return lookup.fill(kit.each(_read, [faces[row] for row in lookup.missing]))


def _region(picture: Picture, face: Detection) -> Region | None:
    """Visits and gender labels are means over frames, to which even a like frame adds."""
    if picture.options.visits or picture.needs_labels:
        return None
    left_eye, right_eye, _, left_mouth, right_mouth = starmap(complex, face.landmarks_xy.tolist())
    eyes, mouth = (left_eye + right_eye) / 2, (left_mouth + right_mouth) / 2
    across = right_eye - left_eye - 1j * (mouth - eyes)
    return Region(picture.image, (eyes + mouth) / 2, across)


def _read(kit: Kit, faces: Sequence[tuple[Picture, Detection]]) -> list[Reading | None]:
    crops = kit.cut(
        [picture.frame for picture, _ in faces],
        [kit.framing.to_matcher(face.landmarks_xy) for _, face in faces],
        kit.framing.matcher_px,
    )
    outputs = kit.run("encoder", face=crops)
    if any(picture.needs_labels for picture, _ in faces):
        outputs |= kit.run("labels", face=crops)
    # Only a visit needs every view's second embedding. Others read it when they are drawn.
    with_second = [picture.needs_second and picture.options.visits for picture, _ in faces]
    if any(with_second):
        outputs |= kit.run("encoder2", face=crops)
    arrays = dict(zip(outputs, kit.backend.download_all(list(outputs.values())), strict=True))
    lengths = np.linalg.norm(arrays["embedding"], axis=1).tolist()
    readings: list[Reading | None] = []
    for row, ((picture, _), view) in enumerate(zip(faces, kit.backend.split(crops), strict=True)):
        length = lengths[row]
        labels = arrays["labels"][row] if picture.needs_labels else _UNREAD
        second = arrays["second"][row] if with_second[row] else _UNREAD
        sound = 0 < length < math.inf and math.isfinite(sum(labels.tolist() + second.tolist()))
        readings.append(
            Reading(arrays["embedding"][row] / length, labels, second, view) if sound else None
        )
    return readings
