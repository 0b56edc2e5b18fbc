"""Puts pictures through Sfumato or deface."""

import subprocess
import tempfile
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from sfumato.benchmarks.recall.cases import Case
from sfumato.media.codec import decode_image, encode_image
from sfumato.pipeline import Engine, Job, Options, Stream
from sfumato.pipeline.options import Output
from sfumato.pipeline.results import Status, unwrap


class Answer(NamedTuple):
    """`heads` are the boxes of the faces that got a new one, for a tool that draws any."""

    frame: np.ndarray
    heads: list[tuple[int, int, int, int]] | None = None


def sfumato(engine: Engine, cases: Sequence[Case]) -> Iterator[Answer]:
    options = Options(output=Output.FRAME)
    for case in cases:
        job = Job(case.image, options, Stream(b"a") if case.streamed else None)
        result = unwrap(*engine.process([job]))
        assert result.frame is not None
        heads = [face.box for face in result.faces if face.status is Status.PROTECTED]
        yield Answer(result.frame, heads)


def deface(program: Path, cases: Sequence[Case]) -> Iterator[Answer]:
    """With its defaults, but for solid masks. It treats a clip's frames as it does stills."""
    with tempfile.TemporaryDirectory() as scratch:
        paths = [Path(scratch, f"{number}.png") for number in range(len(cases))]
        for path, case in zip(paths, cases, strict=True):
            path.write_bytes(encode_image(case.image, "png"))
        command = [program, "--backend", "onnxrt", "--replacewith", "solid", *paths]
        subprocess.run(list(map(str, command)), check=True, stdout=subprocess.DEVNULL)
        for path in paths:
            yield Answer(decode_image(path.with_stem(f"{path.stem}_anonymized").read_bytes()))
