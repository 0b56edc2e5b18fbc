"""The whole path of a batch. Each stage takes the faces of all its pictures at once."""

import hashlib
from collections.abc import Sequence

import numpy as np

from sfumato.pipeline.compose import compose
from sfumato.pipeline.find import find
from sfumato.pipeline.intake import take_in
from sfumato.pipeline.job import Job
from sfumato.pipeline.kit import Kit
from sfumato.pipeline.picture import Picture
from sfumato.pipeline.protect import protect
from sfumato.pipeline.results import Result
from sfumato.pipeline.track import Tracked, track
from sfumato.pipeline.track.stream import Stream, all_or_nothing


def run(kit: Kit, jobs: Sequence[Job]) -> list[Result]:
    with all_or_nothing(job.stream for job in jobs if job.stream):
        tracked = follow(kit, jobs)
        outcomes = protect(kit, [face for faces in tracked.values() for face in faces])
        return compose(kit, {p: [outcomes[face] for face in faces] for p, faces in tracked.items()})


def follow(kit: Kit, jobs: Sequence[Job]) -> dict[Picture, list[Tracked]]:
    searches = [take_in(kit, job) for job in jobs]
    tracked = {}
    for job, search, faces in zip(jobs, searches, find(kit, searches), strict=True):
        stream = job.stream or _still(job, has_faces=bool(faces))
        tracked[search.picture] = track(
            stream, search.picture, faces, job.timestamp_s, kit.setup.secret
        )
    kit.lap("track")
    return tracked


def _still(job: Job, has_faces: bool) -> Stream:
    """A still is a stream of one frame, named by its content if any look will depend on that."""
    if job.options.subject_id or not has_faces:
        return Stream()
    return Stream(b"still" + hashlib.sha256(np.ascontiguousarray(job.image).data).digest())
