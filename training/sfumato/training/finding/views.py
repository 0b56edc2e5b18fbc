"""Cheap views of training pictures. Points are complex numbers, x + iy."""

from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path

import cv2
import numpy as np
from PIL import Image, ImageOps

_LEVELS = np.arange(256, dtype=np.float32)[:, None] / 255


@lru_cache(maxsize=16384)
def read_scene(path: Path, halvings: int = 0) -> np.ndarray:
    """Upright RGB. The array is shared: do not write to it."""
    if halvings:
        return cv2.pyrDown(read_scene(path, halvings - 1))
    with Image.open(path) as stored:
        return np.asarray(ImageOps.exif_transpose(stored).convert("RGB"))


@dataclass(frozen=True)
class View:
    """A square of `side` pixels around `centre`, zoomed and turned by `factor`."""

    centre: complex
    factor: complex
    side: int
    mirrored: bool = False

    def turn(self, directions: np.ndarray) -> np.ndarray:
        """The view's differences of points, from the picture's."""
        turned = directions * self.factor
        return -turned.conj() if self.mirrored else turned

    def place(self, points: np.ndarray) -> np.ndarray:
        return self.turn(points - self.centre) + (self.side - 1) / 2 * (1 + 1j)

    def restore(self, points: np.ndarray) -> np.ndarray:
        """Undoes `place`."""
        offsets = points - (self.side - 1) / 2 * (1 + 1j)
        return (-offsets.conj() if self.mirrored else offsets) / self.factor + self.centre

    def cut(self, path: Path, ground: np.ndarray | None = None) -> np.ndarray:
        """Beyond the picture's edge it is black, or shows `ground`, which it paints over."""
        halvings = max(0, int(np.log2(1.1 / abs(self.factor))))
        origin, *steps = self.place(np.array([0, 1, 1j]) * 2**halvings)
        columns = np.array([*(steps - origin), origin])
        return cv2.warpAffine(
            read_scene(path, halvings),
            np.array([columns.real, columns.imag]),
            (self.side, self.side),
            ground,
            borderMode=cv2.BORDER_CONSTANT if ground is None else cv2.BORDER_TRANSPARENT,
        )


def expose(rng: np.random.Generator, picture: np.ndarray) -> np.ndarray:
    """Another camera's exposure and colour: now and then dark, hazy or grey."""
    gamma, gain = np.exp(rng.normal(0, (0.25, 0.15)))
    gain *= rng.uniform(0.1, 0.6) if rng.random() < 0.1 else 1
    haze = rng.uniform(0, 0.4) if rng.random() < 0.1 else 0
    curves = (_LEVELS**gamma * (1 - haze) + haze) * gain * np.exp(rng.normal(0, 0.07, 3))
    picture = cv2.LUT(picture, (255 * curves.clip(0, 1)).astype(np.uint8)[None])
    if rng.random() < 0.1:
        return cv2.cvtColor(cv2.cvtColor(picture, cv2.COLOR_RGB2GRAY), cv2.COLOR_GRAY2RGB)
    return picture


def spoil(rng: np.random.Generator, picture: np.ndarray, share: float) -> np.ndarray:
    """With a chance of about `share` each: motion blur, sensor noise and hard compression."""
    if rng.random() < share:
        picture = cv2.blur(picture, rng.permutation([1, rng.choice([3, 5])]).tolist())
    if rng.random() < share:
        noise = rng.integers(-128, 128, picture.shape, np.int8)
        picture = cv2.addWeighted(picture, 1, noise, rng.uniform(0, 0.12), 0, dtype=cv2.CV_8U)
    if rng.random() < share:
        coded = cv2.imencode(
            ".jpg", picture, [cv2.IMWRITE_JPEG_QUALITY, int(rng.integers(15, 70))]
        )[1]
        picture = np.asarray(cv2.imdecode(coded, cv2.IMREAD_COLOR))
    return picture
