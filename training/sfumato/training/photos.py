"""The real training photos, each with the landmarks of its main face."""

import hashlib
from functools import lru_cache
from pathlib import Path

import cv2
import numpy as np
import torch
from PIL import Image, ImageOps
from rich.progress import track

from sfumato.models.detector import Detector
from sfumato.pipeline.find.detections import Detection, decode
from sfumato.training.importers.yunet import read_yunet
from sfumato.training.pictures import to_batch
from sfumato.training.settings import TrainingError, TrainSettings

MASK_FOLDER = "CelebAMask-HQ-mask-anno"
_SUFFIXES = {".jpg", ".jpeg", ".png", ".webp"}


@lru_cache(maxsize=8192)
def read_photo(path: Path) -> np.ndarray:
    """Upright RGB, reduced to at most 512 px. The array is shared: do not write to it."""
    with Image.open(path) as stored:
        photo = ImageOps.exif_transpose(stored).convert("RGB")
    photo.thumbnail((512, 512))
    return np.asarray(photo)


@torch.no_grad()
def main_face(detector: Detector, photo: np.ndarray) -> Detection | None:
    """The face nearest to the middle of a portrait."""
    height, width = photo.shape[:2]
    padded = np.pad(photo, ((0, -height % 32), (0, -width % 32), (0, 0)))
    maps = detector(to_batch([padded], str(next(detector.parameters()).device)))
    faces = decode([level[0].cpu().numpy() for level in maps], 0.6)
    middle = np.array([width, height]) / 2
    return min(faces, key=lambda f: np.hypot(*(f.landmarks_xy[2] - middle)), default=None)


def starting_detector(settings: TrainSettings) -> Detector:
    if settings.checkpoint("detector").exists():
        return Detector.load(settings.checkpoint("detector"))
    return read_yunet(settings.wheel("yuface"))


class Photos:
    """Every picture under the `--data` folders in which a face is found."""

    def __init__(self, settings: TrainSettings) -> None:
        found = [path for folder in settings.data for path in sorted(folder.rglob("*"))]
        found = [path for path in found if MASK_FOLDER not in path.parts]
        paths = [path.resolve() for path in found if path.suffix.lower() in _SUFFIXES]
        if not paths:
            raise TrainingError("no photos: pass --data with a folder of face pictures")
        self.digest = hashlib.sha256(repr([str(path) for path in paths]).encode()).hexdigest()[:12]
        index = settings.cache(f"photos-{self.digest}.npz")
        if not index.exists():
            detector = starting_detector(settings)
            faces = [
                main_face(detector, read_photo(path)) for path in track(paths, "finding faces")
            ]
            kept = {number: face for number, face in enumerate(faces) if face}
            if not kept:
                raise TrainingError("no face was found in any photo under --data")
            np.savez(
                index, kept=list(kept), landmarks=[face.landmarks_xy for face in kept.values()]
            )
        with np.load(index) as stored:
            self.paths: list[Path] = [paths[number] for number in stored["kept"]]
            self.landmarks_xy: np.ndarray = stored["landmarks"]

    def __len__(self) -> int:
        return len(self.paths)

    def warp(self, index: int, transform: np.ndarray, size: int) -> np.ndarray:
        photo = read_photo(self.paths[index])
        return cv2.warpAffine(photo, transform, (size, size), borderMode=cv2.BORDER_REPLICATE)
