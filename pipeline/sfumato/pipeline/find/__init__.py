"""Pictures in, `Found` faces out: search, judge which can be protected, and read those."""

from collections.abc import Sequence

import numpy as np

from sfumato.pipeline.find.detections import Detection
from sfumato.pipeline.find.exposure import rated_in_light
from sfumato.pipeline.find.found import Found, Search
from sfumato.pipeline.find.reading import read
from sfumato.pipeline.find.search import find_faces, rate
from sfumato.pipeline.find.triage import objection
from sfumato.pipeline.geometry import overlap
from sfumato.pipeline.kit import Kit
from sfumato.pipeline.picture import Picture
from sfumato.pipeline.results import Reason


def find(kit: Kit, searches: Sequence[Search]) -> list[list[Found]]:
    """Each picture's faces: the caller's first, and then ours from the largest down."""
    ours = find_faces(kit, searches)
    rated = iter(rate(kit, [(s.picture, face) for s in searches for face in s.given]))
    judged = [
        _judge(kit, search.picture, [next(rated) for _ in search.given], own)
        for search, own in zip(searches, ours, strict=True)
    ]
    kit.lap("detect")
    fit = [
        (search.picture, [face for face, reason in faces if reason is None])
        for search, faces in zip(searches, judged, strict=True)
    ]
    readings = (reading or Reason.MODEL_FAULT for reading in read(kit, fit))
    kit.lap("embed")
    return [
        [
            Found(face, reason or next(readings), row < len(search.given))
            for row, (face, reason) in enumerate(faces)
        ]
        for search, faces in zip(searches, judged, strict=True)
    ]


def _join(
    picture: Picture, given: Sequence[Detection], ours: Sequence[Detection]
) -> list[Detection]:
    if given:
        boxes = np.concatenate([picture.places_of(face.box) for face in given])
        ours = [face for face in ours if not (overlap(face.box[None], boxes) > 0.5).any()]
    return [*given, *sorted(ours, key=lambda face: -face.box[2] * face.box[3])]


def _judge(
    kit: Kit, picture: Picture, given: Sequence[Detection], ours: Sequence[Detection]
) -> list[tuple[Detection, Reason | None]]:
    faces = _join(picture, given, rated_in_light(kit, picture, ours))
    reasons = [objection(face, face in given) for face in faces]
    drawn = (None,) if picture.still else (None, Reason.POOR_VIEW)  # A track keeps its head.
    for index in [n for n, reason in enumerate(reasons) if reason in drawn][kit.setup.max_faces :]:
        reasons[index] = Reason.OVER_CAP
    return list(zip(faces, reasons, strict=True))
