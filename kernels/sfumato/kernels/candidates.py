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
    # A score is at most that of its larger logit, which rules most cells out cheaply.
    least_logit = math.log(least_score) if least_score > 0 else -math.inf
    likely = [np.nonzero(np.maximum(level[:, 0], level[:, 1]) >= least_logit) for level in maps]
    picked = (level[row, :, y, x] for level, (row, y, x) in zip(maps, likely, strict=True))
    values = np.concatenate(list(picked), dtype=np.float64)
    rows, y, x = np.concatenate(likely, axis=1)
    scores = np.exp(-0.5 * np.logaddexp(0, -values[:, :2]).sum(1))
    strides = np.repeat(STRIDES, [len(places[0]) for places in likely])[:, None]
    cells, sizes = np.stack([x, y], 1), np.exp(values[:, 4:6]) * strides
    boxes = np.concatenate([(cells + values[:, 2:4]) * strides - sizes / 2, sizes], 1)
    points = (cells[:, None] + values[:, 6:].reshape(-1, 5, 2)) * strides[:, None]
    order = rows.argsort(kind="stable")
    order = order[scores[order] >= least_score]
    return Candidates(rows[order], scores[order], boxes[order], points[order])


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
