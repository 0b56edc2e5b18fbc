"""Opens the models that judge protected faces. Each turns one view into a vector."""

from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import cv2
import numpy as np

from sfumato.evaluation.dlib_models import DlibAttribute, DlibMatcher
from sfumato.evaluation.onnx_models import FaceModel
from sfumato.evaluation.views import View
from sfumato.pipeline.errors import InputError

DLIB = "dlib"
_LIGHTINGS = np.random.default_rng(0).uniform(0.7, 1.3, (7, 2))


@dataclass(frozen=True, eq=False)
class Judge:
    """`variants` are the kinds of picture that it is shown; `None` is all of them."""

    name: str
    read: Callable[[View], np.ndarray]
    variants: tuple[str, ...] | None = None
    euclidean: bool = False

    def scores(self, probes: np.ndarray, references: np.ndarray) -> np.ndarray:
        """N x M likeness of two sets of its vectors: the cosine, or minus the distance."""
        products = probes @ references.T
        ours, theirs = (np.linalg.norm(vectors, axis=1) for vectors in (probes, references))
        if self.euclidean:
            return -np.sqrt(np.maximum(ours[:, None] ** 2 + theirs**2 - 2 * products, 0))
        return products / np.maximum(ours[:, None] * theirs, 1e-12)


def named_apart(judges: Sequence[Judge]) -> list[Judge]:
    """Files from different folders can share a name, and reports are keyed by name."""
    seen, renamed = Counter[str](), []
    for judge in judges:
        seen[judge.name] += 1
        suffix = f" ({seen[judge.name]})" if seen[judge.name] > 1 else ""
        renamed.append(replace(judge, name=judge.name + suffix))
    return renamed


def open_matcher(spec: str, threads: int | None = None) -> Judge:
    if spec == DLIB:
        return Judge(DLIB, DlibMatcher(), euclidean=True)
    model = FaceModel(spec, threads)
    if model.outputs <= 2:
        raise InputError(f"{spec} is no matcher: it gives {model.outputs} values, not an embedding")
    return Judge(model.name, model)


def open_classifier(spec: str, threads: int | None = None) -> Judge:
    """One score for each face. Which gender scores higher is read from the labels later."""
    model = DlibAttribute("gender", threads) if spec == DLIB else FaceModel(spec, threads)
    if isinstance(model, FaceModel) and model.outputs > 2:
        raise InputError(
            f"{spec} is no gender classifier: it gives {model.outputs} values, not 1 or 2"
        )

    def score(view: View) -> np.ndarray:
        values = model(view).astype(np.float64)
        return np.diff(values) if len(values) == 2 else values

    return Judge(model.name if isinstance(model, FaceModel) else DLIB, score)


def open_age_estimator(spec: str, threads: int | None = None) -> Judge:
    """Years, from a model that gives either that or a probability or a logit for each year."""
    model = DlibAttribute("age", threads) if spec == DLIB else FaceModel(spec, threads)
    if isinstance(model, FaceModel) and 1 < model.outputs < 60:
        raise InputError(f"{spec} must give one age, or a value for each year from 0")

    def years(view: View) -> np.ndarray:
        values = model(view)
        if len(values) == 1:
            return values
        if values.min() < 0 or abs(values.sum() - 1) > 0.01:
            values = np.exp(values - values.max())
        return np.array([np.average(np.arange(len(values)), weights=values)])

    name = model.name if isinstance(model, FaceModel) else DLIB
    return Judge(name, years, ("unprotected", "protected"))


def augmented(classifier: Judge) -> Judge:
    """The SAN paper's test-time augmentation: the mean over seven brightnesses and contrasts."""

    def score(view: View) -> np.ndarray:
        middle = view.image.mean()
        tables = [
            (middle + contrast * (np.arange(256) - middle)) * gain for gain, contrast in _LIGHTINGS
        ]
        copies = (cv2.LUT(view.image, table.clip(0, 255).astype(np.uint8)) for table in tables)
        return np.mean([classifier.read(View(copy, view.face)) for copy in copies], 0)

    return replace(classifier, name=f"{classifier.name}, augmented", read=score)
