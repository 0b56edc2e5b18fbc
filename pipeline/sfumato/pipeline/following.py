"""Gives each face its track and its appearance, new or reused."""

import hashlib

import numpy as np

from sfumato.pipeline.find.detections import Detection
from sfumato.pipeline.looks import look_seed
from sfumato.pipeline.options import Mode
from sfumato.pipeline.results import Reason
from sfumato.pipeline.tracking import Stream, Track
from sfumato.pipeline.work import Appearance, FaceWork, PictureWork

_REDRAW_PX = 7.0  # How far the nose may move within the crop: roughly as many degrees.


def follow(picture: PictureWork, secret: bytes) -> None:
    """Faint faces that continue no track are dropped, and lost ones are added, masked."""
    job = picture.job
    stream = job.stream or _still(picture)
    faces = picture.faces
    tracks, lost = stream.update(
        [f.detection for f in faces], [f.embedding for f in faces], job.timestamp_s
    )
    picture.faces = []
    for face, track in zip(faces, tracks, strict=True):
        if track is None:
            continue
        picture.faces.append(face)
        face.track = track.number
        if face.embedding is not None:
            _dress(face, track, stream, secret)
    for number, box in lost:
        picture.faces.append(
            FaceWork(job, picture.frame, Detection(box, np.zeros((5, 2)), 0.0), Reason.LOST, number)
        )


def _still(picture: PictureWork) -> Stream:
    """A still is a stream of one frame, named by its content if any look will depend on that."""
    if picture.job.options.subject_id or not picture.faces:
        return Stream()
    return Stream(b"still" + hashlib.sha256(np.ascontiguousarray(picture.job.image).data).digest())


def _dress(face: FaceWork, track: Track, stream: Stream, secret: bytes) -> None:
    options = face.job.options
    face.detection, face.embedding = track.face, track.embedding
    subject = options.subject_id
    owner = ("subject", subject) if subject else ("track", stream.stream_id, str(track.number))
    face.seed = look_seed(secret, options.key, *owner)
    if options.mode is Mode.IDENTITY:
        face.identity = face.embedding
    elif face.labels is None:
        return
    else:
        # Another seed, so that a track which changes mode does not keep its layout.
        face.seed, face.labels = look_seed(face.seed, options.mode), track.settle(face.labels)
    if options.mode is not Mode.GENDER:
        face.appearance = _appearance(face, track, face.seed)


def _appearance(face: FaceWork, track: Track, seed: bytes) -> Appearance:
    kept = track.appearance
    if kept is None or kept.reason or kept.seed != seed:
        track.appearance = Appearance(seed, face.nose_xy)
    elif np.hypot(*(face.nose_xy - kept.nose_xy)) > _REDRAW_PX:
        track.appearance = Appearance(seed, face.nose_xy, kept.first)
    assert track.appearance
    return track.appearance
