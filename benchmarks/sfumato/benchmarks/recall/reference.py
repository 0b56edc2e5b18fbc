"""How many of a reference detector's faces are covered, in footage that has no labels."""

from collections import Counter
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np

from sfumato.evaluation.onnx_models import YuNet
from sfumato.media.codec import decode_image
from sfumato.media.video import is_video, read_video
from sfumato.pipeline import Engine, Job, Stream
from sfumato.pipeline.compose.masks import MASK_GROWTH
from sfumato.pipeline.geometry import clip_box, overlap
from sfumato.pipeline.results import Result, Status, unwrap

_SMALLEST_PX = 20
_SAME_FACE = 0.3  # Intersection over union.
_HIDDEN_SHARE = 0.9


def _under_masks(box: np.ndarray, result: Result, image: np.ndarray) -> bool:
    """Masks are larger than their faces, and may hide one that the reference boxed elsewhere."""
    hidden, size = np.zeros(image.shape[:2], bool), (image.shape[1], image.shape[0])
    for face in result.faces:
        if face.status is Status.MASKED:
            x, y, width, height = clip_box(np.array(face.box, float), size, MASK_GROWTH)
            hidden[y : y + height, x : x + width] = True
    x, y, width, height = clip_box(box, size)
    return bool(hidden[y : y + height, x : x + width].sum() > _HIDDEN_SHARE * width * height)


def count(engine: Engine, reference: YuNet, path: Path) -> Counter[str]:
    """Reference faces by their fate, and as `extra` the faces that only the pipeline reports."""
    if is_video(path):
        stream = Stream()
        jobs = (Job(f.image, stream=stream, timestamp_s=f.shown.time_s) for f in read_video(path))
    else:
        jobs = (Job(decode_image(photo.read_bytes())) for photo in [path])
    fates: Counter[str] = Counter()
    for job in jobs:
        result = unwrap(*engine.process([job]))
        wanted = [face.box for face in reference(job.image) if face.box[2:].max() > _SMALLEST_PX]
        found = [face.box for face in result.faces]
        shares = overlap(np.reshape(wanted, (-1, 4)), np.reshape(found, (-1, 4)))
        for box, row in zip(wanted, shares, strict=True):
            if row.max(initial=0) > _SAME_FACE:
                fates[result.faces[row.argmax()].status] += 1
            else:
                fates["masked" if _under_masks(box, result, job.image) else "missed"] += 1
        fates["extra"] += int((shares.max(0, initial=0) <= _SAME_FACE).sum())
    return fates


def compare(engine: Engine, reference: YuNet, inputs: Sequence[Path]) -> Iterator[str]:
    total = Counter[str]()
    for path in inputs:
        fates = count(engine, reference, path)
        total += fates
        yield " ".join([path.name, *(f"{fate} {n}" for fate, n in sorted(fates.items()))])
    covered = total["protected"] + total["masked"]
    yield f"covered {covered} of {covered + total['missed']}"
