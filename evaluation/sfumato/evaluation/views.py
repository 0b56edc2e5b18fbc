"""Finds and aligns a picture's subject afresh, as a recognition backend would."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from sfumato.kernels.warp import resample
from sfumato.pipeline.find.detections import Detection
from sfumato.pipeline.geometry import crop_transform
from sfumato.runtime.alignment import CROP_SIZE

Detect = Callable[[np.ndarray], Sequence[Detection]]

MIN_SCORE = 0.5


def off_centre(box: Sequence[float] | np.ndarray, image: np.ndarray) -> float:
    """Pixels from the middle of an (x, y, width, height) box to the middle of the picture."""
    x, y, width, height = box
    return float(np.hypot(2 * x + width - image.shape[1], 2 * y + height - image.shape[0]) / 2)


@dataclass(frozen=True, eq=False)
class View:
    """An H x W x 3 uint8 RGB picture, and the face in it that is to be judged."""

    image: np.ndarray
    face: Detection

    @cached_property
    def portrait(self) -> np.ndarray:
        """The FFHQ-aligned 256 px crop."""
        return resample(self.image, crop_transform(self.face.landmarks_xy), (CROP_SIZE, CROP_SIZE))


def find_subject(detect: Detect, image: np.ndarray) -> View | None:
    """The face nearest to the centre."""
    faces = [face for face in detect(image) if face.score >= MIN_SCORE]
    return View(image, min(faces, key=lambda f: off_centre(f.box, image))) if faces else None
