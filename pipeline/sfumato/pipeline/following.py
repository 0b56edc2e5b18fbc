"""Gives each face its track and its appearance, new or reused."""

import hashlib

import numpy as np

from sfumato.pipeline.detections import Detection
from sfumato.pipeline.looks import look_seed
from sfumato.pipeline.results import Reason
from sfumato.pipeline.tracking import Stream, Track
from sfumato.pipeline.work import Appearance, FaceWork, PictureWork

_REDRAW_PX = 7.0  # How far the nose may move within the crop: roughly as many degrees.


def follow(picture: PictureWork, secret: bytes) -> None:
    """Faint faces that continue no track are dropped, and lost ones are added, masked."""
    job = picture.job
    # A still is a stream of one frame, named by its content.
    stream = job.stream or Stream(
        b"still" + hashlib.sha256(np.ascontiguousarray(job.image).data).digest()
    )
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
            face.detection, face.embedding = track.face, track.embedding
            subject = job.options.subject_id
            owner = (
                ("subject", subject) if subject else ("track", stream.stream_id, str(track.number))
            )
            face.appearance = _appearance(face, track, look_seed(secret, job.options.key, *owner))
    for number, box in lost:
        picture.faces.append(
            FaceWork(job, picture.frame, Detection(box, np.zeros((5, 2)), 0.0), Reason.LOST, number)
        )


def _appearance(face: FaceWork, track: Track, seed: bytes) -> Appearance:
    kept = track.appearance
    if kept is None or kept.reason or kept.seed != seed:
        track.appearance = Appearance(seed, face.nose_xy)
    elif np.hypot(*(face.nose_xy - kept.nose_xy)) > _REDRAW_PX:
        track.appearance = Appearance(seed, face.nose_xy, kept.first)
    assert track.appearance
    return track.appearance
