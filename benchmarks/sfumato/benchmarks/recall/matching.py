"""Whether the crop of a rolled face still matches its owner."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np

from sfumato.benchmarks.recall.cases import photos, rolled
from sfumato.benchmarks.recall.scoring import Verdicts
from sfumato.evaluation.onnx_models import FaceModel
from sfumato.evaluation.views import find_subject, off_centre
from sfumato.media.codec import decode_image
from sfumato.pipeline import Engine, Job
from sfumato.pipeline.results import unwrap

_FALSE_ACCEPTS = 0.001


def of_portraits(engine: Engine, matcher: FaceModel, folder: Path, count: int) -> Verdicts:
    """One photo of each person is enrolled as it is, and then protected upright and rolled."""

    def embed(image: np.ndarray | None) -> np.ndarray:
        view = None if image is None else find_subject(engine.detect, image)
        vector = matcher(view) if view else np.full(matcher.outputs, np.nan)
        return vector / np.linalg.norm(vector)

    def crop(image: np.ndarray, degrees: float) -> np.ndarray | None:
        middle = (np.array(image.shape[1::-1]) - 1) / 2
        turned = rolled(image, middle, degrees, 1, max(image.shape))
        faces = unwrap(*engine.process([Job(turned)])).faces
        return min(faces, key=lambda f: off_centre(f.box, turned)).crop if faces else None

    paths: Sequence[Path] = list({path.parent: path for path in photos(folder)}.values())[:count]
    images = [decode_image(path.read_bytes()) for path in paths]
    enrolled = np.array([embed(image) for image in images])
    strangers = (enrolled @ enrolled.T)[np.triu_indices(len(enrolled), 1)]
    threshold = np.nanquantile(strangers, 1 - _FALSE_ACCEPTS)
    rolls = np.random.default_rng(0).uniform(90, 270, len(images))
    for image, own, roll in zip(images, enrolled, rolls, strict=True):
        for group, degrees in (("upright", 0), ("rolled 90 degrees or more", roll)):
            matches = embed(crop(image, degrees)) @ own > threshold
            yield f"Crops that match their owner: {group}", bool(matches)
