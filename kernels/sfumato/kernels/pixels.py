"""Launches of the kernels whose references are in warp.py and compose.py."""

from collections.abc import Iterator, Sequence

import cv2
import numpy as np

from sfumato.kernels.launch import TILE, Launch, Memory, pack, tiles
from sfumato.kernels.warp import block_size, reach

_MOST_VIEWS = 64
_BLOCKS = "3i6f"


def _coarser(transform: Sequence[float], step: float) -> tuple[float, ...]:
    """The same transform, into cells of `step` pixels."""
    a, b, x, c, d, y = transform
    middle = (step - 1) / 2
    return a / step, b / step, (x - middle) / step, c / step, d / step, (y - middle) / step


def _blocks(transform: np.ndarray, height: int, width: int) -> tuple[float, ...]:
    """In plain numbers, since it runs for every view of every face."""
    (a, b, x), (c, d, y) = rows = transform.tolist()
    side = min(block_size(rows), height, width)
    scale = 1 / (a * d - b * c)
    a, b, c, d = d * scale, -b * scale, -c * scale, a * scale
    back = a, b, -a * x - b * y, c, d, -c * x - d * y
    return side, width // side, height // side, *_coarser(back, side)


def _region(frame: Memory, box: Sequence[int]) -> bytes:
    return pack("P5i", frame.address, frame.shape[1], *box)


def warp(
    frames: Sequence[Memory], transforms: Sequence[np.ndarray], out: Memory, black_border: bool
) -> Iterator[Launch]:
    _, _, height, width = out.shape
    views = [
        pack(f"Pi{_BLOCKS}", frame.address, frame.shape[1], *_blocks(transform, *frame.shape[:2]))
        for frame, transform in zip(frames, transforms, strict=True)
    ]
    for first in range(0, len(views), _MOST_VIEWS):
        some = views[first : first + _MOST_VIEWS]
        header = pack("P3i", out.address + first * 12 * width * height, width, height, black_border)
        table = b"".join(some).ljust(_MOST_VIEWS * len(some[0]), b"\0")
        yield Launch("warp", "warp", tiles(width, height, len(some)), TILE, header + table)


def quantise(patches: Memory, frames: Memory) -> Iterator[Launch]:
    rows, _, height, width = patches.shape
    arguments = pack("P5iP", frames.address, width, 0, 0, width, height, patches.address)
    yield Launch("compose", "quantise", tiles(width, height, rows), TILE, arguments)


def fill(frame: Memory, box: tuple[int, int, int, int], grey: int) -> Iterator[Launch]:
    x, y, width, height = map(int, box)
    if min(x, y) < 0 or x + width > frame.shape[1] or y + height > frame.shape[0]:
        raise ValueError(f"the box {box} does not lie inside the frame")
    if width > 0 and height > 0:
        arguments = _region(frame, (x, y, width, height)) + pack("f", grey)
        yield Launch("compose", "fill", tiles(width, height), TILE, arguments)


def compose(
    frame: Memory, patch: Memory, alpha: Memory, transform: np.ndarray, opacity: float
) -> Iterator[Launch]:
    side, alpha_side = patch.shape[-1], alpha.shape[-1]
    bounds = (frame.shape[1], frame.shape[0])
    left, top, right, bottom = map(int, reach(transform, (side, side), bounds, 1))
    to_patch = transform @ np.array([[1.0, 0, left], [0, 1, top], [0, 0, 1]])
    arguments = _region(frame, (left, top, right - left, bottom - top)) + pack(
        f"2P2i{_BLOCKS}7f",
        patch.address,
        alpha.address,
        side,
        alpha_side,
        *_blocks(cv2.invertAffineTransform(to_patch), side, side),
        *_coarser(to_patch.ravel().tolist(), side / alpha_side),
        opacity,
    )
    yield Launch("compose", "compose", tiles(right - left, bottom - top), TILE, arguments)
