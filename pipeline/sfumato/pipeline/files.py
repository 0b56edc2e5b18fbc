"""An engine in this process as the `Protection` of a run over files (`sfumato.clients.files`)."""

import secrets
from collections.abc import Generator, Iterable, Iterator
from contextlib import closing, contextmanager
from dataclasses import replace

import cv2

from sfumato.media.codec import decode_image, image_wraps
from sfumato.media.video import VideoFrame
from sfumato.pipeline.engine import Engine
from sfumato.pipeline.errors import InputError
from sfumato.pipeline.job import Job
from sfumato.pipeline.options import Options
from sfumato.pipeline.results import Result, unwrap
from sfumato.pipeline.track.stream import Stream
from sfumato.runtime.errors import ModelError
from sfumato.runtime.sessions import default_threads


class LocalProtection:
    def __init__(self, engine: Engine, options: Options) -> None:
        self.fingerprint, self.gallery_id = engine.fingerprint, engine.gallery_id(options)
        # With no key, anyone could work out which look a photo gets.
        key = options.key or secrets.token_bytes(32)
        self._engine, self._options = engine, replace(options, key=key)

    def load(self, data: bytes) -> Job:
        return Job(decode_image(data), wraps=image_wraps(data))

    def still(self, loaded: Job, encoding: str, subject_id: str) -> Result:
        job = replace(loaded, options=self._options_for(subject_id))
        with _as_this_files_fault():
            return unwrap(*self._engine.process([job]))

    def video(
        self, frames: Iterable[VideoFrame], stream_id: bytes, subject_id: str
    ) -> Generator[Result, None, None]:
        stream, options = Stream(stream_id), self._options_for(subject_id)
        jobs = (
            Job(f.image, options, stream, timestamp_s=f.shown.time_s, wraps=f.shown.wraps)
            for f in frames
        )
        with _as_this_files_fault(), closing(self._engine.process_all(jobs)) as results:
            yield from map(unwrap, results)

    def _options_for(self, subject_id: str) -> Options:
        return replace(self._options, subject_id=subject_id or self._options.subject_id)


@contextmanager
def _as_this_files_fault() -> Iterator[None]:
    try:
        yield
    except ModelError as error:
        raise InputError(str(error)) from error


@contextmanager
def in_process(
    options: Options,
    bundle: str | None,
    backend: str,
    smallest_face: int | None,
    allow_weak_key: bool,
) -> Iterator[LocalProtection]:
    # A video's frames keep two threads busy. OpenCV's own would spin beside them after each call.
    cv2.setNumThreads(default_threads(at_once=2))
    with Engine(
        bundle, backend, smallest_face=smallest_face, lazy=True, allow_weak_key=allow_weak_key
    ) as engine:
        yield LocalProtection(engine, options)
