"""The whole path of a batch. Each stage takes the faces of all its pictures at once."""

from collections.abc import Sequence
from dataclasses import replace

from sfumato.pipeline.compose import compose
from sfumato.pipeline.find import find
from sfumato.pipeline.find.found import Search
from sfumato.pipeline.identifiers import gallery_id
from sfumato.pipeline.intake import take_in
from sfumato.pipeline.job import Job
from sfumato.pipeline.kit import Kit
from sfumato.pipeline.protect import protect
from sfumato.pipeline.results import Result
from sfumato.pipeline.track import Moment, track
from sfumato.pipeline.track.stream import all_or_nothing
from sfumato.pipeline.visits import attend


def run(kit: Kit, jobs: Sequence[Job], scouted: Sequence[Search] = ()) -> list[Result]:
    with all_or_nothing(job.stream for job in jobs if job.stream):
        moments = follow(kit, jobs, scouted)
        outcomes = protect(kit, [face for moment in moments for face in moment.faces])
        pictures = {moment: [outcomes[face] for face in moment.faces] for moment in moments}
        results = compose(kit, pictures)
        return [
            replace(
                result,
                visits=attend(kit, moment, pictures[moment]) if job.stream else (),
                gallery_id=gallery_id(kit.setup, job.options),
            )
            for job, moment, result in zip(jobs, moments, results, strict=True)
        ]


def follow(kit: Kit, jobs: Sequence[Job], scouted: Sequence[Search] = ()) -> list[Moment]:
    searches = scouted or [take_in(kit, job) for job in jobs]
    moments = [
        track(job.stream, search.picture, faces, job.timestamp_s, kit.setup.secret)
        for job, search, faces in zip(jobs, searches, find(kit, searches), strict=True)
    ]
    kit.lap("track")
    return moments
