"""The order of the stages, each of which takes a batch drawn from many pictures."""

import time
from collections.abc import Callable, Sequence
from functools import partial

import numpy as np

from sfumato.pipeline import composing, gender, hider, retouching
from sfumato.pipeline.batches import run_isolated
from sfumato.pipeline.find.detections import Detection
from sfumato.pipeline.find.search import Search, find_faces
from sfumato.pipeline.find.triage import from_landmarks, objection
from sfumato.pipeline.following import follow
from sfumato.pipeline.geometry import FFHQ_XY, clip_box, invert, move_points, overlap
from sfumato.pipeline.job import Job
from sfumato.pipeline.options import Mode, Output
from sfumato.pipeline.results import Face, Reason, Result, Status
from sfumato.pipeline.work import Appearance, FaceWork, PictureWork, aligned_transform
from sfumato.runtime.backend import Backend, Buffer


def _shows_scene(job: Job) -> bool:
    return job.options.output is Output.FRAME or job.options.keeps_background


def _given_faces(picture: PictureWork) -> list[Detection] | None:
    job = picture.job
    if job.aligned:
        return [from_landmarks(move_points(FFHQ_XY, invert(aligned_transform(job))))]
    if job.landmarks_xy is None:
        return None
    return [from_landmarks(points) for points in np.asarray(job.landmarks_xy)]


def _one_for_each_appearance(faces: Sequence[FaceWork]) -> list[FaceWork]:
    """Frames of one stream in one batch can share an appearance; the earliest draws it."""
    earliest: dict[Appearance | None, FaceWork] = {}
    for face in faces:
        earliest.setdefault(face.appearance, face)
    return list(earliest.values())


class Batch:
    """One pass of some jobs through the pipeline."""

    def __init__(
        self, backend: Backend, jobs: Sequence[Job], secret: bytes, max_faces: int, members: int
    ) -> None:
        self._backend, self._secret, self._max_faces = backend, secret, max_faces
        self._members = members
        self._timings_ms: dict[str, float] = {}
        self._lap_s = time.perf_counter()
        self.pictures = [PictureWork(job, backend.upload(job.image)) for job in jobs]

    def _lap(self, stage: str) -> None:
        now_s = time.perf_counter()
        self._timings_ms[stage], self._lap_s = 1000 * (now_s - self._lap_s), now_s

    def _faces(self) -> list[FaceWork]:
        return [face for picture in self.pictures for face in picture.faces]

    def _run(
        self, stage: Callable[[Backend, Sequence[FaceWork]], None], faces: Sequence[FaceWork]
    ) -> None:
        run_isolated(partial(stage, self._backend), faces, self._backend.max_batch)

    def _detect(self) -> None:
        given = {picture: _given_faces(picture) for picture in self.pictures}
        searched = [
            p
            for p in self.pictures
            if given[p] is None or (_shows_scene(p.job) and not p.job.aligned)
        ]
        searches = [
            Search(p.frame, p.size, p.job.options.rotation, p.job.stream is None) for p in searched
        ]
        found = dict(zip(searched, find_faces(self._backend, searches), strict=True))
        for picture in self.pictures:
            theirs = given[picture] or []
            boxes = np.array([face.box for face in theirs]).reshape(-1, 4)
            ours = [
                face
                for face in found.get(picture, [])
                if not (overlap(face.box[None], boxes) > 0.5).any()
            ]
            # Largest first: they are numbered first, and the cap masks the smallest.
            ours.sort(key=lambda face: -face.box[2:].prod())
            picture.faces = [
                FaceWork(picture.job, picture.frame, face, objection(face))
                for face in theirs + ours
            ]
            for face in [face for face in picture.faces if face.reason is None][self._max_faces :]:
                face.reason = Reason.OVER_CAP

    def draw_virtual_faces(self) -> None:
        self._detect()
        self._lap("detect")
        self._run(hider.embed, [face for face in self._faces() if face.reason is None])
        gendered = [face for face in self._faces() if face.job.options.mode is not Mode.IDENTITY]
        self._run(gender.estimate, [face for face in gendered if face.embedding is not None])
        self._lap("embed")
        for picture in self.pictures:
            follow(picture, self._secret)
        self._lap("track")
        undrawn = [
            face for face in self._faces() if face.appearance and face.appearance.inputs is None
        ]
        self._run(hider.draw, _one_for_each_appearance(undrawn))
        self._lap("virtual")

    def _hide(self) -> None:
        drawn = [face for face in self._faces() if face.appearance and face.appearance.inputs]
        self._run(gender.neutralise, [face for face in drawn if face.identity is None])
        self._run(hider.hide, [face for face in drawn if face.identity is not None])
        for face in self._faces():
            if face.job.options.mode is Mode.BOTH:
                face.drawn, face.protected, face.labels = face.protected, None, None
        self._run(gender.estimate_drawn, [face for face in drawn if face.drawn is not None])
        labelled = [face for face in self._faces() if face.labels is not None]
        self._run(partial(gender.perturb, self._members), labelled)

    def finish(self) -> list[Result]:
        self._hide()
        self._lap("hide")
        heads = [
            face
            for face in self._faces()
            if face.protected is not None and face.appearance and _shows_scene(face.job)
        ]
        self._run(
            composing.outline,
            _one_for_each_appearance(
                [f for f in heads if f.appearance and f.appearance.cover is None]
            ),
        )
        self._run(
            composing.inpaint, [f for f in heads if f.appearance and f.appearance.cover is not None]
        )
        for face in heads:
            if face.backdrop is None:
                face.protected = None
        for face in self._faces():
            if face.protected is None and face.appearance:
                # Marks the appearance as unfit, so that the track draws another.
                face.reason = face.appearance.reason = face.appearance.reason or Reason.MODEL_FAULT
        results = [self._result(picture) for picture in self.pictures]
        self._lap("compose")
        for result in results:
            result.timings_ms.update(self._timings_ms)
        return results

    def _result(self, picture: PictureWork) -> Result:
        backend, options = self._backend, picture.job.options
        retouched = options.mode is Mode.GENDER
        canvas = None
        if retouched and options.output is Output.FRAME:
            canvas = retouching.retouch_frame(backend, picture)
        elif not retouched and _shows_scene(picture.job):
            canvas = composing.compose_frame(backend, picture)

        def crop(face: FaceWork, patch: Buffer) -> np.ndarray:
            if retouched:
                return backend.download(retouching.retouch_crop(backend, picture, face, patch))
            return backend.download(composing.compose_crop(backend, face, canvas))

        crops = options.output is Output.CROPS
        faces = []
        for face in picture.faces:
            protected = face.protected is not None
            faces.append(
                Face(
                    box=clip_box(face.detection.box, picture.size),
                    status=Status.PROTECTED if protected else Status.MASKED,
                    reason=None if protected else face.reason or Reason.MODEL_FAULT,
                    track=face.track,
                    score=face.detection.score,
                    crop=crop(face, face.protected) if crops and protected else None,
                    member_crops=tuple(crop(face, patch) for patch in face.member_crops),
                )
            )
        return Result(faces=tuple(faces), frame=None if crops else backend.download(canvas))
