"""Rates a dark face as if it were well exposed.

The locator takes darkness for a poor view, most of all on dark skin against the light. The encoders
read such a face as well as a bright one, unless it is also noisy, which brightening brings out.
"""

from collections.abc import Sequence
from dataclasses import replace

import cv2
import numpy as np

from sfumato.pipeline.find.detections import Detection
from sfumato.pipeline.find.search import rate
from sfumato.pipeline.find.triage import doubt
from sfumato.pipeline.geometry import clip_box
from sfumato.pipeline.kit import Kit
from sfumato.pipeline.picture import Picture
from sfumato.pipeline.results import Reason

_LEVEL = 110  # The mean of a well exposed face.
_LEAST_GAIN, _MOST_GAIN = 1.3, 5.0
_MIDDLE, _AROUND = 0.6, 2.5


def rated_in_light(kit: Kit, picture: Picture, faces: Sequence[Detection]) -> list[Detection]:
    """The same faces. One that only its quality would mask gets the better of two ratings."""
    poor = [face for face in faces if doubt(face) is Reason.POOR_VIEW]
    views = {face: view for face in poor if (view := _brightened(kit, picture, face))}
    rated = dict(zip(views, rate(kit, list(views.values())), strict=True))
    return [
        replace(face, quality=max(face.quality, rated[face].quality)) if face in rated else face
        for face in faces
    ]


def _brightened(kit: Kit, picture: Picture, face: Detection) -> tuple[Picture, Detection] | None:
    x, y, width, height = clip_box(face.box, picture.size, _MIDDLE)
    level = sum(cv2.mean(picture.image[y : y + height, x : x + width])) / 3
    if not 0 < level < _LEVEL / _LEAST_GAIN:
        return None
    x, y, width, height = clip_box(face.box, picture.size, _AROUND)
    part = picture.image[y : y + height, x : x + width]
    image = cv2.convertScaleAbs(part, alpha=min(_LEVEL / level, _MOST_GAIN))
    moved = face.moved(np.array([[1, 0, -x], [0, 1, -y]]))
    return replace(picture, image=image, frame=kit.backend.upload(image)), moved
