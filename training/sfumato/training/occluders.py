"""Things to put in front of a training face: real hands, drawn hands, and objects."""

from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import cv2
import numpy as np

from sfumato.training.parsing_data import Labelled
from sfumato.training.photos import read_photo

_SIDE = 128  # A thing reaches up to the middle of its square, from the bottom edge.
_LEAST_HAND_PX = 350


class Thing(NamedTuple):
    """float32 RGB and its alpha."""

    pixels: np.ndarray
    alpha: np.ndarray


class Occluders:
    """Hands are cut from `labelled` crops. Objects take their surfaces from `textures`."""

    def __init__(self, labelled: Sequence[Labelled], textures: Sequence[Path]) -> None:
        self._textures = textures
        self.hands: list[Thing] = []
        for source in labelled:
            for index in np.flatnonzero(source.hands.any((1, 2))):
                self.hands += _cut_out(source.crops[index], source.hands[index])

    def cover(
        self, rng: np.random.Generator, crop: np.ndarray, skin_rgb: np.ndarray, face_px: float
    ) -> tuple[np.ndarray, np.ndarray]:
        """`crop` with a thing in front of the face in its middle, and that thing's alpha."""
        kind = rng.random()
        if kind < 0.4 and self.hands:
            pixels, alpha = self.hands[rng.integers(len(self.hands))]
            own = np.median(pixels[alpha > 0.5], 0) + 1
            thing = Thing(pixels * (skin_rgb / own) ** rng.uniform(0.6, 1), alpha)
        else:
            thing = _drawn_hand(rng, skin_rgb) if kind < 0.62 else self._object(rng)
        side, middle = len(crop), (len(thing.alpha) - 1) / 2
        # Most things come from below or from the side.
        degrees = rng.normal(0, 50) if rng.random() < 0.85 else rng.uniform(0, 360)
        zoom = face_px * rng.uniform(1.2, 2.1) / len(thing.alpha)
        place = cv2.getRotationMatrix2D((middle, middle), degrees, zoom)
        away = face_px * rng.uniform(0.1, 0.75) * place[:, 1] / zoom
        place[:, 2] = place[:, 2] + side / 2 - middle + away + rng.normal((0, 0.12), 0.18) * face_px
        pixels, alpha = (cv2.warpAffine(part, place, (side, side)) for part in thing)
        pixels *= np.exp(rng.normal(0, 0.17) + rng.normal(0, 0.03, 3)).astype(np.float32)
        shadow = np.roll(cv2.GaussianBlur(alpha, (0, 0), 2.5), rng.integers(-4, 5, 2), (0, 1))
        behind = crop * (1 - rng.uniform(0, 0.5) * shadow[..., None])
        # Soft edges and motion blur, or the network would look for the cut alone.
        blur = (2 * rng.geometric(0.5, 2) - 1).clip(max=7).tolist()
        front, alpha = (
            cv2.blur(cv2.GaussianBlur(part, (0, 0), 0.6), blur)
            for part in (pixels * alpha[..., None], alpha)
        )
        return (front + behind * (1 - alpha[..., None])).clip(0, 255).astype(np.uint8), alpha

    def _object(self, rng: np.random.Generator) -> Thing:
        """A cup, a phone or a microphone, roughly: a block or a ball, perhaps on a stalk."""
        mask, middle = np.zeros((_SIDE, _SIDE), np.uint8), _SIDE // 2
        half, top = int(rng.integers(6, 30)), int(rng.integers(25, 55))
        if rng.random() < 0.5:
            cv2.ellipse(
                mask, (middle, top + 22), (half, int(rng.integers(12, 26))), 0, 0, 360, 1, -1
            )
            cv2.line(mask, (middle, top + 22), (middle, _SIDE), 1, int(rng.integers(3, half + 4)))
        else:
            foot, bottom = round(half * rng.uniform(0.7, 1.2)), int(rng.integers(95, _SIDE + 20))
            corners = [(-half, top), (half, top), (foot, bottom), (-foot, bottom)]
            cv2.fillConvexPoly(mask, np.add(corners, (middle, 0)), 1)
        grey = rng.choice([25.0, 60, 130, 225])
        pixels = np.full((_SIDE, _SIDE, 3), grey + rng.normal(0, rng.choice([4, 50]), 3))
        if self._textures:
            photo = read_photo(self._textures[int(rng.integers(len(self._textures)))])
            y, x = (rng.integers(n // 2 + 1) for n in photo.shape[:2])
            piece = cv2.resize(photo[y : y + 2 * _SIDE, x : x + 2 * _SIDE], (_SIDE, _SIDE))
            pixels += rng.choice([0.15, 0.5, 1]) * (piece - pixels)
        return Thing((pixels * _rounded(rng, mask, half)).astype(np.float32), mask.astype("f"))


def _cut_out(crop: np.ndarray, hands: np.ndarray) -> list[Thing]:
    count, parts, stats, middles = cv2.connectedComponentsWithStats(hands.astype(np.uint8))
    things = []
    for part in range(1, count):
        if stats[part, cv2.CC_STAT_AREA] >= _LEAST_HAND_PX:
            side = round(1.7 * stats[part, 2:4].max())
            pixels, alpha = (
                cv2.getRectSubPix(source.astype(np.float32), (side, side), middles[part].tolist())
                for source in (crop, parts == part)
            )
            things.append(Thing(pixels, alpha))
    return things


def _rounded(rng: np.random.Generator, mask: np.ndarray, radius_px: float) -> np.ndarray:
    """H x W x 1: the shading of a shape that curves away towards its outline."""
    depth = cv2.distanceTransform(mask, cv2.DIST_L2, 3) / radius_px
    height = cv2.GaussianBlur(np.sqrt(depth.clip(max=1)), (0, 0), 1)
    slope = np.tensordot(rng.normal(0, 0.6, 2), np.gradient(height), 1)
    return (1 - rng.uniform(0.1, 0.55) * (1 - height) + slope)[..., None]


def _drawn_hand(rng: np.random.Generator, skin_rgb: np.ndarray) -> Thing:
    pixels = np.zeros((_SIDE, _SIDE, 3), np.float32)
    alpha, spread = np.zeros((_SIDE, _SIDE), np.uint8), rng.uniform(0, 0.22)
    limbs = [([64 + 80j, 64 + 92j], 36), ([64 + 100j, 64 + 140j], 26)]
    for finger in range(5):
        root = 50 + 9.5 * finger + 70j if finger < 4 else 64 + 14 * rng.choice([-1, 1]) + 92j
        angle = spread * (finger - 1.5) if finger < 4 else np.sign(root.real - 64) * 0.7
        length = rng.uniform(10, 16) if rng.random() < 0.7 else rng.uniform(2, 7)
        steps = -1j * length * np.exp(1j * (angle + np.cumsum(rng.normal(0, 0.12, 3))))
        limbs.append(([root, *(root + np.cumsum(steps))], int(rng.integers(8, 11))))
    light = rng.integers(2**32)
    for joints, width in limbs:
        mask = np.zeros_like(alpha)
        points = np.array([[point.real, point.imag] for point in joints], np.int32)
        cv2.polylines(mask, [points], False, 1, width)
        shading = _rounded(np.random.default_rng(light), mask, width / 2)
        np.copyto(pixels, skin_rgb * shading, "unsafe", mask[..., None] > 0)
        alpha |= mask
    mottle = cv2.resize(rng.normal(1, 0.05, (14, 14)), (_SIDE, _SIDE), None, 0, 0, cv2.INTER_CUBIC)
    return Thing((pixels * mottle[..., None]).astype(np.float32), alpha.astype(np.float32))
