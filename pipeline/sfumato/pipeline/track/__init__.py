"""`Found` faces in, `Tracked` faces out: who is who, and which look each has. No networks."""

import hashlib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from sfumato.pipeline.cache import Cache
from sfumato.pipeline.find.detections import Detection
from sfumato.pipeline.find.found import Found, Reading
from sfumato.pipeline.geometry import clip_box
from sfumato.pipeline.picture import Picture
from sfumato.pipeline.results import Reason
from sfumato.pipeline.track.looks import look_seed
from sfumato.pipeline.track.stream import Stream
from sfumato.pipeline.track.tracks import Track


@dataclass(frozen=True, eq=False, repr=False)
class Tracked:
    """A face with its track's number, smoothed landmarks, look and cache.

    `reading` is that of all the track's views. `view` is this one's, unless it was too poor.
    """

    picture: Picture
    number: int
    detection: Detection
    reading: Reading | Reason
    look: bytes
    cache: Cache
    given: bool = False
    view: Reading | None = None

    @property
    def boxes(self) -> np.ndarray:
        """Its own and, in a picture that wraps round, those of its copies."""
        return self.picture.places_of(self.detection.box)


@dataclass(frozen=True, eq=False, repr=False)
class Moment:
    """One picture in its stream. `time_s` is on the caller's clock, `clock_s` on the stream's.

    `open_tracks` says for the number of each whether it is surely a person.
    """

    picture: Picture
    faces: tuple[Tracked, ...]
    stream: Stream
    cache: Cache
    open_tracks: Mapping[int, bool]
    time_s: float
    clock_s: float


def track(
    stream: Stream | None,
    picture: Picture,
    faces: Sequence[Found],
    timestamp_s: float | None,
    secret: bytes,
) -> Moment:
    """Faint faces that continue no track are dropped, and lost ones are added."""
    stream = stream or _still(picture, has_faces=bool(faces))
    tracked = [
        _in_sight(stream, picture, face, own, secret)
        for face, own in zip(faces, stream.advance(picture, faces, timestamp_s), strict=True)
        if own
    ]
    for own in stream.tracks:
        if own.missed and own.held and not own.hidden and all(clip_box(own.box, picture.size)[2:]):
            place = Detection(own.box, np.zeros((5, 2)), score=0.0, quality=0.0)
            tracked.append(Tracked(picture, own.number, place, Reason.LOST, b"", own.cache))
    time_s = stream.clock_s if timestamp_s is None else timestamp_s
    people = {own.number: own.is_person for own in stream.tracks}
    return Moment(picture, tuple(tracked), stream, stream.cache, people, time_s, stream.clock_s)


def _in_sight(stream: Stream, picture: Picture, face: Found, own: Track, secret: bytes) -> Tracked:
    options, subject = picture.options, picture.options.subject_id
    owner = ("subject", subject) if subject else ("track", stream.stream_id, str(own.number))
    return Tracked(
        picture,
        own.number,
        own.face,
        own.masked or own.identity.reading,
        look_seed(secret, options.key, *owner),
        own.cache,
        face.given,
        face.reading if isinstance(face.reading, Reading) else None,
    )


def _still(picture: Picture, has_faces: bool) -> Stream:
    """A still is a stream of one frame, named by its content if any look will depend on that."""
    if picture.options.subject_id or not has_faces:
        return Stream()
    return Stream(b"still" + hashlib.sha256(np.ascontiguousarray(picture.image).data).digest())
