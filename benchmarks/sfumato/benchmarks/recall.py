"""How many of a reference detector's faces the pipeline covers, in clips and photos.

python -m sfumato.benchmarks.recall --reference yunet.onnx CLIP_OR_PHOTO...
"""

from collections import Counter
from pathlib import Path
from typing import Annotated

import numpy as np
import typer

from sfumato.benchmarks.quality.onnx_models import YuNet
from sfumato.pipeline import Engine, InputError, Job, Stream
from sfumato.pipeline.codec import decode_image
from sfumato.pipeline.geometry import overlap
from sfumato.pipeline.video import is_video, read_video

_SMALLEST_PX = 20


def count(engine: Engine, reference: YuNet, path: Path) -> Counter[str]:
    """Reference faces by their fate, and as `extra` the faces that only the pipeline reports."""
    if is_video(path):
        stream = Stream()
        jobs = (Job(f.image, stream=stream, timestamp_s=f.shown.time_s) for f in read_video(path))
    else:
        jobs = (Job(decode_image(photo.read_bytes())) for photo in [path])
    fates: Counter[str] = Counter()
    for job in jobs:
        (result,) = engine.process([job])
        if isinstance(result, InputError):
            raise result
        wanted = [face.box for face in reference(job.image) if face.box[2:].max() > _SMALLEST_PX]
        found = [face.box for face in result.faces]
        shares = overlap(np.reshape(wanted, (-1, 4)), np.reshape(found, (-1, 4)))
        for row in shares:
            fates[result.faces[row.argmax()].status if row.max(initial=0) > 0.3 else "missed"] += 1
        fates["extra"] += int((shares.max(0, initial=0) <= 0.3).sum())
    return fates


def main(
    inputs: list[Path],
    reference: Annotated[Path, typer.Option(help="A YuNet ONNX file.")],
    threads: int | None = None,
) -> None:
    detector, total = YuNet(reference, threads, side=16384), Counter[str]()
    with Engine(threads=threads) as engine:
        for path in inputs:
            fates = count(engine, detector, path)
            total += fates
            print(path.name, *(f"{fate} {number}" for fate, number in sorted(fates.items())))
    covered = total["protected"] + total["masked"]
    print(f"covered {covered} of {covered + total['missed']}")


if __name__ == "__main__":
    typer.run(main)
