"""The real training photos, each with the landmarks of its main face."""

import hashlib
from collections.abc import Iterable, Sequence
from functools import lru_cache
from pathlib import Path

import cv2
import numpy as np
import torch
from PIL import Image, ImageOps
from rich.progress import track

from sfumato.pipeline import Engine
from sfumato.training.settings import TrainingError, TrainSettings

MASK_FOLDER = "CelebAMask-HQ-mask-anno"
_SUFFIXES = {".jpg", ".jpeg", ".png", ".webp"}


def pictures_under(folders: Sequence[Path]) -> list[Path]:
    found = [path for folder in folders for path in sorted(folder.rglob("*"))]
    found = [path for path in found if MASK_FOLDER not in path.parts]
    return [path.resolve() for path in found if path.suffix.lower() in _SUFFIXES]


@lru_cache(maxsize=8192)
def read_photo(path: Path) -> np.ndarray:
    """Upright RGB, reduced to at most 512 px. The array is shared: do not write to it."""
    with Image.open(path) as stored:
        photo = ImageOps.exif_transpose(stored).convert("RGB")
    photo.thumbnail((512, 512))
    return np.asarray(photo)


def main_landmarks(portraits: Iterable[np.ndarray]) -> list[np.ndarray | None]:
    """Of the face nearest to the middle of each portrait, as the default bundle finds it."""
    found = []
    with Engine(backend="cpu", threads=torch.get_num_threads(), smallest_face=48) as engine:
        for portrait in portraits:
            margin = max(portrait.shape) // 4  # A face that fills its picture is easily missed.
            padded = np.pad(portrait, [(margin, margin), (margin, margin), (0, 0)])
            faces = [f.landmarks_xy - margin for f in engine.detect(padded) if f.score >= 0.6]
            middle = np.array(portrait.shape[1::-1]) / 2
            offsets = [np.hypot(*(points[2] - middle)) for points in faces]
            found.append(faces[np.argmin(offsets)] if faces else None)
    return found


class Photos:
    """Every picture under the `--data` folders in which a face is found."""

    def __init__(self, settings: TrainSettings) -> None:
        paths = pictures_under(settings.data)
        if not paths:
            raise TrainingError("no photos: pass --data with a folder of face pictures")
        self.digest = hashlib.sha256(repr([str(path) for path in paths]).encode()).hexdigest()[:12]
        index = settings.cache(f"photos-{self.digest}.npz")
        if not index.exists():
            found = main_landmarks(map(read_photo, track(paths, "finding faces")))
            kept = {number: points for number, points in enumerate(found) if points is not None}
            if not kept:
                raise TrainingError("no face was found in any photo under --data")
            np.savez(index, kept=list(kept), landmarks=list(kept.values()))
        with np.load(index) as stored:
            self.paths: list[Path] = [paths[number] for number in stored["kept"]]
            self.landmarks_xy: np.ndarray = stored["landmarks"]

    def __len__(self) -> int:
        return len(self.paths)

    def warp(self, index: int, transform: np.ndarray, size: int) -> np.ndarray:
        photo = read_photo(self.paths[index])
        return cv2.warpAffine(photo, transform, (size, size), borderMode=cv2.BORDER_REPLICATE)
