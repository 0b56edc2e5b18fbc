"""The library's front door."""

import secrets
from pathlib import Path
from typing import Any, Self

import numpy as np

from sfumato.media.codec import decode_image, image_wraps
from sfumato.pipeline.engine import Engine
from sfumato.pipeline.job import Job
from sfumato.pipeline.options import Mode, Options
from sfumato.pipeline.results import Result, unwrap
from sfumato.pipeline.track.stream import Stream


class Protector:
    """Protects one picture at a time, in this process, from one thread at a time.

    `key` decides the looks. Without one they are random for each `Protector`, and the
    `pseudonym` mode is refused. So it is with a short key, unless `allow_weak_key` is set.
    """

    def __init__(
        self,
        key: bytes | str = "",
        bundle: str | Path | None = None,
        backend: str = "auto",
        *,
        allow_weak_key: bool = False,
    ) -> None:
        self._key, self._random_key = key, secrets.token_bytes(32)
        self.engine = Engine(bundle, backend, lazy=True, allow_weak_key=allow_weak_key)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.engine.close()

    def protect(
        self,
        image: str | Path | bytes | np.ndarray,
        *,
        stream: Stream | None = None,
        timestamp_s: float | None = None,
        landmarks_xy: np.ndarray | None = None,
        aligned: bool = False,
        **options: Any,
    ) -> Result:
        """Protect a file, its bytes, or an H x W x 3 uint8 RGB array.

        `options` are the fields of `Options`, and the other arguments those of `Job`. Pass one
        `Stream` with every frame of a video. Bad input raises `InputError`.
        """
        if isinstance(image, str | Path):
            image = Path(image).read_bytes()
        pixels = decode_image(image) if isinstance(image, bytes) else image
        wraps = isinstance(image, bytes) and image_wraps(image)
        key = self._key if options.get("mode") == Mode.PSEUDONYM else self._key or self._random_key
        chosen = Options(**{"key": key, **options})
        job = Job(pixels, chosen, stream, landmarks_xy, aligned, timestamp_s, wraps=wraps)
        return unwrap(*self.engine.process([job]))
