"""Reads who a face is. The readings never leave the pipeline."""

import math
from collections.abc import Sequence

import numpy as np

from sfumato.pipeline.find.detections import Detection
from sfumato.pipeline.find.found import Reading
from sfumato.pipeline.kit import Kit
from sfumato.pipeline.picture import Picture

_UNREAD = np.zeros(0, np.float32)


def read(kit: Kit, faces: Sequence[tuple[Picture, Detection]]) -> list[Reading | None]:
    crops = kit.cut(
        [picture.frame for picture, _ in faces],
        [kit.framing.to_matcher(face.landmarks_xy) for _, face in faces],
        kit.framing.matcher_px,
    )
    outputs = kit.run("encoder", face=crops)
    if any(picture.needs_labels for picture, _ in faces):
        outputs |= kit.run("labels", face=crops)
    if any(picture.needs_second for picture, _ in faces):
        outputs |= kit.run("encoder2", face=crops)
    arrays = dict(zip(outputs, kit.backend.download_all(list(outputs.values())), strict=True))
    lengths = np.linalg.norm(arrays["embedding"], axis=1)
    readings: list[Reading | None] = []
    for row, ((picture, _), length) in enumerate(zip(faces, lengths.tolist(), strict=True)):
        labels = arrays["labels"][row] if picture.needs_labels else _UNREAD
        second = arrays["second"][row] if picture.needs_second else _UNREAD
        sound = 0 < length < math.inf and math.isfinite(sum(labels.tolist() + second.tolist()))
        readings.append(
            Reading(arrays["embedding"][row] / length, labels, second) if sound else None
        )
    return readings
