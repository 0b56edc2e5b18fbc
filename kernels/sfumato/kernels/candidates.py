"""From the detector's maps to the cells that may hold a face."""

import math
from collections.abc import Iterator, Sequence
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from sfumato.kernels.launch import THREADS, Launch, Memory, blocks_for, pack

STRIDES = (8, 16, 32)
HEADER_BYTES = 8
ENTRY = np.dtype([("picture", "i4"), ("cell", "i4"), ("values", "f4", 15)])


class Candidates(NamedTuple):
    """K cells, by row of the batch, then level, then place. Overlaps are not suppressed.

    `boxes` (K x 4: x, y, width, height) and `landmarks_xy` (K x 5 x 2) are in the input's pixels.
    """

    rows: np.ndarray
    scores: np.ndarray
    boxes: np.ndarray
    landmarks_xy: np.ndarray


def decode(maps: Sequence[np.ndarray], least_score: float) -> Candidates:
    """The reference. `maps` holds N x 16 x H x W for each stride."""
    levels: list[tuple[np.ndarray, ...]] = []
    # A score is at most that of its larger logit, which rules most cells out cheaply.
    least_logit = math.log(least_score) if least_score > 0 else -math.inf
    for stride, level in zip(STRIDES, maps, strict=True):
        rows, y, x = np.nonzero(np.maximum(level[:, 0], level[:, 1]) >= least_logit)
        if levels and not len(rows):
            continue
        scores = np.exp(-0.5 * np.logaddexp(0, -level[rows, :2, y, x]).sum(1))
        rows, y, x, scores = (column[scores >= least_score] for column in (rows, y, x, scores))
        values, cells = level[rows, :, y, x].astype(np.float64), np.column_stack([x, y])
        sizes = np.exp(values[:, 4:6]) * stride
        boxes = np.hstack([(cells + values[:, 2:4]) * stride - sizes / 2, sizes])
        points = (cells[:, None] + values[:, 6:].reshape(-1, 5, 2)) * stride
        levels.append((rows, scores.astype(np.float64), boxes, points))
    columns = [np.concatenate(column) for column in zip(*levels, strict=True)]
    order = np.argsort(columns[0], kind="stable")
    return Candidates(*(column[order] for column in columns))


def pick(runs: Sequence[Sequence[Memory]], least_score: float, table: Memory) -> Iterator[Launch]:
    """Fills `table`: bytes, of which the header must be zero."""
    room, picture = (table.shape[0] - HEADER_BYTES) // ENTRY.itemsize, 0
    for maps in runs:
        cell = 0
        for stride, level in zip(STRIDES, maps, strict=True):
            rows, _, height, width = level.shape
            places = (level.address, table.address, room, picture, cell)
            arguments = pack("2P6if", *places, height, width, stride, least_score)
            grid = (blocks_for(height * width, THREADS), 1, rows)
            yield Launch("candidates", "pick", grid, (THREADS, 1, 1), arguments)
            cell += height * width
        picture += rows


def read_header(table: np.ndarray) -> tuple[int, bool]:
    """How many cells were found, even beyond the table's end, and whether all were finite."""
    count, unsound = table[:HEADER_BYTES].view(np.int32).tolist()
    return count, not unsound


def read_entries(table: np.ndarray, rows: Sequence[int]) -> list[Candidates]:
    """For runs of these many rows."""
    entries = table[HEADER_BYTES:].view(ENTRY)[: read_header(table)[0]]
    entries = entries[np.lexsort((entries["cell"], entries["picture"]))]
    firsts, found = np.cumsum([0, *rows]), []
    for first, ends in zip(firsts, pairwise(entries["picture"].searchsorted(firsts)), strict=False):
        part = entries[slice(*ends)]
        values = part["values"].astype(np.float64)
        points = values[:, 5:].reshape(-1, 5, 2)
        found.append(Candidates(part["picture"] - first, values[:, 0], values[:, 1:5], points))
    return found
