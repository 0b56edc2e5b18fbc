"""The few shapes at which graphs run, and how any batch or picture is fitted to them.

A new shape would cost a build, a search or a capture, so none is ever met while serving.
"""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from sfumato.runtime.manifest import Graph

Canvas = tuple[int, ...]  # Height and width; empty for a graph whose pictures have one size.

BATCHES = (1, 4, 8, 16, 32, 64)
# By area. 720p and 1080p streams, as the pipeline scales them, fit with no padding.
CANVASES: tuple[Canvas, ...] = (
    (256, 256),
    (384, 512),
    (544, 960),
    (960, 544),
    (832, 1440),
    (1536, 1536),
)
HALO_PX = 224  # No cell of the detector's maps depends on a pixel further from it than this.
# A graph that takes any size gets one more input, with a value for each cell of the canvas: 1 on
# the picture, 0 beyond it. Maps are multiplied by it before each convolution that looks at
# neighbours, which then meets zeros at the picture's edge, as it would with no canvas. Black
# padding alone moves landmarks by several pixels.
INSIDE, CELL_PX = "inside", 32
MOST_PIXELS = 32 * 544 * 960  # In one run.
_MOST_FULL_SIZE_ROWS = 16  # One face's attribute maps take 30 MB in the `paper` profile.


class Bucket(NamedTuple):
    rows: int
    canvas: Canvas = ()


def takes_any_size(graph: Graph) -> bool:
    return any(isinstance(size, str) for shape in graph.inputs.values() for size in shape[1:])


def buckets_of(graph: Graph, profile: str) -> list[Bucket]:
    if not takes_any_size(graph):
        return [Bucket(n) for n in BATCHES if profile == "compact" or n <= _MOST_FULL_SIZE_ROWS]
    return [
        Bucket(rows, canvas)
        for canvas in CANVASES
        for rows in BATCHES
        if rows == 1 or rows * canvas[0] * canvas[1] <= MOST_PIXELS
    ]


def pieces(count: int, sizes: Sequence[int]) -> Iterator[tuple[int, int, int]]:
    """The first row, the rows and the bucket of each run.

    The rest goes into the next larger bucket, so that it takes one run and not several.
    """
    for first in range(0, count, largest := max(sizes)):
        rows = min(largest, count - first)
        yield first, rows, min(size for size in sizes if size >= rows)


def canvas_for(height: int, width: int) -> Canvas:
    """The smallest that holds the picture, or else the largest, over which it is tiled."""
    return next((c for c in CANVASES if height <= c[0] and width <= c[1]), CANVASES[-1])


def tiles(extent: int, side: int) -> Iterator[tuple[int, int, int]]:
    """Along one axis: where each tile starts, and from where to where its answer is kept.

    What is kept lies a halo away from any cut, and so equals the answer for the whole picture.
    """
    if extent > side <= 2 * HALO_PX:
        raise ValueError(f"a tile of {side} px is all halo")
    kept = 0
    while kept < extent:
        start = max(0, min(kept - HALO_PX, extent - side))
        end = extent if start + side >= extent else start + side - HALO_PX
        yield start, kept, end
        kept = end
