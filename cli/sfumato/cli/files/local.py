"""Protecting files with an engine in this process."""

import secrets
from collections.abc import Generator, Iterable, Iterator, Sequence
from contextlib import contextmanager
from itertools import islice

import numpy as np

from sfumato.cli.files.protection import Encoding
from sfumato.cli.flags import check_mode
from sfumato.media.codec import decode_image
from sfumato.media.video import VideoFrame
from sfumato.pipeline import Stream
from sfumato.pipeline.engine import Engine
from sfumato.pipeline.errors import InputError
from sfumato.pipeline.job import Job
from sfumato.pipeline.options import Options
from sfumato.pipeline.results import Result

_GPU_BATCH = 8


class LocalProtection:
    def __init__(self, engine: Engine, options: Options) -> None:
        self._engine, self._options = engine, options
        self.models = repr(engine.info)

    def load(self, data: bytes) -> np.ndarray:
        return decode_image(data)

    def still(self, loaded: np.ndarray, encoding: Encoding) -> Result:
        return next(self._process([Job(loaded, self._options)]))

    def video(
        self, frames: Iterable[VideoFrame], stream_id: bytes
    ) -> Generator[Result, None, None]:
        stream = Stream(stream_id)
        jobs = (Job(f.image, self._options, stream, timestamp_s=f.shown.time_s) for f in frames)
        size = 1 if self._engine.info.backend == "cpu" else _GPU_BATCH
        while batch := list(islice(jobs, size)):
            yield from self._process(batch)

    def _process(self, jobs: Sequence[Job]) -> Iterator[Result]:
        for result in self._engine.process(jobs):
            if isinstance(result, InputError):
                raise result
            yield result


@contextmanager
def in_process(options: Options, bundle: str | None, backend: str) -> Iterator[LocalProtection]:
    # With neither a key nor a secret, anyone could work out which look a photo gets.
    secret = b"" if options.key else secrets.token_bytes(32)
    with Engine(bundle, backend, secret=secret) as engine:
        check_mode(options.mode, engine.info.modes)
        yield LocalProtection(engine, options)
