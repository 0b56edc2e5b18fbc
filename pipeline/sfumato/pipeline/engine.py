"""The engine: a bundle on a back end, protecting batches of pictures."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Self

import numpy as np

from sfumato.pipeline.batches import chunks
from sfumato.pipeline.errors import InputError, UnsupportedError
from sfumato.pipeline.find.detections import Detection
from sfumato.pipeline.find.search import Search, find_faces
from sfumato.pipeline.find.triage import SUSPECT_SCORE
from sfumato.pipeline.geometry import FFHQ_XY, reframe
from sfumato.pipeline.job import Job
from sfumato.pipeline.options import Mode, Options, Output
from sfumato.pipeline.results import Result, Status
from sfumato.pipeline.samples import generated_faces
from sfumato.pipeline.stages import Batch
from sfumato.runtime.alignment import CROP_SIZE, PARSER_SIZE
from sfumato.runtime.backends import open_backend
from sfumato.runtime.bundle import open_bundle
from sfumato.runtime.errors import BackendError


@dataclass(frozen=True)
class EngineInfo:
    bundle_name: str
    bundle_version: str
    profile: str
    backend: str
    modes: tuple[Mode, ...]
    members: int
    max_faces: int


class Engine:
    """Call it from one thread at a time, and `close` it or use it in a `with` block.

    Args:
        bundle: A folder or a Hugging Face repo id; `None` is the bundle inside the package.
        secret: Mixed into every look, so that callers cannot predict them from their keys.
        threads: For each network on the CPU. `None` uses the available cores, up to four.
        max_faces: In one picture. Any further faces are masked.
        int8: Whether the CPU back end runs the bundle's quantised graphs.
    """

    def __init__(
        self,
        bundle: str | Path | None = None,
        backend: str = "auto",
        *,
        secret: bytes = b"",
        threads: int | None = None,
        max_faces: int = 128,
        int8: bool = True,
    ) -> None:
        self.bundle = open_bundle(bundle) if int8 else open_bundle(bundle).without_int8()
        self.backend = open_backend(backend, self.bundle, threads)
        self._secret = secret
        manifest = self.bundle.manifest
        self.info = EngineInfo(
            manifest.name,
            manifest.version,
            manifest.profile,
            self.backend.name,
            tuple(Mode) if manifest.members else (Mode.IDENTITY,),
            manifest.members,
            max_faces,
        )

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        self.backend.close()

    def warm_up(self) -> None:
        """Run a generated face through every stage, and fail if it does not come out protected."""
        image = generated_faces(self, 1)[0]
        for mode in self.info.modes:
            options = Options(mode=mode, output=Output.FRAME, all_members=mode is Mode.GENDER)
            (result,) = self.process([Job(image, options, landmarks_xy=FFHQ_XY[None])])
            if isinstance(result, InputError) or result.faces[0].status is not Status.PROTECTED:
                raise BackendError(
                    f"the {self.info.backend} back end could not protect a generated face ({mode})"
                )

    def process(self, jobs: Sequence[Job]) -> list[Result | InputError]:
        """One answer for each job; a caller's fault is returned in that job's place.

        Jobs may come from any streams, and frames of one stream must be in order. A model's
        fault masks the faces that it touches. If the detector fails, nothing can be known about
        the pictures, and `ModelError` is raised. `BackendError` means that the engine is dead.
        """
        faults = [self._fault(job) for job in jobs]
        batch = self._draw([job for job, fault in zip(jobs, faults, strict=True) if fault is None])
        results = iter(batch.finish())
        return [next(results) if fault is None else fault for fault in faults]

    def _draw(self, jobs: Sequence[Job]) -> Batch:
        batch = Batch(self.backend, jobs, self._secret, self.info.max_faces, self.info.members)
        batch.draw_virtual_faces()
        return batch

    def _fault(self, job: Job) -> InputError | None:
        try:
            job.check()
        except InputError as error:
            return error
        options = job.options
        if options.mode not in self.info.modes:
            return UnsupportedError(
                f"this bundle has no {options.mode} mode, only {', '.join(self.info.modes)}"
            )
        if options.mode is not Mode.GENDER and (options.member is not None or options.all_members):
            return InputError("SAN members can be chosen only in the gender mode")
        if options.member is not None and options.member not in range(self.info.members):
            return InputError(
                f"member must be from 0 to {self.info.members - 1}, not {options.member}"
            )
        if options.mode is Mode.GENDER and not options.keeps_background:
            return InputError(
                "the gender mode retouches the photo, and cannot replace its background"
            )
        return None

    def detect(self, image: np.ndarray) -> list[Detection]:
        """The faces in a still, best first."""
        Job(image).check()
        search = Search(self.backend.upload(image), (image.shape[1], image.shape[0]), 0, still=True)
        return [
            face for face in find_faces(self.backend, [search])[0] if face.score >= SUSPECT_SCORE
        ]

    def parse(self, crops: Sequence[np.ndarray]) -> tuple[np.ndarray, np.ndarray]:
        """N x 64 x 64 classes, and N x 2 yaw and pitch in degrees, of aligned 256 px crops."""
        backend, labels, poses = self.backend, [], []
        for batch in chunks(crops, backend.max_batch):
            transforms = [reframe(PARSER_SIZE, 1, CROP_SIZE)] * len(batch)
            small = backend.warp(
                [backend.upload(crop) for crop in batch], transforms, (PARSER_SIZE, PARSER_SIZE)
            )
            outputs = backend.run("parser", {"crop": small})
            labels.append(backend.download(outputs["layout"]).argmax(1).astype(np.uint8))
            poses.append(backend.download(outputs["pose"]))
        return np.concatenate(labels), np.concatenate(poses)

    def virtual_faces(self, job: Job) -> list[np.ndarray | None]:
        """Each face's bare virtual face, in the order of `Result.faces`: a control for evaluation.

        These carry no identity, so they are not protected faces.
        """
        if fault := self._fault(job):
            raise fault
        drawn = [
            face.appearance and face.appearance.inputs
            for face in self._draw([job]).pictures[0].faces
        ]
        return [
            self.backend.download(self.backend.quantise(inputs["crop"])) if inputs else None
            for inputs in drawn
        ]
