"""The engine: a bundle on a back end, protecting batches of pictures."""

from collections.abc import Callable, Generator, Iterable, Sequence
from contextlib import closing
from dataclasses import dataclass, replace
from functools import partial
from itertools import islice
from pathlib import Path
from typing import Self
from weakref import WeakKeyDictionary

import numpy as np

from sfumato.pipeline import flow, identifiers, intake, visits
from sfumato.pipeline.ahead import BATCH, worked_ahead
from sfumato.pipeline.cache import Cache
from sfumato.pipeline.errors import InputError
from sfumato.pipeline.find.detections import Detection
from sfumato.pipeline.find.search import find_faces, scout
from sfumato.pipeline.find.triage import SUSPECT_SCORE
from sfumato.pipeline.framing import Framing
from sfumato.pipeline.job import Job
from sfumato.pipeline.kit import Kit, Setup, chunks
from sfumato.pipeline.options import Effort, Mode, Options, Output
from sfumato.pipeline.protect import admit, run_steps
from sfumato.pipeline.protect.faces import PosedFace, Subject
from sfumato.pipeline.protect.modes import MODES
from sfumato.pipeline.rekey import rekey
from sfumato.pipeline.results import Result, Status, Visit
from sfumato.pipeline.samples import generated_faces
from sfumato.pipeline.track.stream import Stream
from sfumato.runtime.backends import open_backend
from sfumato.runtime.bundle import open_bundle
from sfumato.runtime.errors import BackendError


@dataclass(frozen=True)
class EngineInfo:
    """`fingerprint` is a digest of everything about the engine that shapes its outputs."""

    bundle_name: str
    bundle_version: str
    profile: str
    backend: str
    modes: tuple[Mode, ...]
    members: int
    max_faces: int
    on_gpu: bool = False
    refines: bool = False
    pseudonym_space: str = ""
    fingerprint: str = ""


class Engine:
    """Call it from one thread at a time, and `close` it or use it in a `with` block.

    Args:
        bundle: A folder or a Hugging Face repo id; `None` is the bundle inside the package.
        secret: Mixed into every look, so that callers cannot predict them from their keys.
        threads: For each network on the CPU. `None` uses the available cores, up to four.
        max_faces: In one picture. Any further faces are masked.
        int8: Whether the CPU back end runs the bundle's quantised graphs.
        smallest_face: The height in pixels of the smallest face that must be found. `None`
            has one default for stills and one for streams. Half the size costs four times more.
        lazy: Whether the CPU back end loads each network only when it is first needed. A short
            run then ends sooner, and its first pictures take longer.
        allow_weak_key: Whether pseudonyms may have a short key, or with a secret none at all.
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
        smallest_face: int | None = None,
        lazy: bool = False,
        allow_weak_key: bool = False,
    ) -> None:
        if smallest_face is not None and not 8 <= smallest_face <= 512:
            raise InputError(f"the smallest face must be from 8 to 512 px, not {smallest_face}")
        self.bundle = open_bundle(bundle) if int8 else open_bundle(bundle).without_int8()
        manifest = self.bundle.manifest
        self.framing = Framing.of(manifest)
        self.backend = open_backend(backend, self.bundle, threads, lazy)
        graphs = self.backend.graphs
        turn = manifest.graphs["pseudonym"].inputs["turn"][1:] if "pseudonym" in graphs else ()
        self._setup = Setup(
            self.framing,
            graphs,
            manifest.members,
            secret,
            max_faces,
            smallest_face,
            tuple(map(int, turn)),
            int(manifest.graphs["disennet"].inputs.get("second", (0,))[-1]),
            manifest.pseudonym_space,
            allow_weak_key,
            int(manifest.graphs["looks"].inputs["look"][1]) if "looks" in graphs else 0,
            int(manifest.graphs["generator"].inputs["styles"][1]),
            "force" in manifest.graphs["disennet"].inputs,
        )
        self.secret, self.allow_weak_key = secret, allow_weak_key
        self.fingerprint = identifiers.fingerprint(self._setup, manifest, self.backend.name)
        self.info = EngineInfo(
            manifest.name,
            manifest.version,
            manifest.profile,
            self.backend.name,
            tuple(mode for mode, recipe in MODES.items() if recipe.graphs <= graphs),
            manifest.members,
            max_faces,
            self.backend.on_gpu,
            self._setup.refines,
            manifest.pseudonym_space,
            self.fingerprint,
        )

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        self._setup.uniform_faces.clear()
        self.backend.close()

    def warm_up(self) -> None:
        """Run a generated face through every stage, and fail if it does not come out protected."""
        image = generated_faces(self, 1)[0]
        for mode in self.info.modes:
            self._rehearse(image, mode)
        if self.backend.shares_threads:
            with self.backend.two_at_once():  # As when a stream's face is redrawn aside.
                self._rehearse(image, Mode.IDENTITY)
            self._rehearse(image, Mode.IDENTITY, 2)  # As when threads share out a batch's rows.

    def _rehearse(self, image: np.ndarray, mode: Mode, count: int = 1) -> None:
        every = MODES[mode].takes_members
        options = Options(mode=mode, output=Output.FRAME, key=bytes(32), all_members=every)
        job = Job(image, options, landmarks_xy=self.framing.crop_xy[None])
        result, *_ = self.process([job] * count)
        if isinstance(result, InputError) or result.faces[0].status is not Status.PROTECTED:
            raise BackendError(
                f"the {self.info.backend} back end could not protect a generated face ({mode})"
            )

    def process(
        self, jobs: Sequence[Job], pause: Callable[[], None] | None = None
    ) -> list[Result | InputError]:
        """One answer for each job; a caller's fault is returned in that job's place.

        Jobs may come from any streams, and frames of one stream must be in order. A model's
        fault masks the faces that it touches. If the detector fails, nothing can be known about
        the pictures: `ModelError` is raised, and their streams are left as they were.
        `BackendError` means that the engine is dead.

        `pause` is called between short pieces of work, and may process other streams' jobs.
        """
        sound, faults = self._sifted(jobs)
        return _answers(flow.run(self._kit(pause), sound), faults)

    def process_all(self, jobs: Iterable[Job]) -> Generator[Result | InputError, None, None]:
        """The answers of `process`, sooner, for pictures that are all at hand, such as a file's.

        It reads jobs ahead, and takes them in batches. A CPU searches the next ones on another
        thread while it protects these.
        """
        jobs = iter(jobs)
        if not self.backend.shares_threads:
            while batch := list(islice(jobs, BATCH)):
                yield from self.process(batch)
            return
        scouted = partial(self._scouted, WeakKeyDictionary())
        with self.backend.two_at_once(), closing(worked_ahead(scouted, jobs)) as batches:
            for finish in batches:
                yield from finish()

    def _scouted(
        self, ahead: WeakKeyDictionary[Stream, Cache], jobs: Sequence[Job]
    ) -> Callable[[], list[Result | InputError]]:
        """Does the part of `process` that any thread may, and gives a call that does the rest.

        It works on the copies in `ahead` of what streams keep, so they stay at their last answer.
        """
        (sound, faults), kit = self._sifted(jobs), self._kit()
        for job in sound:
            if job.stream and job.stream not in ahead:
                ahead[job.stream] = Cache(job.stream.regions)
        caches = [ahead[job.stream] if job.stream else None for job in sound]
        searches = scout(kit, [intake.take_in(kit, job) for job in sound], caches)
        kit.lap("detect")

        def finish() -> list[Result | InputError]:
            kit.restart()
            return _answers(flow.run(kit, sound, searches), faults)

        return finish

    def check(self, options: Options) -> None:
        """Raises the `InputError` that every picture would meet under these options."""
        intake.check(options, self.info.modes, self._setup)

    def gallery_id(self, options: Options) -> str:
        """That of every result under these options, which it checks. Any thread may call it.

        The first call with a pseudonym key is slow by design, so that keys cannot be tried fast.
        """
        self.check(options)
        return identifiers.gallery_id(self._setup, options)

    def finish(
        self, stream: Stream, most: int | None = None, options: Options | None = None
    ) -> tuple[Visit, ...]:
        """The final visits of the tracks that are still open when a stream ends, or of so many.

        Give the `options` if they have changed since the last frame that was processed.
        """
        return visits.finish(self._kit(), stream, most, options)

    def rekey(
        self, crop: np.ndarray, old_key: bytes | str, new_key: bytes | str, any_look: bool = False
    ) -> np.ndarray:
        """A `pseudonym` crop under another key. Raises `InputError` if it cannot be moved.

        A crop must have the old key's virtual face, which shows that the key and the secret are
        right. `any_look` takes it on trust, as for crops that were drawn with their scene.
        """
        old = Options(mode=Mode.PSEUDONYM, key=old_key, effort=Effort.HIGH)
        new = replace(old, key=new_key)
        self.check(new)
        return rekey(self._kit(), Job(crop, new), old, any_look)

    def detect(self, image: np.ndarray) -> list[Detection]:
        """The faces in a still, best first."""
        job, kit = Job(image), self._kit()
        job.check()
        (faces,) = find_faces(kit, [intake.take_in(kit, job)])
        return [face for face in faces if face.score >= SUSPECT_SCORE]

    def parse(self, crops: Sequence[np.ndarray]) -> tuple[np.ndarray, np.ndarray]:
        """N x 64 x 64 classes, and N x 2 yaw and pitch in degrees, of aligned crops."""
        kit, side, labels, poses = self._kit(), self.framing.parser_px, [], []
        for part in chunks(crops, self.backend.max_batch):
            frames = [self.backend.upload(crop) for crop in part]
            small = kit.cut(frames, [self.framing.from_crop(side)] * len(part), side)
            outputs = kit.run("parser", crop=small)
            labels.append(self.backend.download(outputs["layout"]).argmax(1).astype(np.uint8))
            poses.append(self.backend.download(outputs["pose"]))
        return np.concatenate(labels), np.concatenate(poses)

    def virtual_faces(self, job: Job) -> list[np.ndarray | None]:
        """Each face's bare virtual face, in the order of `Result.faces`: a control for evaluation.

        These carry no identity, so they are not protected faces.
        """
        job.check()
        self.check(job.options)
        kit, backend, recipe = self._kit(), self.backend, MODES[job.options.mode]
        subjects = {face: admit(kit, recipe, face) for face in flow.follow(kit, [job])[0].faces}
        plain = {f: replace(s, shaped=False) for f, s in subjects.items() if isinstance(s, Subject)}
        answers = run_steps(kit, recipe.steps[:1], {**subjects, **plain})
        return [
            backend.download(backend.quantise(a.virtual.crop)) if isinstance(a, PosedFace) else None
            for a in answers.values()
        ]

    def _kit(self, pause: Callable[[], None] | None = None) -> Kit:
        return Kit(self.backend, self._setup, pause)

    def _sifted(self, jobs: Sequence[Job]) -> tuple[list[Job], list[InputError | None]]:
        """The sound jobs, and every job's fault."""
        faults = [self._fault(job) for job in jobs]
        return [job for job, fault in zip(jobs, faults, strict=True) if fault is None], faults

    def _fault(self, job: Job) -> InputError | None:
        try:
            job.check()
            self.check(job.options)
        except InputError as error:
            return error
        return None


def _answers(
    results: Sequence[Result], faults: Sequence[InputError | None]
) -> list[Result | InputError]:
    sound = iter(results)
    return [next(sound) if fault is None else fault for fault in faults]
