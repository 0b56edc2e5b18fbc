"""Alignment: pure functions between frame coordinates and face crops.

A transform is a 2 x 3 matrix that maps source pixel centres to destination pixel centres.
Landmarks are 5 x 2 (x, y): the eye, then the other eye, left to right in the picture; the nose
tip; the mouth corners, left to right.

What runs for every face uses plain numbers, since for five points NumPy is several times slower.
"""

import math

import cv2
import numpy as np

from sfumato.runtime.alignment import ARCFACE_XY, CROP_SIZE

# A frontal face in a crop of CROP_SIZE.
FFHQ_XY = np.array(
    [[96.49, 119.97], [159.45, 120.10], [128.32, 157.01], [100.63, 185.71], [156.54, 185.58]]
)


def _matrix(factor: complex, shift: complex) -> np.ndarray:
    values = factor.real, -factor.imag, shift.real, factor.imag, factor.real, shift.imag
    return np.array(values).reshape(2, 3)


def _complex(points_xy: np.ndarray) -> list[complex]:
    return [complex(x, y) for x, y in points_xy.tolist()]


def fit_similarity(source_xy: np.ndarray, target_xy: np.ndarray) -> np.ndarray:
    """The least-squares rotation, scale and shift from one set of points to another."""
    source, target = _complex(source_xy), _complex(target_xy)
    middle, product, spread = sum(source) / len(source), 0j, 0j
    for point, wanted in zip(source, target, strict=True):
        mirrored = (point - middle).conjugate()
        product += mirrored * wanted
        spread += mirrored * (point - middle)
    factor = product / spread
    return _matrix(factor, sum(target) / len(target) - factor * middle)


def crop_transform(landmarks_xy: np.ndarray, side: int = CROP_SIZE) -> np.ndarray:
    """Frame to crop, by the rule that aligned FFHQ.

    The rule ignores the nose, so a turned head lands where the generator draws one.
    """
    left_eye, right_eye, _, left_mouth, right_mouth = _complex(landmarks_xy)
    eyes = (left_eye + right_eye) / 2
    across, down = right_eye - left_eye, (left_mouth + right_mouth) / 2 - eyes
    axis = across - 1j * down
    half_side = max(2 * abs(across), 1.8 * abs(down))
    factor = side / 2 / half_side * abs(axis) / axis
    middle = (side - 1) / 2
    return _matrix(factor, complex(middle, middle) - factor * (eyes + 0.1 * down))


def matcher_transform(landmarks_xy: np.ndarray) -> np.ndarray:
    """Frame to the 112 px crop that ArcFace-style matchers take."""
    return fit_similarity(landmarks_xy, ARCFACE_XY)


def reframe(size: int, view: float = 1.0, source_size: int = CROP_SIZE) -> np.ndarray:
    """A square crop to one of `size` pixels with the same centre, seeing `view` times as much."""
    factor = size / (source_size * view)
    shift = (size - 1) / 2 - factor * (source_size - 1) / 2
    return _matrix(complex(factor), complex(shift, shift))


def translation(x: float) -> np.ndarray:
    return _matrix(1 + 0j, complex(x))


def chain(first: np.ndarray, then: np.ndarray) -> np.ndarray:
    """The transform that applies `first`, and `then` to its result."""
    return then @ np.array([*first.tolist(), [0, 0, 1]])


def invert(transform: np.ndarray) -> np.ndarray:
    # For `linalg.inv`, some builds of OpenBLAS wake threads that then spin for several frames.
    return cv2.invertAffineTransform(np.asarray(transform, float))


def move_points(points_xy: np.ndarray, transform: np.ndarray) -> np.ndarray:
    return points_xy @ transform[:, :2].T + transform[:, 2]


def move_box(box: np.ndarray, transform: np.ndarray) -> np.ndarray:
    """The upright (x, y, width, height) box that holds a transformed one."""
    corners = move_points(box[:2] + box[2:] * np.array([[0, 0], [0, 1], [1, 0], [1, 1]]), transform)
    return np.concatenate([corners.min(0), np.ptp(corners, 0)])


def overlap(boxes: np.ndarray, others: np.ndarray) -> np.ndarray:
    """Intersection over union of every pair of (x, y, width, height) boxes: N x M."""
    a, b = boxes[:, None], others[None]
    low = np.maximum(a[..., :2], b[..., :2])
    high = np.minimum(a[..., :2] + a[..., 2:], b[..., :2] + b[..., 2:])
    shared = np.clip(high - low, 0, None).prod(-1)
    return shared / np.maximum(a[..., 2:].prod(-1) + b[..., 2:].prod(-1) - shared, 1e-9)


def quarter_turn(
    size: tuple[int, int], degrees: int, scale: float = 1.0
) -> tuple[np.ndarray, tuple[int, int]]:
    """Turn a (width, height) picture clockwise and scale it: the transform, and the new size."""
    width, height = size[::-1] if degrees % 180 else size
    factor = scale * 1j ** (degrees // 90)
    middle = complex(width * scale - 1, height * scale - 1) / 2
    shift = middle - factor * complex(size[0] - 1, size[1] - 1) / 2
    return _matrix(factor, shift), (max(1, round(width * scale)), max(1, round(height * scale)))


def clip_box(
    box: np.ndarray, size: tuple[int, int], growth: float = 1.0
) -> tuple[int, int, int, int]:
    """An (x, y, width, height) box, grown about its middle, in whole pixels inside a picture."""
    x, y, width, height = box.tolist()
    left, right = _span(x + width / 2, width * growth / 2, size[0])
    top, bottom = _span(y + height / 2, height * growth / 2, size[1])
    return left, top, right - left, bottom - top


def _span(middle: float, half: float, limit: int) -> tuple[int, int]:
    low, high = math.floor(middle - half), math.ceil(middle + half)
    return min(max(low, 0), limit), min(max(high, 0), limit)
