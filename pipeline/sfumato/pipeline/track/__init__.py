"""`Found` faces in, `Tracked` faces out: who is who, and which look each has. No networks."""

import hashlib
from collections.abc import Sequence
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


@dataclass(frozen=True, eq=False, repr=False)
class Tracked:
    """A face with its track's number, smoothed landmarks and reading, look and cache."""

    picture: Picture
    number: int
    detection: Detection
    reading: Reading | Reason
    look: bytes
    cache: Cache
    given: bool = False

    @property
    def boxes(self) -> np.ndarray:
        """Its own and, in a picture that wraps round, those of its copies."""
        return self.picture.places_of(self.detection.box)


@dataclass(frozen=True, eq=False, repr=False)
class Moment:
    """One picture in its stream. `time_s` is on the caller's clock, `clock_s` on the stream's."""

    picture: Picture
    faces: tuple[Tracked, ...]
    stream: Stream
    cache: Cache
    open_tracks: frozenset[int]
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
    if not picture.still:
        stream.cut_if_new(picture.image, any(isinstance(f.reading, Reading) for f in faces))
    if picture.margin_px:
        stream.cross_seam([face.detection for face in faces], picture.period_px)
    tracks, lost = stream.advance(faces, timestamp_s)
    options, tracked = picture.options, []
    for face, own in zip(faces, tracks, strict=True):
        if own is None:
            continue
        reading = own.masked or face.reading
        if isinstance(reading, Reading) and own.embedding is not None:
            labels = reading.labels if own.labels is None else own.labels
            reading = Reading(own.embedding, labels, reading.second, reading.view)
        subject = options.subject_id
        owner = ("subject", subject) if subject else ("track", stream.stream_id, str(own.number))
        look = look_seed(secret, options.key, *owner)
        tracked.append(Tracked(picture, own.number, own.face, reading, look, own.cache, face.given))
    caches = {own.number: own.cache for own in stream.tracks}
    for number, box in lost:
        # The way of a face that has left the picture must not swell its mask inside.
        inside = np.array(clip_box(box, picture.size), float)
        place = Detection(inside, np.zeros((5, 2)), score=0.0, quality=0.0)
        tracked.append(Tracked(picture, number, place, Reason.LOST, b"", caches[number]))
    time_s = stream.clock_s if timestamp_s is None else timestamp_s
    return Moment(
        picture, tuple(tracked), stream, stream.cache, frozenset(caches), time_s, stream.clock_s
    )


def _still(picture: Picture, has_faces: bool) -> Stream:
    """A still is a stream of one frame, named by its content if any look will depend on that."""
    if picture.options.subject_id or not has_faces:
        return Stream()
    return Stream(b"still" + hashlib.sha256(np.ascontiguousarray(picture.image).data).digest())
