"""Reads who a face is. The readings never leave the pipeline."""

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
    embeddings, *estimates = kit.download_all(outputs)
    readings: list[Reading | None] = []
    for row, (picture, _) in enumerate(faces):
        length = np.linalg.norm(embeddings[row])
        labels = estimates[0][row] if picture.needs_labels else _NO_LABELS
        sound = 0 < length < np.inf and np.isfinite(labels).all()
        readings.append(Reading(embeddings[row] / length, labels) if sound else None)
    return readings
