"""`Found` faces in, `Tracked` faces out: who is who, and which look each has. No networks."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from sfumato.pipeline.find.detections import Detection
from sfumato.pipeline.find.found import Found, Reading
from sfumato.pipeline.picture import Picture
from sfumato.pipeline.results import Reason
from sfumato.pipeline.track.looks import look_seed
from sfumato.pipeline.track.memory import Memory
from sfumato.pipeline.track.stream import Stream


@dataclass(frozen=True, eq=False, repr=False)
class Tracked:
    """A face with its track's number, smoothed landmarks and reading, look and memory."""

    picture: Picture
    number: int
    detection: Detection
    reading: Reading | Reason
    look: bytes
    memory: Memory
    given: bool = False


def track(
    stream: Stream,
    picture: Picture,
    faces: Sequence[Found],
    timestamp_s: float | None,
    secret: bytes,
) -> list[Tracked]:
    """Faint faces that continue no track are dropped, and lost ones are added."""
    readings = [face.reading if isinstance(face.reading, Reading) else None for face in faces]
    tracks, lost = stream.advance([face.detection for face in faces], readings, timestamp_s)
    options, tracked = picture.options, []
    for face, own in zip(faces, tracks, strict=True):
        if own is None:
            continue
        reading = face.reading
        if isinstance(reading, Reading) and own.embedding is not None:
            reading = Reading(own.embedding, reading.labels if own.labels is None else own.labels)
        subject = options.subject_id
        owner = ("subject", subject) if subject else ("track", stream.stream_id, str(own.number))
        look = look_seed(secret, options.key, *owner)
        tracked.append(
            Tracked(picture, own.number, own.face, reading, look, own.memory, face.given)
        )
    for number, box in lost:
        place = Detection(box, np.zeros((5, 2)), score=0.0, quality=0.0)
        tracked.append(Tracked(picture, number, place, Reason.LOST, b"", Memory()))
    return tracked
