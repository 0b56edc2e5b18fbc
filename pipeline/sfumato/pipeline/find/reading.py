"""Reads who a face is. The readings never leave the pipeline."""

import math
from collections.abc import Sequence

import numpy as np

from sfumato.pipeline.find.detections import Detection
from sfumato.pipeline.find.found import Reading
from sfumato.pipeline.kit import Kit
from sfumato.pipeline.picture import Picture

_NO_LABELS = np.zeros(0, np.float32)


def read(kit: Kit, faces: Sequence[tuple[Picture, Detection]]) -> list[Reading | None]:
    crops = kit.cut(
        [picture.frame for picture, _ in faces],
        [kit.framing.to_matcher(face.landmarks_xy) for _, face in faces],
        kit.framing.matcher_px,
    )
    outputs = [kit.run("encoder", face=crops)["embedding"]]
    if any(picture.needs_labels for picture, _ in faces):
        outputs.append(kit.run("labels", face=crops)["labels"])
    embeddings, *estimates = kit.backend.download_all(outputs)
    lengths = np.linalg.norm(embeddings, axis=1)
    readings: list[Reading | None] = []
    for row, ((picture, _), length) in enumerate(zip(faces, lengths.tolist(), strict=True)):
        labels = estimates[0][row] if picture.needs_labels else _NO_LABELS
        sound = 0 < length < math.inf and math.isfinite(sum(labels.tolist()))
        readings.append(Reading(embeddings[row] / length, labels) if sound else None)
    return readings
