"""Face crops with class maps and poses, for the parser."""

import hashlib
import subprocess
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path

import numpy as np

from sfumato.models.parser import CLASSES
from sfumato.pipeline.geometry import chain, crop_transform, reframe
from sfumato.runtime.alignment import CROP_SIZE, HEAD_VIEW
from sfumato.training.generated import cached, fingerprint, free_faces, load_generator
from sfumato.training.photos import Photos, pictures_under, read_photo
from sfumato.training.settings import TrainingError, TrainSettings


@dataclass(frozen=True)
class Labelled:
    """256 px crops that see `view` times an aligned crop. A NaN pose marks an unusable one.

    `mirrored` gives, for each class, the class that it becomes in a mirror. Model-labelled crops
    also have a mask of `hands`.
    """

    crops: np.ndarray
    labels: np.ndarray
    poses: np.ndarray
    view: float
    mirrored: np.ndarray = field(default_factory=lambda: np.arange(len(CLASSES), dtype=np.uint8))
    hands: np.ndarray = field(default_factory=lambda: np.zeros(0))

    @cached_property
    def usable(self) -> np.ndarray:
        return np.flatnonzero(np.isfinite(self.poses[:, 0]))


def _model_labelled(
    settings: TrainSettings, name: str, build: Callable[[], np.ndarray], view: float
) -> Labelled:
    crops_path, labels_path = settings.cache(f"{name}.npy"), settings.cache(f"{name}-labels.npz")
    crops = cached(crops_path, build)
    if not labels_path.exists():
        if settings.labeller is None:
            raise TrainingError(
                "the parser needs --labeller, a Python that has mediapipe: run `make sources`"
            )
        script = Path(__file__).with_name("mediapipe_labeller.py")
        done = subprocess.run(
            [settings.labeller, "-I", script, crops_path, labels_path],
            capture_output=True,
            text=True,
        )
        if done.returncode:
            raise TrainingError(f"the labeller failed: {done.stderr[-400:]}")
    with np.load(labels_path) as stored:
        labels, poses, hands = (stored[n] for n in ("labels", "poses", "hands"))
    for index in np.flatnonzero(hands.any((1, 2))):
        # The tracker sometimes takes a face for a hand, and that must not be learnt.
        if np.isin(labels[index][hands[index]], range(1, len(CLASSES) - 1)).mean() > 0.6:
            hands[index], poses[index] = False, np.nan
    return Labelled(crops, labels, poses, view, hands=hands)


def labelled_photos(settings: TrainSettings) -> Labelled:
    photos = Photos(settings)

    def build() -> np.ndarray:
        widen = reframe(CROP_SIZE, HEAD_VIEW)
        transforms = [chain(crop_transform(points), widen) for points in photos.landmarks_xy]
        return np.stack(
            [photos.warp(i, transform, CROP_SIZE) for i, transform in enumerate(transforms)]
        )

    return _model_labelled(settings, f"heads-{photos.digest}", build, HEAD_VIEW)


def labelled_scenes(settings: TrainSettings) -> Labelled:
    """Two pieces of each scene, for the hands in them."""
    paths = pictures_under(settings.scenes)

    def build() -> np.ndarray:
        pieces = []
        for photo in map(read_photo, paths):
            padded = np.pad(photo, [(0, max(0, CROP_SIZE - n)) for n in photo.shape[:2]] + [(0, 0)])
            spare = np.subtract(padded.shape[:2], CROP_SIZE)
            corners = (np.outer((0.2, 0.8), spare)).astype(int)
            pieces += [padded[y : y + CROP_SIZE, x : x + CROP_SIZE] for y, x in corners]
        return np.stack(pieces)

    digest = hashlib.sha256(repr(paths).encode()).hexdigest()[:12]
    return _model_labelled(settings, f"pieces-{digest}", build, 1.0)


def labelled_generated(settings: TrainSettings) -> Labelled:
    name = (
        f"generated-{fingerprint(settings.trained('generator'))}-{settings.seed}-{settings.samples}"
    )
    return _model_labelled(
        settings, name, lambda: free_faces(settings, load_generator(settings))[1], 1.0
    )
