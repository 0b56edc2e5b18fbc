"""Align, warp and normalise: from a uint8 frame to a network's input."""

import math

import cv2
import numpy as np

_SAMPLES = 3  # Along each side of a thumbnail's pixel.


def block_size(transform: np.ndarray | list[list[float]]) -> int:
    """The side of the blocks that are averaged before sampling, so that shrinking cannot alias."""
    return max(1, int(1 / math.hypot(transform[0][0], transform[1][0]) + 1e-6))


def reach(
    transform: np.ndarray, size: tuple[int, int], bounds: tuple[int, int], margin: int
) -> tuple[int, int, int, int]:
    """Left, top, right and bottom of the source pixels that map into a (width, height) picture."""
    width, height = size
    starts, ends = [], []
    for (a, b, c), bound in zip(cv2.invertAffineTransform(transform).tolist(), bounds, strict=True):
        places = [a * x + b * y + c for x in (-0.5, width) for y in (-0.5, height)]
        starts.append(min(max(math.floor(min(places)) - margin, 0), bound - 1))
        ends.append(min(max(math.ceil(max(places)) + margin + 1, 1), bound))
    return starts[0], starts[1], ends[0], ends[1]


def _block_means(picture: np.ndarray, block: int) -> np.ndarray:
    size = picture.shape[1] // block, picture.shape[0] // block
    if block in (3, 5):  # OpenCV's blurs of these sizes give the same in under half the time.
        means = cv2.blur(picture, (block, block), anchor=(0, 0))
        return cv2.resize(means, size, interpolation=cv2.INTER_NEAREST)
    return cv2.resize(picture, size, interpolation=cv2.INTER_AREA)


def _only_shrinks(picture: np.ndarray, transform: np.ndarray, size: tuple[int, int]) -> bool:
    """Whether `transform` lays the whole picture on the whole result, corner to corner."""
    (scale, skew, x), (_, _, y) = transform.tolist()
    if skew or scale > 1:
        return False
    first_centre = (scale - 1) / 2
    begins = math.dist((x, y), (first_centre, first_centre)) < 1e-6
    ends = math.dist((scale * picture.shape[1], scale * picture.shape[0]), size) < 1e-6
    return begins and ends


def resample(
    picture: np.ndarray, transform: np.ndarray, size: tuple[int, int], black_border: bool = False
) -> np.ndarray:
    """Bilinear sampling of block means. `transform` is a similarity from `picture` to the result.

    Blocks lie on a grid from the picture's corner; a partial last row or column is dropped.
    """
    block = min(block_size(transform), *picture.shape[:2])
    if block > 1:
        transform = transform @ np.array(
            [[block, 0, (block - 1) / 2], [0, block, (block - 1) / 2], [0, 0, 1]]
        )
        left, top, right, bottom = reach(
            transform, size, (picture.shape[1] // block, picture.shape[0] // block), 2
        )
        part = picture[top * block : bottom * block, left * block : right * block]
        picture = _block_means(part, block)
        transform = transform @ np.array([[1, 0, left], [0, 1, top], [0, 0, 1]])
    if _only_shrinks(picture, transform, size):
        return cv2.resize(picture, size)  # The same to within a level, and sooner.
    border = cv2.BORDER_CONSTANT if black_border else cv2.BORDER_REPLICATE
    return cv2.warpAffine(picture, transform, size, borderMode=border)


def thumbnail(picture: np.ndarray, transform: np.ndarray, size: tuple[int, int]) -> np.ndarray:
    """As `resample`, from a few samples of each block, so that its cost follows `size` alone."""
    if block_size(transform) <= _SAMPLES:
        return resample(picture, transform, size)
    finer = _SAMPLES * transform + [0, 0, (_SAMPLES - 1) / 2]
    samples = _SAMPLES * size[0], _SAMPLES * size[1]
    fine = cv2.warpAffine(picture, finer, samples, borderMode=cv2.BORDER_REPLICATE)
    return _block_means(fine, _SAMPLES)


def warp(
    frame: np.ndarray, transform: np.ndarray, out: np.ndarray, black_border: bool = False
) -> None:
    """H x W x 3 uint8 into `out`, which is 3 x h x w float32 in [-1, 1]."""
    pixels = resample(frame, transform, (out.shape[2], out.shape[1]), black_border)
    for plane, channel in zip(out, cv2.split(pixels), strict=True):
        cv2.addWeighted(channel, 1 / 127.5, channel, 0, -1, plane, cv2.CV_32F)
