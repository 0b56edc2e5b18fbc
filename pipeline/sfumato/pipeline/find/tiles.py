"""Runs the detector over pictures of any size, at a few scales, a bounded tile at a time."""

import math
from collections import defaultdict
from collections.abc import Sequence
from functools import lru_cache
from itertools import product
from typing import NamedTuple

import cv2
import numpy as np

from sfumato.kernels.candidates import STRIDES, Candidates
from sfumato.pipeline.find.changes import Area
from sfumato.pipeline.geometry import move_points, quarter_turn
from sfumato.pipeline.kit import Kit, chunks
from sfumato.pipeline.picture import Picture

_SEEN_PX = 16  # The height of the smallest face that the detector finds reliably.
_STREAM_FACE_PX, _SMALL_FRAME_PX = 20, 480  # A frame with a shorter side is searched as a still.
_LARGEST_PX = 190  # Of the faces that it sees whole.
_LEVEL_STEP = 4
_TILE_PX = 1536
# A face that reaches further than this over a tile's edge is large enough for the next level.
_MARGIN_PX = 96
_CONTEXT_PX = 24  # At least so much around an area is searched with it.


class _Windowing(NamedTuple):
    """The sides that a window may have, and the pixels that cost as much as one more run does."""

    sides_px: Sequence[int]
    run_px: int


_FREE = _Windowing(range(128, _TILE_PX + 1, STRIDES[-1]), 8_000)
_COMPILED = _Windowing((128, 256, 512, 896, _TILE_PX), 64_000)


class Layout(NamedTuple):
    """All that decides how a picture is cut into tiles."""

    size: tuple[int, int]
    degrees: int
    smallest_px: int


class Tile(NamedTuple):
    """
    Attributes:
        size: Its width and height.
        transform: From the picture to the tile.
        own: Left, top, right and bottom. A face whose centre is beyond is another tile's.
        coarse: A finer level has searched the same place.
        window: It is a part of a tile.
    """

    size: tuple[int, int]
    transform: np.ndarray
    own: tuple[float, float, float, float]
    coarse: bool
    window: bool = False


class Run(NamedTuple):
    """One run of the detector: for each of its rows the number of the picture, and the tile."""

    numbers: Sequence[int]
    tiles: Sequence[Tile]
    cells: Candidates


def _spans(extent: int) -> tuple[int, list[tuple[int, float, float]]]:
    """Along one axis: the tiles' side, and for each its start and the ends of its own part."""
    inner = extent - 2 * _MARGIN_PX
    count = max(1, math.ceil(inner / (_TILE_PX - 2 * _MARGIN_PX)))
    side = math.ceil((inner / count + 2 * _MARGIN_PX) / STRIDES[-1]) * STRIDES[-1]
    # Own parts overlap, since two tiles may each place a face on the other's side of a line.
    rim = _MARGIN_PX - STRIDES[1]
    return side, [
        (
            index * (side - 2 * _MARGIN_PX),
            rim if index else -math.inf,
            side - rim if index < count - 1 else math.inf,
        )
        for index in range(count)
    ]


@lru_cache(maxsize=256)
def _tiles(size: tuple[int, int], degrees: int, smallest_px: int) -> list[Tile]:
    scales, tiles = [_SEEN_PX / smallest_px], []
    while min(size) * scales[-1] > _LARGEST_PX:
        scales.append(scales[-1] / _LEVEL_STEP)
    for level, scale in enumerate(scales):
        transform, extent = quarter_turn(size, degrees, scale)
        (width, columns), (height, rows) = map(_spans, extent)
        for (y, top, bottom), (x, left, right) in product(rows, columns):
            shifted = transform - [[0, 0, x], [0, 0, y]]
            tiles.append(Tile((width, height), shifted, (left, top, right, bottom), level > 0))
    return tiles


def layout_of(kit: Kit, picture: Picture) -> Layout:
    default_px = (
        _SEEN_PX if picture.still or min(picture.size) < _SMALL_FRAME_PX else _STREAM_FACE_PX
    )
    return Layout(picture.size, picture.options.rotation, kit.setup.smallest_face_px or default_px)


def _windows(tile: Tile, area: Area, windowing: _Windowing) -> list[Tile]:
    """Parts of a tile that hold the area, on the detector's grid. Or all, if that costs less."""
    step, sides_px = STRIDES[-1], windowing.sides_px
    reach = math.ceil(_CONTEXT_PX / math.hypot(*tile.transform[0, :2]) / area.cell_px)
    grown = cv2.dilate(area.cells, np.ones((2 * reach + 1, 2 * reach + 1), np.uint8))
    groups = cv2.connectedComponentsWithStats(grown)[2][1:, :4] * area.cell_px
    corners = move_points(np.array([groups[:, :2], groups[:, :2] + groups[:, 2:]]), tile.transform)
    starts = ((corners.min(0) + 1) // step * step).astype(int).clip(0, tile.size)
    sizes = (-((1 - corners.max(0)) // step) * step).astype(int).clip(0, tile.size) - starts
    sides = np.minimum(np.take(sides_px, np.searchsorted(sides_px, sizes)), tile.size)
    origins = ((starts + (sizes - sides) // 2) // step * step).clip(0, tile.size - sides)
    # A group needs no window of its own if that of a larger one holds it.
    held = ((origins[:, None] <= starts) & (starts + sizes <= (origins + sides)[:, None])).all(2)
    rows: list[int] = []
    for row in np.argsort(-sizes.prod(1), kind="stable").tolist():
        if sizes[row].all() and not held[rows, row].any():
            rows.append(row)
    if sides[rows].prod(1).sum() + (len(rows) - 1) * windowing.run_px >= math.prod(tile.size):
        return [tile]
    return [_window(tile, *box) for box in np.hstack([origins, sides])[rows].tolist()]


def _window(tile: Tile, x: int, y: int, width: int, height: int) -> Tile:
    left, top, right, bottom = tile.own
    own = left - x, top - y, right - x, bottom - y
    return Tile((width, height), tile.transform - [[0, 0, x], [0, 0, y]], own, tile.coarse, True)


def scan(
    kit: Kit, pictures: Sequence[Picture], areas: Sequence[Area | None], least_score: float
) -> list[Run]:
    by_size: dict[tuple[int, int], list[tuple[int, Tile]]] = defaultdict(list)
    windowing = _COMPILED if kit.backend.compiles_each_size else _FREE
    for number, (picture, area) in enumerate(zip(pictures, areas, strict=True)):
        for tile in _tiles(*layout_of(kit, picture)):
            for window in [tile] if area is None else _windows(tile, area, windowing):
                by_size[window.size].append((number, window))
    backend, batches, maps = kit.backend, [], []
    for size, own in by_size.items():
        rows = min(backend.max_batch, max(1, backend.max_pixels // math.prod(size)))
        for batch in chunks(own, rows):
            numbers, tiles = zip(*batch, strict=True)
            frames = [pictures[number].frame for number in numbers]
            image = backend.warp(frames, [tile.transform for tile in tiles], size, True)
            outputs = kit.run("detector", image=image)
            batches.append((numbers, tiles))
            maps.append([outputs[f"map{stride}"] for stride in STRIDES])
    found = backend.candidates(maps, least_score)
    return [Run(*batch, cells) for batch, cells in zip(batches, found, strict=True)]
